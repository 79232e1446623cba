#pragma once

#include "connection/session.hpp"
#include "layers/stream/write.hpp"
#include "runtime/signal.hpp"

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
    /// Submits what had to wait: the rest of a write, then the end marker, then the close.
    void advance();
    void advance_later();
    void send_end();
    void on_end_sent(const Result<void>& sent);
    void start_stall_timer();
    void on_stall_timer();
    Task<> close_when_ended(Operation<void> ended);

    // Closing the connection makes the peer take or refuse all that waits, so normally it follows `ended`.
    enum class State { open, ending, end_queued, ended };

    Ref<Session> session_;
    Connection connection_;
    Ref<StreamWrite> backlog_;
    std::optional<Error> broken_;  // Once a write has stopped half-way, nothing may follow it.
    Signal<void> ended_;
    Timer stall_timer_{[this] { on_stall_timer(); }};
    // Both count as Counters::bytes_sent does.
    std::uint64_t bytes_submitted_;
    std::uint64_t bytes_sent_before_ = 0;
    State state_ = State::open;
    bool retrying_ = false;
    bool closing_ = false;
    bool closed_early_ = false;
};

}  // namespace belay::detail
