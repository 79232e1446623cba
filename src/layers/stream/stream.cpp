#include <belay/stream.hpp>

#include "base/failure.hpp"
#include "layers/stream/reader.hpp"
#include "layers/stream/writer.hpp"
#include "runtime/handle.hpp"

namespace belay {

namespace {

/// The two halves of a Stream, which outlive it for as long as they have work.
struct StreamState final : detail::RefCounted {
    explicit StreamState(const Connection& connection)
        : connection(connection),
          reader(new detail::StreamReader(connection)),
          writer(new detail::StreamWriter(connection)) {}

    void on_handle_dropped() const {
        reader->stop();
        writer->close_write();
    }

    Connection connection;
    detail::Ref<detail::StreamReader> reader;
    detail::Ref<detail::StreamWriter> writer;
};
using StreamHandle = detail::Handle<StreamState>;

template <class T>
Operation<T> refuse_empty() {
    return detail::failed<T>(nullptr, detail::empty_handle("Stream"));
}

}  // namespace

Stream::Stream(Connection connection) {
    if (!connection) detail::empty_handle("Connection").raise();
    state_ = detail::make_ref<StreamHandle>(detail::make_ref<StreamState>(connection));
}

Operation<std::size_t> Stream::read_some(Buffer into) {
    return state_ ? StreamHandle::get(state_)->reader->read_some(std::move(into))
                  : refuse_empty<std::size_t>();
}

Operation<void> Stream::read_exactly(Buffer into) {
    return state_ ? StreamHandle::get(state_)->reader->read_exactly(std::move(into)) : refuse_empty<void>();
}

Operation<void> Stream::write(Buffer bytes) {
    return state_ ? StreamHandle::get(state_)->writer->write(std::move(bytes)) : refuse_empty<void>();
}

Operation<void> Stream::write(std::span<const std::byte> bytes) {
    return state_ ? StreamHandle::get(state_)->writer->write(bytes) : refuse_empty<void>();
}

void Stream::close_write() {
    if (!state_) detail::empty_handle("Stream").raise();
    StreamHandle::get(state_)->writer->close_write();
}

Operation<void> Stream::close() {
    if (!state_) return refuse_empty<void>();
    StreamHandle::get(state_)->reader->stop();
    return StreamHandle::get(state_)->writer->close();
}

Connection Stream::connection() const noexcept {
    return state_ ? StreamHandle::get(state_)->connection : Connection();
}

}  // namespace belay
