#pragma once

#include "transport/carrier/poll_pace.hpp"
#include "transport/ofi/ofi_carrier.hpp"

#include <list>
#include <map>
#include <mutex>
#include <set>
#include <unordered_map>

namespace belay::detail::ofi {

/// An endpoint that serves many links of one worker. It keeps the receives posted, and copies each packet to
/// the link that its cookie names. It outlives each link, so no fence may depend on closing it.
class SharedEndpoint final : Poller {
public:
    /// What the endpoint has of one link. It stays for as long as the provider has any of its operations.
    struct Seat {
        struct Work : Pending {
            Seat* seat = nullptr;
        };

        std::array<Work, Staging::send_slots> sends;
        std::array<Work, Staging::max_requests> requests;
        std::size_t sends_pending = 0, requests_pending = 0;
        fi_addr_t peer = FI_ADDR_UNSPEC;
        std::vector<std::size_t> free_receive_slots;

        // These are set from attach() to detach().
        CarrierEvents* events = nullptr;
        Poller* link = nullptr;
        const Staging* staging = nullptr;
        std::uint64_t cookie = 0;

        bool was_attached = false;
        Mapping left_behind;  ///< The link's slots, once the link has gone.
        Handle<fid_mr> registration;
    };

    /// Blocks while the provider opens the endpoint. Without `one_sided`, its links post no requests.
    SharedEndpoint(Loop& loop, std::shared_ptr<Domain> domain, bool one_sided);

    const std::shared_ptr<Domain>& domain() const noexcept { return domain_; }
    Endpoint& endpoint() noexcept { return endpoint_; }
    bool is_one_sided() const noexcept { return one_sided_; }

    // Any thread may call these.

    /// Returns null if the endpoint is full, or takes no more links.
    Seat* take_seat();
    /// Errors: unsupported.
    fi_addr_t address_of(ConstBytes peer);
    /// Whether it takes no more links, and has none. The loop is then done with it.
    bool is_spent() const;

    // The rest are for the loop's thread, unless the loop has no attached seat here.

    void attach(Seat& seat, CarrierEvents& events, Poller& link, const Staging& staging,
                std::uint64_t cookie);
    /// The link hears of nothing more.
    void detach(Seat& seat) noexcept;
    void leave(Seat& seat, Mapping slots) noexcept;

    /// Takes libfabric's status for a post. Returns false if that has to be tried again.
    bool on_posted(Seat& seat, Seat::Work& work, ssize_t status) noexcept;
    /// Returns whether anything happened.
    bool progress() noexcept;

    /// Closes the endpoint, and leaves the loop. If this returns false, the object must be leaked.
    [[nodiscard]] bool close() noexcept;
    bool is_closed() const noexcept { return closed_; }

private:
    static constexpr std::size_t receive_count = 128;

    std::size_t poll() override { return read_completions() ? 1 : 0; }
    bool arm() override;

    bool read_completions() noexcept;
    void fail_all(ssize_t status) noexcept;
    void post_receives() noexcept;
    void complete(void* context, std::size_t size, int error) noexcept;
    void deliver(ConstBytes packet) noexcept;
    void free_idle_seats() noexcept;
    void free(std::list<Seat>::iterator seat) noexcept;
    void leave_loop() noexcept;
    Bytes receive_slot(std::size_t index) const noexcept;

    Loop& loop_;
    const std::shared_ptr<Domain> domain_;
    const bool one_sided_;
    const std::size_t packet_size_, capacity_;

    Mapping receive_memory_;
    Handle<fid_mr> receive_registration_;
    std::array<Pending, receive_count> receives_;
    std::vector<std::size_t> unposted_;

    mutable std::mutex mutex_;  // It guards the next four. The loop takes it, so it is never held for long.
    std::list<Seat> seats_;
    std::map<Blob, fi_addr_t> addresses_;
    std::set<fi_addr_t> failed_addresses_;
    bool retired_ = false;

    std::mutex inserting_;  // It keeps two threads from inserting one address.

    Endpoint endpoint_;
    bool closed_ = false;

    std::unordered_map<std::uint64_t, Seat*> by_cookie_;
    std::size_t seats_polled_ = 0;
    Watch watch_{[this](std::uint32_t) { loop_.wake(*this); }};
    Timer poll_timer_{[this] { loop_.wake(*this); }};
    Timer free_timer_{[this] { free_idle_seats(); }};
    PollPace pace_;
};

}  // namespace belay::detail::ofi
