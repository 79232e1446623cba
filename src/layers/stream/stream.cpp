#include <belay/stream.hpp>

#include "layers/stream/reader.hpp"
#include "layers/stream/writer.hpp"

namespace belay {

namespace {

/// Shared by every copy of a Stream. Its halves outlive it for as long as they have work.
class StreamHandle final : public detail::RefCounted {
public:
    explicit StreamHandle(const Connection& connection)
        : connection(connection),
          reader(new detail::StreamReader(connection)),
          writer(new detail::StreamWriter(connection)) {}

    static StreamHandle* of(const detail::Ref<RefCounted>& state) noexcept {
        return static_cast<StreamHandle*>(state.get());
    }

    Connection connection;
    detail::Ref<detail::StreamReader> reader;
    detail::Ref<detail::StreamWriter> writer;

private:
    ~StreamHandle() override {
        // The parent's stream is not a forked child's to end.
        if (detail::Session::of(connection)->host().inherited()) return;
        reader->stop();
        writer->close_write();
    }
};

constexpr const char* stream_is_empty = "the Stream is empty";

template <class T>
Operation<T> on_empty_stream() {
    return detail::failed<T>(nullptr, Error(Errc::invalid_argument, stream_is_empty));
}

}  // namespace

Stream::Stream(Connection connection) {
    if (!connection) detail::raise(Errc::invalid_argument, "the Connection is empty");
    state_ = detail::make_ref<StreamHandle>(connection);
}

Operation<std::size_t> Stream::read_some(Buffer into) {
    if (!state_) return on_empty_stream<std::size_t>();
    return StreamHandle::of(state_)->reader->read_some(std::move(into));
}

Operation<void> Stream::read_exactly(Buffer into) {
    if (!state_) return on_empty_stream<void>();
    return StreamHandle::of(state_)->reader->read_exactly(std::move(into));
}

Operation<void> Stream::write(Buffer bytes) {
    if (!state_) return on_empty_stream<void>();
    return StreamHandle::of(state_)->writer->write(std::move(bytes));
}

Operation<void> Stream::write(std::span<const std::byte> bytes) {
    if (!state_) return on_empty_stream<void>();
    return StreamHandle::of(state_)->writer->write(bytes);
}

void Stream::close_write() {
    if (!state_) detail::raise(Errc::invalid_argument, stream_is_empty);
    StreamHandle::of(state_)->writer->close_write();
}

Operation<void> Stream::close() {
    if (!state_) return on_empty_stream<void>();
    StreamHandle::of(state_)->reader->stop();
    return StreamHandle::of(state_)->writer->close();
}

Connection Stream::connection() const noexcept {
    return state_ ? StreamHandle::of(state_)->connection : Connection();
}

}  // namespace belay
