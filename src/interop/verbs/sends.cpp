#include "interop/verbs/sends.hpp"

#include "base/failure.hpp"
#include "memory/claim.hpp"

#include <list>

namespace belay::detail::verbs {

class Sends::Work : public ListNode<Work> {
public:
    Work(OperationState& operation, const Order& order) noexcept : operation(operation), order(order) {}

    virtual void finish_with(std::uint64_t previous) = 0;
    void abandon() {
        for (Claim& claim : claims) claim.abandon();
    }

    OperationState& operation;
    Order order;
    std::list<Claim, RecyclingAllocator<Claim>> claims;
    bool posted = false;

protected:
    ~Work() = default;
};

template <class T>
class Sends::Posting final : public Outcome<T>, public Work {
public:
    Posting(Sends& sends, const Order& order) noexcept
        : Outcome<T>(&sends.loop_), Work(*this, order), sends_(sends) {}

private:
    void finish_with([[maybe_unused]] std::uint64_t previous) override {
        if constexpr (std::is_void_v<T>) {
            this->succeed();
        } else {
            this->succeed(previous);
        }
    }
    void on_cancel(Errc why) noexcept override {
        this->fail(Error(why, posted ? Effect::unknown : Effect::none));
        if (posted) return abandon();
        sends_.retire(*this);
        if (sends_.idle()) sends_.on_idle_();
    }
    void on_detach() noexcept override { abandon(); }
    bool uses_connection() const noexcept override { return true; }

    Sends& sends_;  // which fails all work before it goes
};

template <class T>
Operation<T> Sends::submit(const Order& order, std::span<const Buffer> buffers,
                           const Queues::Limits& limits) {
    if (const std::optional<Error> error = obstacle(order, buffers, limits)) return failed<T>(&loop_, *error);
    auto posting = make_ref<Posting<T>>(*this, order);
    for (const Buffer& buffer : buffers) {
        if (buffer.size() > 0) posting->claims.emplace_back().hold(buffer, order.opcode == Opcode::read);
    }
    posting->retain();
    waiting_.push_back(*posting);
    ++count_;
    pump();
    return submitted(std::move(posting));
}

template Operation<void> Sends::submit(const Order&, std::span<const Buffer>, const Queues::Limits&);
template Operation<std::uint64_t> Sends::submit(const Order&, std::span<const Buffer>, const Queues::Limits&);

std::optional<Error> Sends::obstacle(const Order& order, std::span<const Buffer> buffers,
                                     const Queues::Limits& limits) const {
    if (is_atomic(order.opcode) && !limits.has_atomics)
        return Error(Errc::unsupported, "the device has no atomics");
    if (is_atomic(order.opcode) && order.remote.address % sizeof(std::uint64_t) != 0)
        return failure(Errc::misaligned, "the address {:#x} is not aligned to 8 bytes", order.remote.address);
    if (buffers.size() > limits.scatter_entries) {
        return failure(Errc::too_large, "{} buffers are more than the {} of Options::verbs.scatter_entries",
                       buffers.size(), limits.scatter_entries);
    }
    std::size_t size = 0;
    for (const Buffer& buffer : buffers) {
        if (const Error* error = refusal(buffer, order.opcode == Opcode::read)) return *error;
        size += buffer.size();
    }
    if (size > limits.message_size)
        return failure(Errc::too_large, "{} bytes are more than the device's {}", size, limits.message_size);
    if (count_ >= loop_.options().max_queued_operations)
        return failure(Errc::queue_full, "{} operations are unfinished: see Options::max_queued_operations",
                       count_);
    return std::nullopt;
}

void Sends::start(Queues& queues) {
    queues_ = &queues;
    pump();
}

void Sends::pump() {
    while (queues_ != nullptr && !waiting_.empty() && queues_->can_post()) {
        Work& work = waiting_.front();
        try {
            RecycledVector<Part> parts;
            parts.reserve(work.claims.size());
            for (const Claim& claim : work.claims)
                parts.push_back({&region_of(claim.buffer()), memory_of(claim.buffer())});
            queues_->post(work.order, parts);
            work.posted = true;
            posted_.push_back(work);
        } catch (const Exception& exception) {
            retire(work)->fail(exception.error());
        }
    }
}

void Sends::on_done(std::uint64_t previous) {
    Work& work = posted_.front();
    const Ref<OperationState> alive = retire(work);
    work.finish_with(previous);
    pump();
    if (idle()) on_idle_();
}

void Sends::fail_all(const Error& error) noexcept {
    queues_ = nullptr;
    while (!posted_.empty()) retire(posted_.front())->fail(error.with(Effect::unknown));
    while (!waiting_.empty()) retire(waiting_.front())->fail(error.with(Effect::none));
}

// Gives the caller the reference that the work held.
Ref<OperationState> Sends::retire(Work& work) noexcept {
    work.unlink();
    --count_;
    for (Claim& claim : work.claims) loop_.discard(claim.release());
    Ref<OperationState> operation(&work.operation);
    operation->release();
    return operation;
}

}  // namespace belay::detail::verbs
