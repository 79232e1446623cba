// The rails of a bond, as all of its parts see them.
#pragma once

#include "runtime/loop.hpp"
#include "transport/multirail/pace.hpp"
#include "transport/multirail/protocol.hpp"
#include "transport/ports.hpp"

#include <bit>

namespace belay::detail::multirail {

/// It has a bit for each rail.
using RailMask = std::uint32_t;
static_assert(max_rails <= 8 * sizeof(RailMask));

/// One rail, with the link that it has for now.
///
///     down ──made──► greeting ──heard from──► up ──failed──► halting ──quiesced──► halted
///      ▲                                                                              │
///      └──────────────────────────── the peer has halted it too ──────────────────────┘
struct Member : Immovable {
    enum class State : std::uint8_t { down, greeting, up, halting, halted };

    RailMask bit() const noexcept { return RailMask{1} << index; }
    bool is_up() const noexcept { return state == State::up; }
    bool can_send() const noexcept { return is_up() && link->has_room(); }
    /// Whether both ends have halted that link.
    bool has_retired(Generation link_generation) const noexcept {
        return link_generation <= std::min(halted, halted_by_peer);
    }

    std::uint32_t index = 0;
    State state = State::down;
    std::unique_ptr<Link> link;  ///< This and `rail` are null while it is down or halted.
    Rail* rail = nullptr;
    std::uint32_t own_port = 0;  ///< Its place in this end's list.
    Generation generation = 0, halted = 0, halted_by_peer = 0;
    TimePoint given_up_at{};

    std::size_t requests = 0;   ///< Those that it has yet to complete.
    std::uint64_t answers = 0;  ///< It grows whenever the peer's device acknowledges a request or a probe.
    bool unprobed = false;      ///< It has sent frames since its last probe.
    Pace pace;
    RailStats stats;
};

class Members : Immovable {
public:
    Members(Loop& loop, std::size_t count, std::function<void()> on_use)
        : loop(loop), on_use_(std::move(on_use)), all_(count) {
        for (std::uint32_t index = 0; Member & member : all_) member.index = index++;
    }

    std::size_t size() const noexcept { return all_.size(); }
    Member& operator[](std::size_t index) noexcept { return all_[index]; }
    auto begin() noexcept { return all_.begin(); }
    auto end() noexcept { return all_.end(); }
    auto begin() const noexcept { return all_.begin(); }
    auto end() const noexcept { return all_.end(); }

    /// Those that are up.
    RailMask up() const noexcept { return up_; }
    void set_state(Member& member, Member::State state) noexcept {
        member.state = state;
        up_ = member.is_up() ? up_ | member.bit() : up_ & ~member.bit();
    }
    /// Returns the home if it is among `rails`, and otherwise the first of them. There must be one.
    Member& preferred(RailMask rails) noexcept {
        return home != nullptr && (rails & home->bit()) != 0 ? *home : all_[std::countr_zero(rails)];
    }

    /// Call it only while Member::can_send().
    void send(Member& member, ConstBytes head, ConstBytes payload = {}) {
        member.link->send_copied(head, payload);
        member.stats.bytes_sent += head.size() + payload.size();
        member.unprobed = true;
        note_use();
    }
    /// Call it whenever a member has been given something that the peer's device must answer.
    void note_use() {
        if (!watched) on_use_();
    }

    Loop& loop;
    /// It carries this end's frames and small requests, until both ends have halted it. It is null if no rail
    /// was up then.
    Member* home = nullptr;
    bool watched = false;

private:
    std::function<void()> on_use_;
    std::vector<Member> all_;
    RailMask up_ = 0;
};

/// How a bond cuts up its work. Each follows from the largest request that a member takes.
struct Stripes {
    explicit Stripes(const RailTraits& member) noexcept
        : size(std::max(member.max_request_bytes / 2, sizeof(std::uint64_t))),
          smallest_operation(size / 4),
          smallest_lease(2 * size) {}

    std::size_t size;
    std::size_t smallest_operation;  ///< A smaller one stays on the home.
    std::size_t smallest_lease;      ///< A smaller one gets a key to only one rail.
};

}  // namespace belay::detail::multirail
