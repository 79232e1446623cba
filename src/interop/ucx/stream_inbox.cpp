#include "interop/ucx/stream_inbox.hpp"

#include "base/failure.hpp"

namespace belay::detail::ucx {

class StreamInbox::Receive {
public:
    Receive(OperationState& operation, std::size_t least) noexcept : operation(operation), least(least) {}
    virtual void succeed_now() noexcept = 0;

    OperationState& operation;
    const std::size_t least;
    Claim into;
    std::size_t copied = 0;

protected:
    ~Receive() = default;
};

template <class T>
class StreamInbox::ReceiveOperation final : public Outcome<T>, public Receive {
public:
    ReceiveOperation(StreamInbox& inbox, std::size_t least) noexcept
        : Outcome<T>(&inbox.loop_), Receive(*this, least), owner_(&inbox.owner_), inbox_(inbox) {}

private:
    void succeed_now() noexcept override {
        if constexpr (std::is_void_v<T>) {
            this->succeed();
        } else {
            this->succeed(copied);
        }
    }
    void on_cancel(Errc why) noexcept override {
        inbox_.retire();
        this->fail(Error(why));
    }
    void destroy() noexcept override {
        if (inbox_.current_ == this) inbox_.retire();
        delete this;
    }
    void on_detach() noexcept override { into.abandon(); }
    bool uses_connection() const noexcept override { return true; }

    Ref<RefCounted> owner_;
    StreamInbox& inbox_;
};

template <class T>
Operation<T> StreamInbox::receive(const Buffer& into) {
    if (const Error* error = host_refusal(into, true)) error->raise();
    if (!is_backed(into)) truncated_file().raise();
    if (current_ != nullptr && !current_->operation.taken())
        raise(Errc::invalid_argument, "the stream's previous receive has not given its result yet");
    if (current_ != nullptr) retire();
    const std::size_t least = std::is_void_v<T> ? into.size() : std::min<std::size_t>(into.size(), 1);
    auto operation = make_ref<ReceiveOperation<T>>(*this, least);
    operation->into.hold(into, true);
    current_ = operation.get();
    serve();
    return submitted(std::move(operation));
}

template Operation<void> StreamInbox::receive(const Buffer&);
template Operation<std::size_t> StreamInbox::receive(const Buffer&);

void StreamInbox::append(ConstBytes bytes) {
    unread_.insert(unread_.end(), bytes.begin(), bytes.end());
    serve();
}

void StreamInbox::finish(const Error& error) noexcept {
    end_ = error;
    serve();
}

void StreamInbox::serve() noexcept {
    if (current_ == nullptr || current_->operation.ready()) return;
    Receive& receive = *current_;
    if (unread_.size() >= receive.least) {
        const Bytes into = host_bytes(receive.into.buffer());
        receive.copied = std::min(into.size(), unread_.size());
        std::copy_n(unread_.begin(), receive.copied, into.data());
        loop_.discard(receive.into.release());
        receive.succeed_now();
    } else if (end_) {
        retire();
        receive.operation.fail(*end_);
    }
}

void StreamInbox::retire() noexcept {
    Receive& receive = *std::exchange(current_, nullptr);
    loop_.discard(receive.into.release());
    if (receive.operation.taken())
        unread_.erase(unread_.begin(), unread_.begin() + static_cast<std::ptrdiff_t>(receive.copied));
}

}  // namespace belay::detail::ucx
