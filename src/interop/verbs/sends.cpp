#include "interop/verbs/sends.hpp"

#include "base/failure.hpp"
#include "memory/claim.hpp"

#include <list>

namespace belay::detail::verbs {

namespace {

std::optional<Error> find_fault(const WorkRequest& request, std::span<const Buffer> buffers,
                                const RawQueuePair::Limits& limits) {
    if (is_atomic(request.opcode) && !limits.has_atomics)
        return Error(Errc::unsupported, "the device has no atomics");
    if (is_atomic(request.opcode) && request.remote.address % sizeof(std::uint64_t) != 0)
        return failure(Errc::misaligned, "the address {:#x} is not aligned to 8 bytes",
                       request.remote.address);
    if (buffers.size() > limits.scatter_entries) {
        return failure(Errc::too_large, "{} buffers are more than the {} of Options::verbs.scatter_entries",
                       buffers.size(), limits.scatter_entries);
    }
    std::size_t size = 0;
    for (const Buffer& buffer : buffers) {
        if (const Error* error = host_refusal(buffer, request.opcode == Opcode::read)) return *error;
        size += buffer.size();
    }
    if (size > limits.message_size)
        return failure(Errc::too_large, "{} bytes are more than the device's {}", size, limits.message_size);
    return std::nullopt;
}

}  // namespace

class Sends::Work : public ListNode<Work> {
public:
    Work(OperationState& operation, const WorkRequest& request) noexcept
        : operation(operation), request(request) {}

    virtual void finish_with(std::uint64_t previous) = 0;
    void abandon() {
        for (Claim& claim : claims) claim.abandon();
    }
    void copy_stand_in() const {
        Bytes rest = host_bytes(stand_in);
        for (const Claim& claim : claims) {
            const Bytes own = host_bytes(claim.buffer());
            request.opcode == Opcode::read ? std::memcpy(own.data(), rest.data(), own.size())
                                           : std::memcpy(rest.data(), own.data(), own.size());
            rest = rest.subspan(own.size());
        }
    }

    OperationState& operation;
    WorkRequest request;
    std::list<Claim, RecyclingAllocator<Claim>> claims;
    Buffer stand_in;  ///< The device has this instead, if it cannot pin the memory of the claims.
    bool posted = false;

protected:
    ~Work() = default;
};

template <class T>
class Sends::WorkOperation final : public Outcome<T>, public Work {
public:
    WorkOperation(Sends& sends, const WorkRequest& request) noexcept
        : Outcome<T>(&sends.host_), Work(*this, request), sends_(sends) {}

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

    Sends& sends_;  // It fails all work before it is destroyed.
};

template <class T>
Operation<T> Sends::submit(const WorkRequest& request, std::span<const Buffer> buffers,
                           const RawQueuePair::Limits& limits) {
    if (const std::optional<Error> error = find_fault(request, buffers, limits))
        return failed<T>(&host_, *error);
    if (count_ >= host_.options().max_queued_operations) {
        return failed<T>(&host_,
                         failure(Errc::queue_full,
                                 "{} operations are unfinished: see Options::max_queued_operations", count_));
    }
    auto work = make_ref<WorkOperation<T>>(*this, request);
    for (const Buffer& buffer : buffers) {
        if (buffer.size() > 0) work->claims.emplace_back().hold(buffer, request.opcode == Opcode::read);
    }
    work->retain();
    waiting_.push_back(*work);
    ++count_;
    post_waiting();
    return submitted(std::move(work));
}

template Operation<void> Sends::submit(const WorkRequest&, std::span<const Buffer>,
                                       const RawQueuePair::Limits&);
template Operation<std::uint64_t> Sends::submit(const WorkRequest&, std::span<const Buffer>,
                                                const RawQueuePair::Limits&);

void Sends::start(RawQueuePair& queue_pair) {
    queue_pair_ = &queue_pair;
    post_waiting();
}

void Sends::post_waiting() {
    while (queue_pair_ != nullptr && !waiting_.empty() && queue_pair_->can_post()) {
        Work& work = waiting_.front();
        try {
            post(work);
            work.posted = true;
            posted_.push_back(work);
        } catch (const Exception& exception) {
            retire(work)->fail(exception.error());
        }
    }
}

void Sends::post(Work& work) {
    RecycledVector<Segment> segments;
    segments.reserve(work.claims.size());
    std::size_t size = 0;
    for (const Claim& claim : work.claims) {
        segments.push_back({&region_of(claim.buffer()), host_bytes(claim.buffer())});
        size += claim.buffer().size();
    }
    try {
        return queue_pair_->post(work.request, segments);
    } catch (const Exception& exception) {
        if (exception.code() != Errc::unsupported || size == 0) throw;
    }
    work.stand_in = host_.pool().allocate(size, Pool::Fill::anything);
    if (work.request.opcode != Opcode::read) work.copy_stand_in();
    const Segment whole{&region_of(work.stand_in), host_bytes(work.stand_in)};
    queue_pair_->post(work.request, {&whole, 1});
}

void Sends::on_send_completed(std::uint64_t previous) {
    Work& work = posted_.front();
    if (work.stand_in && work.request.opcode == Opcode::read) work.copy_stand_in();
    const Ref<OperationState> alive = retire(work);
    work.finish_with(previous);
    post_waiting();
    if (idle()) on_idle_();
}

void Sends::fail_all(const Error& error, bool fenced) noexcept {
    queue_pair_ = nullptr;
    while (fenced && !posted_.empty()) retire(posted_.front())->fail(error.with(Effect::unknown));
    for (Work& work : posted_) {
        work.abandon();
        work.operation.fail(error.with(Effect::unknown));
    }
    while (!waiting_.empty()) retire(waiting_.front())->fail(error.with(Effect::none));
}

// Gives the caller the reference that the work held.
Ref<OperationState> Sends::retire(Work& work) noexcept {
    work.unlink();
    --count_;
    for (Claim& claim : work.claims) host_.discard(claim.release());
    work.stand_in = {};
    Ref<OperationState> operation(&work.operation);
    operation->release();
    return operation;
}

}  // namespace belay::detail::verbs
