#pragma once

#include "connection/session.hpp"
#include "layers/stream/unread_bytes.hpp"
#include "runtime/observer.hpp"

namespace belay::detail {

/// The incoming half of a stream.
///
/// It takes messages only while a read wants more, so the connection's window holds the writer back. A read
/// is filled in one go, with a copy: its bytes stay here until the caller is known to have taken the result.
class StreamReader final : public RefCounted, Observer {
public:
    explicit StreamReader(Connection connection);

    Operation<std::size_t> read_some(Buffer into);
    Operation<void> read_exactly(Buffer into);
    /// Fails reads from now on, and lets go of the connection and of what is unread.
    void stop() noexcept;

private:
    struct Request;
    template <class T>
    class Read;

    ~StreamReader() override = default;

    template <class T>
    Operation<T> start(Buffer into);
    void fill();
    void on_message(Result<Message> received);
    void complete();
    void stop_receiving() noexcept;
    void retire_request() noexcept;
    void on_ready() override;

    Ref<Session> session_;
    Connection connection_;
    Operation<Message> receiving_;
    UnreadBytes unread_;
    Request* request_ = nullptr;
    /// This is set once nothing more will come. It is a success if the peer ended the stream.
    std::optional<Result<void>> end_;
};

}  // namespace belay::detail
