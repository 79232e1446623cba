#pragma once

#include <belay/access.hpp>
#include <belay/buffer.hpp>
#include <belay/kv/job.hpp>

#include <chrono>
#include <cstddef>
#include <vector>

struct CUstream_st;  // NOLINT(readability-identifier-naming): CUDA's own name.

namespace belay::detail::kv {
struct Cache;
}  // namespace belay::detail::kv

namespace belay::kv {

/// One array of a cache, such as a layer's keys and values, in host or GPU memory.
struct Tensor {
    Buffer memory;                       ///< It starts at the first element.
    std::string type;                    ///< Such as "bfloat16". It must be the same as the peer's.
    std::size_t element_size;            ///< In bytes.
    std::vector<std::size_t> shape;      ///< Up to 8 axes, of which one counts the blocks.
    std::vector<std::size_t> strides{};  ///< In bytes. Without them, the last axis is the innermost.
};

/// The indices from `start` up to `stop` on one axis, such as some of the heads.
struct Part {
    int axis;  ///< Any but that of the blocks. A negative one counts from the last.
    std::size_t start, stop;
};

/// The tensors from `start` up to `stop`, in the order in which they were registered.
struct TensorRange {
    std::size_t start, stop;
};

/// The terms of a grant.
struct GrantOptions {
    Access access = Access::read;                  ///< What peers may do.
    Duration lifetime = std::chrono::seconds(30);  ///< From the call.
    std::size_t claims = 1;         ///< It is completed by this many last transfers, or declines.
    std::string id{};               ///< One from new_id(), if its ticket was given out beforehand.
    CUstream_st* stream = nullptr;  ///< On a GPU, nothing moves before the work that is on this stream now.
};

/// The options of a transfer.
struct TransferOptions {
    Duration timeout =
        std::chrono::seconds(5);  ///< It covers connecting, and waiting for the grant to be made.
    /// For each of our blocks, the index of its partner among the grant's. Without them, they pair in order.
    std::optional<std::vector<std::size_t>> positions{};
    std::optional<TensorRange> tensors{};  ///< The same at both ends. Without it, all.
    std::optional<Part> remote_part{};     ///< Of each of the grant's blocks.
    std::optional<Part> local_part{};      ///< Of each of ours.
    /// Whether it uses up a claim. It then follows this engine's earlier transfers with the ticket, and fails
    /// if one of them does whose outcome you had not seen.
    bool last = true;
    CUstream_st* stream = nullptr;  ///< As for a grant.
};

/// Tensors whose blocks go together: block 5 is the fifth of each. Any thread may use it, and no call waits.
/// Its memory is kept for as long as a copy of it is, or a job has no outcome.
///
/// Each call throws if it finds a mistake, and nothing has moved then: `invalid_argument`; `access_denied`
/// for read-only memory as a target; `too_large`; `queue_full` at EngineOptions::max_jobs; or `closed`.
class BELAY_API Pool {
public:
    /// An empty handle. Engine::register_tensors gives the others.
    Pool() noexcept = default;
    /// False for an empty handle.
    explicit operator bool() const noexcept { return cache_ != nullptr; }

    /// How many blocks it has, or zero for an empty handle.
    std::size_t blocks() const noexcept;

    /// Opens `blocks` to whoever has the ticket. Leave them alone until the grant has an outcome.
    Grant grant(std::vector<std::size_t> blocks, const GrantOptions& options = {}) const;
    /// Fills `blocks` from those of the ticket's grant. They hold anything unless the outcome is `completed`.
    Transfer read(std::string_view ticket, std::vector<std::size_t> blocks,
                  TransferOptions options = {}) const;
    /// Copies `blocks` to those of the ticket's grant.
    Transfer write(std::string_view ticket, std::vector<std::size_t> blocks,
                   TransferOptions options = {}) const;

private:
    friend struct detail::Internals;
    Pool(std::shared_ptr<detail::kv::Shared> engine, std::shared_ptr<const detail::kv::Cache> cache) noexcept
        : engine_(std::move(engine)), cache_(std::move(cache)) {}

    std::shared_ptr<detail::kv::Shared> engine_;
    std::shared_ptr<const detail::kv::Cache> cache_;
};

}  // namespace belay::kv
