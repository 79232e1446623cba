#pragma once

#include "runtime/backoff.hpp"
#include "transport/multirail/lent_keys.hpp"
#include "transport/multirail/request.hpp"
#include "transport/multirail/unregistered.hpp"

#include <atomic>

namespace belay::detail::multirail {

/// The rails of a bond, as one rail that keeps writes and atomics in order.
///
/// - A large request goes to the rail that will finish it first, and a small one to the home.
/// - A write follows an earlier one to the same bytes on that one's rail, or else waits for it.
/// - What a failed rail had is posted again on the others, once both ends have halted it.
class Striper final : public Rail {
public:
    /// `member` has the traits of each of the rails.
    Striper(Members& members, const RailTraits& member);
    ~Striper();

    std::unique_ptr<ExportedKey> export_key(Region& region, MemoryRange memory, Access access) override {
        return lent_keys.export_key(region, memory, access);
    }
    std::unique_ptr<RemoteKey> import_key(const PackedKey& key, std::size_t size) override {
        return borrowed_keys.import_key(key, size);
    }
    Posted post(const RailRequest& request, Cookie cookie) override;
    Posted post_copy(const RailCopy& copy, Cookie cookie) noexcept override;
    SlowStep slow_registration(Region& region) override;
    bool lends_message(const Region& region, std::size_t size) const noexcept override;
    bool quiesce() noexcept override;

    /// Completes the requests that the member has finished. Call resume() afterwards.
    void collect(Member& member) noexcept;
    /// Both ends have halted the member. Call resume() afterwards.
    void on_retired(Member& member) noexcept;
    /// Repeats what it can, and has the connection post more. Call it only from the loop.
    void resume() noexcept;

private:
    Members& members_;
    const Stripes stripes_;

public:
    LentKeys lent_keys;
    BorrowedKeys borrowed_keys;

private:
    /// What one member has.
    struct Load {
        List<Request, OnMember> requests;
        std::size_t bytes = 0;
        TimePoint since;  // When it last finished large requests, or got one while it had none.
        std::size_t large = 0;
        bool alone = false;  // It has had only one large request since then.
    };
    enum class Registration { running, succeeded, failed };

    bool home_has_all(RailMask usable) const noexcept;
    Posted dispatch(Request& request);
    void confirm_home() noexcept;
    RailMask rails_in_order(Request& request, RailMask usable) noexcept;
    Posted spread(Request& request, RailMask rails);
    bool has_room(const Member& member) const noexcept;
    Posted post_on(Member& member, Request& request);
    void on_posted(Member& member, Request& request) noexcept;
    void finish(Request& request, Completion completion) noexcept;
    void repeat(Request& request) noexcept;
    void register_for_repeat(Request& request);
    void await_registration() noexcept;

    const RailTraits member_traits_;
    List<Request> requests_;  // It owns them, in the order of their posting.
    std::size_t request_count_ = 0;
    std::vector<Load> loads_;
    std::uint64_t last_operation_ = 0;
    std::size_t last_spread_to_ = 0;
    std::size_t waiting_ = 0;  // This many wait to be repeated.
    MemoryRange unconfirmed_;  // It covers the home's writes that have completed, and may not be in place.
    MemoryRange confirming_;   // Those are in place once `confirmation_` has succeeded.
    Completion confirmation_;
    Unregistered unregistered_{members_};
    Member* unregistered_on_ = nullptr;  // The last to ask for a slow registration.

    // A repeat may need a slow registration, for which the request itself holds the memory.
    std::shared_ptr<std::atomic<Registration>> registration_;
    Request* registering_ = nullptr;
    Timer registration_timer_{[this] { await_registration(); }};
    Backoff registration_backoff_;
};

}  // namespace belay::detail::multirail
