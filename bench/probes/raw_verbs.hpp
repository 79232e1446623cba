#pragma once

#include <belay/connection.hpp>

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

namespace belay::bench {

/// The loop that one would write by hand, between two queue pairs of one RoCE device: a post for each
/// operation, with its 8 bytes inline, and a completion asked for only at the end of a burst.
class RawLoop {
public:
    /// `address` is an IPv4 address of the device.
    RawLoop(ibv_context* device, const char* address, std::size_t longest_burst);

    void writes(std::size_t count, std::size_t burst);
    void messages(std::size_t count, std::size_t burst);
    /// Writes within an area of its own, in chains that each have one doorbell and one completion.
    void scattered_write(std::span<const Segment> segments);

    static constexpr std::size_t scattered_area = std::size_t{1} << 20;

private:
    template <auto Destroy>
    struct Deleter {
        void operator()(auto* handle) const noexcept { Destroy(handle); }
    };
    template <class T, auto Destroy>
    using Owned = std::unique_ptr<T, Deleter<Destroy>>;

    ibv_sge word(std::size_t index) noexcept;
    void post_burst(ibv_wr_opcode opcode, std::size_t burst);
    void post_receive(std::size_t index);
    void await(std::size_t completions);

    std::vector<std::uint64_t> words_;  // one for each receive, and the last to send
    std::vector<std::byte> area_ = std::vector<std::byte>(scattered_area);
    Owned<ibv_pd, ibv_dealloc_pd> domain_;
    Owned<ibv_mr, ibv_dereg_mr> memory_, area_memory_;
    Owned<ibv_cq, ibv_destroy_cq> completions_;
    Owned<ibv_qp, ibv_destroy_qp> sender_, receiver_;
};

}  // namespace belay::bench
