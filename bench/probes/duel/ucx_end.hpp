// One end of a UCX connection, used as UCX's own tests use it.
#pragma once

#include "arena.hpp"

#include <belay/connection.hpp>

#include <ucp/api/ucp.h>

namespace belay::bench {

/// Reads a byte of each cache line, as the least that a user of a message does.
inline void consume(std::span<const std::byte> bytes) {
    constexpr std::size_t line_size = 64;
    for (std::size_t at = 0; at < bytes.size(); at += line_size)
        static_cast<void>(*static_cast<const volatile std::byte*>(&bytes[at]));
}

class UcxEnd {
public:
    /// Sends and puts come from a source of `size` bytes, and go to an inbox of that size. UCX allocates
    /// both, as that is the only memory that its peers can map, unless they are to be `memory`.
    UcxEnd(Arena& arena, std::string_view transport, std::size_t size, std::byte* memory = nullptr);

    void progress() { ucp_worker_progress(worker_); }
    void wait(ucs_status_ptr_t request);

    ucs_status_ptr_t send_tagged(std::size_t size) {
        return ucp_tag_send_nbx(endpoint_, source_, size, 0, &plain_);
    }
    ucs_status_ptr_t receive_tagged(std::size_t size) {
        return ucp_tag_recv_nbx(worker_, inbox_, size, 0, 0, &plain_);
    }
    void send_active(std::size_t size) {
        wait(ucp_am_send_nbx(endpoint_, 1, nullptr, 0, source_, size, &plain_));
    }
    void receive_active() {
        for (--active_messages_; active_messages_ < 0;) progress();
    }

    std::span<const std::byte> inbox(std::size_t size) const { return {inbox_, size}; }
    /// Whether the handler of active messages calls consume().
    bool consumes = false;

    /// Posts each segment, and waits for them all.
    void put(std::span<const Segment> segments);
    void get(std::span<const Segment> segments);

private:
    std::byte* map(std::size_t size, std::byte* memory, ucp_mem_h& handle);
    static void forget(ucs_status_ptr_t request);

    ucp_request_param_t plain_{};
    ucp_context_h context_{};
    ucp_worker_h worker_{};
    ucp_ep_h endpoint_{};
    ucp_rkey_h key_{};
    std::byte *source_, *inbox_;
    std::uint64_t peer_inbox_;
    long active_messages_ = 0;
};

}  // namespace belay::bench
