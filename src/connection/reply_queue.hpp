#pragma once

#include "base/queue.hpp"
#include "connection/scatter.hpp"
#include "connection/wire.hpp"

namespace belay::detail {

class Context;

/// Work that sends requests to the peer, and is given the replies.
class Request {
public:
    /// `error` is null on success.
    virtual void on_reply(const Error* error, std::uint64_t value) = 0;
    virtual void on_grant(const wire::Grant& /*grant*/) { wire::require(false, "a grant answers nothing"); }
    /// Returns where the bytes of a read go. `probe` also looks for a file that has shrunk.
    virtual Placement read_destination(bool /*probe*/) noexcept { return {}; }

protected:
    ~Request() = default;
};

/// Matches the peer's replies, which come in order, to the requests that await them.
class ReplyQueue : Immovable {
public:
    explicit ReplyQueue(Context& context) : context_(context) {}

    /// Whether a request can be sent now.
    bool ready() const noexcept;
    /// Call it when sending a request. `read_size` is how many bytes the request reads.
    void expect_reply(Request& request, std::size_t read_size = 0);
    bool idle() const noexcept { return awaited_.empty(); }
    std::size_t size() const noexcept { return awaited_.size(); }
    std::size_t bytes_awaited() const noexcept { return bytes_awaited_; }

    void on_reply(ConstBytes head);
    void on_grant(const wire::Grant& grant) { take_oldest().on_grant(grant); }
    Placement on_read_data(std::size_t payload_size);
    /// Returns false once the read whose bytes are arriving has given its memory up.
    bool may_place(bool probe) noexcept {
        return !idle() && awaited_.front().request->read_destination(probe);
    }
    void on_read_data_placed();

    /// Forgets the requests, once no more replies will be heard.
    void clear() noexcept { awaited_.clear(); }

private:
    struct Awaited {
        Request* request;
        std::size_t bytes;
    };

    Request& take_oldest();

    Context& context_;
    Queue<Awaited> awaited_;
    std::size_t bytes_awaited_ = 0;
};

}  // namespace belay::detail
