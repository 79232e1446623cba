#pragma once

#include "base/queue.hpp"
#include "connection/scatter.hpp"
#include "connection/wire.hpp"

namespace belay::detail {

class Session;

/// Is told of the replies to the requests that it sends.
class Request {
public:
    /// `error` is null on success.
    virtual void on_reply(const Error* error, std::uint64_t value) = 0;
    virtual void on_grant(const wire::Grant& /*grant*/) { wire::require(false, "a grant answers nothing"); }
    /// Where the bytes that it reads go.
    virtual Placement read_destination() noexcept { return {}; }

protected:
    ~Request() = default;
};

/// Matches the peer's replies, which come in order, to the requests that await them.
class Requester : Pinned {
public:
    explicit Requester(Session& session) : session_(session) {}

    /// Whether a request can be sent now.
    bool ready() const noexcept;
    /// Call on sending a request; `read_size` is how many bytes it reads.
    void expect_reply(Request& request, std::size_t read_size = 0);
    std::size_t bytes_awaited() const noexcept { return bytes_awaited_; }

    void on_reply(ConstBytes head);
    void on_grant(const wire::Grant& grant) { take_oldest().on_grant(grant); }
    Placement on_read_data(std::size_t payload_size);
    void on_read_data_placed();

    /// No more replies will be looked at.
    void clear() noexcept { awaited_.clear(); }

private:
    struct Awaited {
        Request* request;
        std::size_t bytes;
    };

    Request& take_oldest();

    Session& session_;
    Queue<Awaited> awaited_;
    std::size_t bytes_awaited_ = 0;
};

}  // namespace belay::detail
