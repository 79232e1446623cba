#pragma once

#include <belay/connection.hpp>

#include "connection/session.hpp"
#include "layers/stream/write.hpp"
#include "runtime/signal.hpp"

#include <optional>

namespace belay::detail {

/// The outgoing half of a stream.
///
/// A write is cut into messages, all submitted at once, so the connection does the queueing.
/// Only where that reaches the connection's cap does the rest of one write wait here.
class StreamWriter final : public RefCounted {
public:
    explicit StreamWriter(Connection connection);

    Operation<void> write(Buffer bytes);
    Operation<void> write(ConstBytes bytes);
    void close_write();
    Operation<void> close();

private:
    ~StreamWriter() override = default;

    template <class Source>
    Operation<void> start(Source bytes);
    /// Submits as much of `bytes` as the connection takes, and leaves the rest with `write`.
    template <class Source>
    void submit(StreamWrite& write, Source bytes);
    bool has_backlog() const noexcept { return backlog_ && backlog_->rest(); }
    /// A close comes no sooner, as it would have the peer take all that waits at once, or refuse it.
    bool drained() const noexcept { return ended_ && !end_waiting_; }
    /// Submits what had to wait: the rest of a write, then the end of the stream, then the close.
    void catch_up();
    void catch_up_later();
    bool submit_end();

    Ref<Session> session_;
    Connection connection_;
    Ref<StreamWrite> backlog_;
    /// Long enough to spread the cost of a message, and short enough for the reader to start early.
    std::size_t message_size_ = 128 * kibibyte;
    /// Why a write stopped half-way. Nothing may follow it, least of all an orderly end.
    std::optional<Error> broken_;
    Signal<void> caught_up_;
    bool retrying_ = false;
    bool ending_ = false;
    bool ended_ = false;
    bool end_waiting_ = false;  // for credit, behind the last write
    bool closing_ = false;
};

}  // namespace belay::detail
