#pragma once

#include <belay/connection.hpp>

#include "connection/borrowing.hpp"
#include "connection/work.hpp"
#include "memory/claim.hpp"

#include <optional>

namespace belay::detail {

/// A one-sided operation as it was asked for.
struct TransferPlan {
    Verb verb;
    Borrowing* region;
    std::size_t region_offset;  ///< Where the handle starts in the lease.
    std::span<const Segment> segments;
    std::optional<std::uint32_t> notification{};
    std::uint64_t operand = 0, desired = 0;
};

/// What a write, read or atomic holds until it is over: its local memory, and the lease.
class OneSided : public Work {
public:
    /// The oldest of its native requests has succeeded.
    virtual void on_native_done(std::uint64_t previous) = 0;
    /// The link has stopped, so no device has this any more.
    void on_link_stopped() noexcept { posts_pending_ = 0; }
    /// Sends no more; if there was more, it fails with `error` once what is out has been answered.
    virtual void halt_if_unfinished(const Error& /*error*/) {}

    bool with_device() const noexcept final { return posts_pending_ > 0; }

protected:
    OneSided(Session& session, OperationState& operation, Verb verb) noexcept
        : Work(session, operation), verb_(verb) {}
    ~OneSided() = default;

    void use(Borrowing& region) noexcept;
    void on_posted();
    void on_post_done() noexcept;
    /// May destroy it.
    void complete(std::uint64_t previous);
    void let_go() noexcept override;

    Verb verb_;
    Ref<Borrowing> region_;
    Claim claim_;
    std::size_t size_ = 0;

private:
    bool moves_data() const noexcept final { return true; }
    std::size_t bytes_held() const noexcept final { return claim_.bytes_held(); }
    void abandon() noexcept final { claim_.abandon(); }

    std::size_t posts_pending_ = 0;
};

/// The usual one: it went to the device as one request when it was submitted, and has only to wait.
class SinglePost : public OneSided {
public:
    SinglePost(Session& session, OperationState& operation, Verb verb) noexcept
        : OneSided(session, operation, verb) {}

    /// Comes before the post, unless it is an atomic.
    void hold(Buffer local, const Segment& segment) {
        claim_.hold(std::move(local), verb_ == Verb::read, {segment.local_offset, segment.size});
    }
    // One of these follows the post.
    void begin(Borrowing& region, std::size_t size);
    Buffer give_back() noexcept { return claim_.release(); }

protected:
    ~SinglePost() = default;

private:
    void on_native_done(std::uint64_t previous) final;
};

template <class T>
class SinglePostOperation final : public WorkOperation<T, SinglePost> {
public:
    using WorkOperation<T, SinglePost>::WorkOperation;

private:
    [[gnu::flatten]] void destroy() noexcept override { delete this; }
};

}  // namespace belay::detail
