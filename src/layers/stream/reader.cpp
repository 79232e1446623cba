#include "layers/stream/reader.hpp"

#include "base/failure.hpp"
#include "layers/stream/tags.hpp"
#include "memory/claim.hpp"

#include <algorithm>

namespace belay::detail {

/// The part of a read that does not depend on its result type.
struct StreamReader::Request {
    Request(OperationState& state, bool exact) noexcept : state(state), exact(exact) {}
    /// Succeeds with `count` bytes, which is fewer than `least` only at the end of the stream.
    virtual void deliver(std::size_t count) = 0;

    OperationState& state;
    const bool exact;
    Claim into;
    std::size_t least = 0;
    std::size_t count = 0;

protected:
    ~Request() = default;
};

template <class T>
class StreamReader::Read final : public Outcome<T>, public Request {
public:
    explicit Read(StreamReader& reader) noexcept
        : Outcome<T>(&reader.session_->host()), Request(*this, std::is_void_v<T>), reader_(&reader) {}

private:
    ~Read() override {
        if (reader_->request_ == this) reader_->retire_request();
    }

    void deliver(std::size_t count) override {
        this->count = count;
        if constexpr (std::is_void_v<T>) {
            this->succeed();
        } else {
            this->succeed(count);
        }
    }
    void on_cancel(Errc why) noexcept override {
        this->fail(reader_->session_->error(why));
        reader_->stop_receiving();
    }
    bool uses_connection() const noexcept override { return true; }

    Ref<StreamReader> reader_;
};

StreamReader::StreamReader(Connection connection)
    : session_(Session::of(connection)), connection_(std::move(connection)) {}

Operation<std::size_t> StreamReader::read_some(Buffer into) { return start<std::size_t>(std::move(into)); }

Operation<void> StreamReader::read_exactly(Buffer into) { return start<void>(std::move(into)); }

template <class T>
Operation<T> StreamReader::start(Buffer into) {
    const std::size_t least = std::is_void_v<T> ? into.size() : 1;
    Host& host = session_->host();
    host.check_thread();
    if (const Error* error = host_refusal(into, true)) return failed<T>(&host, *error);
    if (into.size() < least)
        return failed<T>(&host, Error(Errc::invalid_argument, "read_some needs room for at least one byte"));
    if (request_ != nullptr) {
        // If the earlier read were dropped after this one was filled, bytes would be out of order.
        if (!request_->state.ready() || (request_->count > 0 && !request_->state.taken())) {
            return failed<T>(&host, Error(Errc::invalid_argument,
                                          "a Stream has one read at a time; await or drop the earlier one"));
        }
        retire_request();
    }
    auto read = make_ref<Read<T>>(*this);
    read->into.hold(std::move(into), true);
    read->least = least;
    request_ = read.get();
    fill();
    Operation<T> operation = submitted(std::move(read));
    host.release_owners();
    return operation;
}

void StreamReader::fill() {
    while (!end_ && unread_.size() < request_->into.buffer().size()) {
        if (std::optional<Message> message = connection_.try_receive()) {
            on_message(std::move(*message));
        } else if (unread_.size() >= request_->least) {
            break;
        } else {
            receiving_ = connection_.receive();
            return receiving_.ready() ? on_ready() : observe(receiving_);
        }
    }
    complete();
}

void StreamReader::on_ready() {
    on_message(std::move(receiving_).take());
    fill();
}

void StreamReader::on_message(Result<Message> received) {
    if (!received) {
        const bool cut_short = received.error().code() == Errc::closed && !session_->closed_here();
        end_ = cut_short ? session_->error(Errc::peer_lost, "the peer closed without ending its stream")
                         : received.error();
    } else if (received->tag() == stream_data_tag.value) {
        unread_.append(std::move(*received));
    } else if (received->tag() == stream_end_tag.value && received->size() == 0) {
        end_.emplace();
    } else {
        end_ = session_->error(Errc::protocol_error,
                               "the peer sent a plain message; both ends must use only their Stream");
    }
}

void StreamReader::complete() {
    Request& request = *request_;
    const Buffer& into = request.into.buffer();
    const std::size_t count = std::min(unread_.size(), into.size());
    if (count < request.least && !*end_) {
        request.state.fail(end_->error());
    } else if (count < request.least && request.exact) {
        request.state.fail(session_->error(
            Errc::closed, fmt::format("the stream ended after {} of {} bytes", count, request.least)));
    } else if (const Error* error = refusal(into, true)) {
        request.state.fail(*error);  // The buffer became busy while the read waited.
    } else if (!is_backed(into, count)) {
        request.state.fail(truncated_file());
    } else {
        unread_.peek(host_bytes(into).first(count));
        request.deliver(count);
    }
    stop_receiving();
}

void StreamReader::stop_receiving() noexcept {
    stop_observing();
    session_->host().discard(request_->into.release());
    receiving_ = {};  // This is last, as a cancel may run an owner's destructor.
}

void StreamReader::retire_request() noexcept {
    Request& request = *std::exchange(request_, nullptr);
    if (request.state.taken()) unread_.drop(request.count);
}

void StreamReader::stop() noexcept {
    end_ = session_->error(Errc::closed, "this end closed the stream");
    if (request_ != nullptr) {
        request_->count = 0;
        request_->state.fail(end_->error());
        stop_receiving();
    }
    unread_.drop(unread_.size());
    // Input is discarded now, or two ends that both close with writes waiting would deadlock.
    session_->messages.receiver.inbox.discard(end_->error());
    connection_ = {};
}

}  // namespace belay::detail
