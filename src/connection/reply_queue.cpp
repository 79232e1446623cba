#include "connection/reply_queue.hpp"

#include "base/text.hpp"
#include "connection/context.hpp"

namespace belay::detail {

bool ReplyQueue::ready() const noexcept {
    return awaited_.size() < wire::max_requests && context_.outbox.ready();
}

void ReplyQueue::expect_reply(Request& request, std::size_t read_size) {
    awaited_.push_back({&request, read_size});
    bytes_awaited_ += read_size;
}

void ReplyQueue::on_reply(ConstBytes head) {
    const auto reply = wire::parse<wire::Reply>(head);
    if (reply.status == 0) {
        wire::require(awaited_.empty() || awaited_.front().bytes == 0, "a read succeeded without its bytes");
        return take_oldest().on_reply(nullptr, reply.value);
    }
    wire::require(reply.status <= static_cast<std::uint32_t>(Errc::device_error), "there is no such error");
    const auto code = static_cast<Errc>(reply.status);
    const ConstBytes text = head.subspan(sizeof reply);
    const Error error =
        text.empty() ? context_.error(code) : context_.error(code, "the peer says: " + printable(text));
    take_oldest().on_reply(&error, reply.value);
}

Placement ReplyQueue::on_read_data(std::size_t payload_size) {
    wire::require(!awaited_.empty() && payload_size > 0 && payload_size <= awaited_.front().bytes,
                  "the peer sent bytes that no read asked for");
    awaited_.front().bytes -= payload_size;
    bytes_awaited_ -= payload_size;
    return awaited_.front().request->read_destination(true);
}

void ReplyQueue::on_read_data_placed() {
    if (awaited_.front().bytes == 0) take_oldest().on_reply(nullptr, 0);
}

Request& ReplyQueue::take_oldest() {
    wire::require(!awaited_.empty(), "a reply answers nothing");
    const Awaited oldest = awaited_.front();
    awaited_.pop_front();
    bytes_awaited_ -= oldest.bytes;
    return *oldest.request;
}

}  // namespace belay::detail
