#include "interop/ucx/work.hpp"

#include "base/failure.hpp"

namespace belay::detail::ucx {

void Work::hold(std::span<const Buffer> buffers, bool writes) {
    for (const Buffer& buffer : buffers) {
        if (const Error* error = host_refusal(buffer, writes)) error->raise();
        if (buffer.size() == 0) continue;
        if (!is_backed(buffer)) truncated_file().raise();
        const Bytes bytes = host_bytes(buffer);
        segments.push_back({bytes.data(), bytes.size()});
        claims_.emplace_back().hold(buffer, writes);
    }
}

void Work::abandon() noexcept {
    for (Claim& claim : claims_) claim.abandon();
}

void Work::on_complete(const Error* error) noexcept {
    ListNode<Request>::unlink();
    for (Claim& claim : claims_) list_.progress_.engine().discard(claim.release());
    key = {};
    error != nullptr ? operation_.fail(error->with(Effect::unknown)) : succeed_now();
    if (error == nullptr) list_.confirmed_ = std::max(list_.confirmed_, confirms_);
    list_.remove(*this);
    operation_.release();
}

void WorkList::add(Work& work, Kind kind) {
    if (count_ >= progress_.engine().options().max_queued_operations)
        raise(Errc::queue_full, "{} operations are unfinished: see Options::max_queued_operations", count_);
    work.is_flush_ = kind == Kind::flush;
    if (!work.is_flush_) {
        ++transfers_;
        ++unfinished_transfers_;
    } else if (unfinished_transfers_ == 0) {
        // A flush does not wait for a rendezvous, so it says nothing of a transfer that is unfinished.
        work.confirms_ = transfers_;
    }
    ++count_;
    unfinished_.push_back(work);
    progress_.track(work);
    work.operation_.retain();
    owner_.retain();
}

void WorkList::withdraw(Work& work) noexcept {
    --transfers_;
    const Error never_seen(Errc::cancelled);
    work.on_complete(&never_seen);
}

void WorkList::remove(Work& work) noexcept {
    work.ListNode<Work>::unlink();
    if (!work.is_flush_) --unfinished_transfers_;
    if (--count_ == 0) idle_.succeed();
    owner_.release();
}

Operation<void> WorkList::idle() {
    return empty() ? succeeded<void>(progress_.engine()) : idle_.wait(progress_.engine(), true);
}

void WorkList::fail_all(const Error& error) noexcept {
    for (Work& work : unfinished_) {
        work.abandon();
        work.operation_.fail(error.with(Effect::unknown));
    }
}

}  // namespace belay::detail::ucx
