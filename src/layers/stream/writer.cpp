#include "layers/stream/writer.hpp"

#include "layers/stream/tags.hpp"

#include <algorithm>

namespace belay::detail {

namespace {

constexpr Duration retry_interval = std::chrono::milliseconds(10);

Buffer part_of(const Buffer& bytes, std::size_t offset, std::size_t size) {
    return bytes.slice(offset, size);
}
ConstBytes part_of(ConstBytes bytes, std::size_t offset, std::size_t size) {
    return bytes.subspan(offset, size);
}

Buffer lasting(Host& /*host*/, Buffer bytes) { return bytes; }
Buffer lasting(Host& host, ConstBytes bytes) { return host.pool().copy(bytes); }

// The result of a send that has one already, and otherwise success.
Result<void> accepted(Operation<void>& send) {
    return send.ready() ? std::move(send).take() : Result<void>();
}

Task<> close_after(Operation<void> caught_up, Connection connection) {
    co_await caught_up;
    co_await connection.close();
}

}  // namespace

StreamWriter::StreamWriter(Connection connection)
    : session_(Session::of(connection)), connection_(std::move(connection)) {}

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
    if (ending_)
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
        catch_up_later();
    }
    return submitted(std::move(write));
}

template <class Source>
void StreamWriter::submit(StreamWrite& write, Source bytes) try {
    for (std::size_t offset = 0; offset < bytes.size();) {
        const std::size_t left = bytes.size() - offset, size = std::min(left, message_size_);
        Operation<void> send = connection_.send(part_of(bytes, offset, size), stream_data_tag);
        const Result<void> result = accepted(send);
        if (result) {
            write.add(std::move(send));
            offset += size;
        } else if (result.error().code() == Errc::too_large && size > 1) {
            message_size_ = size / 2;
        } else if (result.error().code() == Errc::queue_full && write.begun()) {
            return write.set_rest(lasting(session_->host(), part_of(bytes, offset, left)));
        } else {
            result.error().raise();
        }
    }
    write.finish_adding();
} catch (const Exception& exception) {
    if (write.begun()) broken_ = exception.error().with(Effect::none);
    write.abort(exception.error());
}

void StreamWriter::close_write() {
    session_->host().check_thread();
    ending_ = true;
    catch_up();
}

Operation<void> StreamWriter::close() {
    closing_ = true;
    close_write();
    Host& host = session_->host();
    if (broken_) return failed<void>(&host, broken_->with(Effect::unknown));
    return drained() ? connection_.close() : host.spawn(close_after(caught_up_.wait(host), connection_));
}

void StreamWriter::catch_up() {
    if (has_backlog()) submit(*backlog_, backlog_->rest());
    if (has_backlog()) return catch_up_later();
    backlog_ = {};
    if (!ending_) return;
    if (!ended_ && !broken_ && !submit_end()) return catch_up_later();
    ended_ = true;
    if (!drained()) return;
    if (closing_) connection_.close().cancel();  // which stops only the wait
    broken_ ? caught_up_.fail(broken_->with(Effect::unknown)) : caught_up_.succeed();
}

void StreamWriter::catch_up_later() {
    if (std::exchange(retrying_, true)) return;
    // A flush is only a hint: it waits for one-sided work too, and not for all that can fill the queue.
    Operation<void> progress = connection_.flush().timeout(retry_interval);
    if (progress.ready()) progress = session_->host().sleep(retry_interval);
    std::move(progress).then([self = Ref<StreamWriter>(this)](const Result<void>& /*outcome*/) {
        self->retrying_ = false;
        self->catch_up();
    });
}

// False if there is no room. Any other failure is the connection's, for close() to report.
bool StreamWriter::submit_end() {
    Operation<void> send = connection_.send(ConstBytes(), stream_end_tag);
    const Result<void> result = accepted(send);
    if (send) {
        end_waiting_ = true;
        std::move(send).then([self = Ref<StreamWriter>(this)](const Result<void>& /*sent*/) {
            self->end_waiting_ = false;
            self->catch_up();
        });
    }
    return result || result.error().code() != Errc::queue_full;
}

}  // namespace belay::detail
