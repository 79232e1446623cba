#include "layers/stream/writer.hpp"

#include "layers/stream/tags.hpp"

#include <algorithm>

namespace belay::detail {

namespace {

// A message is long enough to spread its cost, and short enough for the reader to start early.
constexpr std::size_t longest_message = 128 * kibibyte;
constexpr Duration retry_interval = std::chrono::milliseconds(10);

Buffer part_of(const Buffer& bytes, std::size_t offset, std::size_t size) {
    return bytes.slice(offset, size);
}
ConstBytes part_of(ConstBytes bytes, std::size_t offset, std::size_t size) {
    return bytes.subspan(offset, size);
}

Buffer to_buffer(Host& /*host*/, Buffer bytes) { return bytes; }
Buffer to_buffer(Host& host, ConstBytes bytes) { return host.pool().copy(bytes); }

Result<void> take_if_ready(Operation<void>& send) {
    return send.ready() ? std::move(send).take() : Result<void>();
}

}  // namespace

StreamWriter::StreamWriter(Connection connection)
    : session_(Session::of(connection)),
      connection_(std::move(connection)),
      bytes_submitted_(session_->counters.bytes_sent) {}

Operation<void> StreamWriter::write(Buffer bytes) {
    if (const Error* error = refusal(bytes, false)) return failed<void>(&session_->host(), *error);
    return start(std::move(bytes));
}

Operation<void> StreamWriter::write(ConstBytes bytes) { return start(bytes); }

template <class Source>
Operation<void> StreamWriter::start(Source bytes) {
    Host& host = session_->host();
    host.check_thread();
    if (broken_) return failed<void>(&host, *broken_);
    if (state_ != State::open)
        return failed<void>(&host, session_->error(Errc::closed, "this end closed the stream for writing"));
    if (has_backlog()) {
        return failed<void>(
            &host, session_->error(Errc::queue_full,
                                   "an earlier write has filled the connection's queue; await it, or raise "
                                   "Options::max_queued_operations or max_queued_bytes"));
    }
    auto write = make_ref<StreamWrite>(host);
    submit(*write, std::move(bytes));
    if (write->rest()) {
        backlog_ = write;
        advance_later();
    }
    return submitted(std::move(write));
}

template <class Source>
void StreamWriter::submit(StreamWrite& write, Source bytes) try {
    const std::size_t message_size =
        std::clamp(session_->messages.sender.max_size(), std::size_t{1}, longest_message);
    for (std::size_t offset = 0; offset < bytes.size(); offset += message_size) {
        const std::size_t left = bytes.size() - offset, size = std::min(left, message_size);
        Operation<void> send = connection_.send(part_of(bytes, offset, size), stream_data_tag);
        if (const Result<void> sent = take_if_ready(send); !sent) {
            if (sent.error().code() != Errc::queue_full || !write.begun()) sent.error().raise();
            return write.set_rest(to_buffer(session_->host(), part_of(bytes, offset, left)));
        }
        write.add(std::move(send));
        bytes_submitted_ += size;
    }
    write.finish_adding();
} catch (const Exception& exception) {
    if (write.begun()) broken_ = exception.error().with(Effect::none);
    write.abort(exception.error());
}

void StreamWriter::close_write() {
    session_->host().check_thread();
    if (state_ == State::open) state_ = State::ending;
    advance();
    if (state_ != State::ended && !closed_early_) start_stall_timer();
}

Operation<void> StreamWriter::close() {
    closing_ = true;
    close_write();
    Host& host = session_->host();
    if (broken_) return failed<void>(&host, broken_->with(Effect::unknown));
    return state_ == State::ended ? connection_.close() : host.spawn(close_when_ended(ended_.wait(host)));
}

Task<> StreamWriter::close_when_ended(Operation<void> ended) {
    const Ref<StreamWriter> alive(this);
    co_await ended;
    co_await connection_.close();
}

void StreamWriter::advance() {
    if (has_backlog()) submit(*backlog_, backlog_->rest());
    if (has_backlog()) return advance_later();
    backlog_ = {};
    if (state_ == State::ending) broken_ ? on_end_sent({}) : send_end();
    if (state_ != State::ended) return;
    stall_timer_.stop();
    if (closing_) connection_.close().cancel();  // Cancelling stops only the wait.
    broken_ ? ended_.fail(broken_->with(Effect::unknown)) : ended_.succeed();
}

void StreamWriter::advance_later() {
    if (std::exchange(retrying_, true)) return;
    // A flush is only a hint: it waits for one-sided work too, and not for all that can fill the queue.
    Operation<void> progress = connection_.flush().timeout(retry_interval);
    if (progress.ready()) progress = session_->host().sleep(retry_interval);
    std::move(progress).then([self = Ref<StreamWriter>(this)](const Result<void>& /*outcome*/) {
        self->retrying_ = false;
        self->advance();
    });
}

void StreamWriter::send_end() {
    Operation<void> send = connection_.send(ConstBytes(), stream_end_tag);
    if (send.ready()) return on_end_sent(std::move(send).take());
    state_ = State::end_queued;
    std::move(send).then([self = Ref<StreamWriter>(this)](const Result<void>& sent) {
        self->on_end_sent(sent);
        self->advance();
    });
}

void StreamWriter::on_end_sent(const Result<void>& sent) {
    if (!sent && sent.error().code() == Errc::queue_full) return advance_later();
    if (!sent && closed_early_) broken_ = sent.error();  // Connection::close() reports any other failure.
    state_ = State::ended;
}

void StreamWriter::start_stall_timer() {
    bytes_sent_before_ = session_->counters.bytes_sent;
    session_->host().start_after(stall_timer_, session_->host().options().peer_timeout);
}

// Closing the connection ends the wait for a peer that does not read, but loses what its memory limits have
// no room for. Those limits are at least the largest message, and its window may fill half of them.
void StreamWriter::on_stall_timer() {
    const std::uint64_t sent = session_->counters.bytes_sent;
    const bool rest_fits =
        state_ == State::end_queued && bytes_submitted_ <= sent + (session_->messages.sender.max_size() / 4);
    const bool orphaned = Internals::state(connection_)->references() == 1;
    closed_early_ = sent == bytes_sent_before_ && (orphaned || (closing_ && rest_fits));
    closed_early_ ? connection_.close().cancel() : start_stall_timer();
}

}  // namespace belay::detail
