#include "transport/tcp/tcp_reader.hpp"

#include "transport/control_socket.hpp"

#include <sys/socket.h>

#include <algorithm>

namespace belay::detail {

namespace {

constexpr std::size_t bytes_per_turn = 2 * mebibyte;
// After a larger payload another is likely, and little more than its head should pass through the scratch.
constexpr std::size_t largest_before_bulk = 32 * kibibyte;

// Returns nothing unless all of it has arrived.
ConstBytes first_head_in(ConstBytes input) noexcept {
    if (input.size() < sizeof(FramePrefix)) return {};
    const std::size_t size = load_unaligned<FramePrefix>(input.data()).head_size;
    return fits(sizeof(FramePrefix), size, input.size()) ? input.subspan(sizeof(FramePrefix), size)
                                                         : ConstBytes();
}

}  // namespace

std::size_t TcpReader::read(LinkEvents& events) {
    std::size_t total = 0;
    while (total < bytes_per_turn && !stopped_) {
        std::array<Piece, max_pieces> pieces;
        std::array<iovec, max_pieces + 1> parts;
        std::size_t count = payload_left_ > 0 ? events.payload_destination(pieces) : 0;
        for (std::size_t i = 0; i < count; ++i) parts[i] = {pieces[i].data, pieces[i].size};
        const std::size_t direct = size_of({pieces.data(), count});

        std::size_t buffered = 0;
        if (count == 0 || direct == payload_left_) {
            const bool discarding = count == 0 && payload_left_ > 0;
            buffered = in_bulk_ && !discarding ? longest_start : scratch_->size() - started_;
            parts[count++] = {scratch_->data() + started_, buffered};
        }

        msghdr message{};
        message.msg_iov = parts.data();
        message.msg_iovlen = count;
        const ssize_t result = count == 1 ? recv(socket_.get(), parts[0].iov_base, parts[0].iov_len, 0)
                                          : recvmsg(socket_.get(), &message, 0);
        if (result < 0 && errno == EAGAIN) break;
        if (result <= 0) {
            const int number = result == 0 ? 0 : errno;
            const bool hung_up = number == 0 || number == ECONNRESET;
            hung_up ? events.on_link_lost(hang_up_error(number)) : events.on_path_lost(hang_up_error(number));
            break;
        }

        const auto size = static_cast<std::size_t>(result);
        if (const std::size_t placed = std::min(size, direct); placed > 0) {
            payload_left_ -= placed;
            events.on_payload(placed);
        }
        std::copy_n(start_.data(), started_, scratch_->data());
        deliver(events, {scratch_->data(), started_ + size - std::min(size, direct)});
        total += size;
        if (size < direct + buffered) break;
    }
    return total;
}

void TcpReader::deliver(LinkEvents& events, ConstBytes rest) {
    const auto take = [&rest](std::size_t size) {
        return std::exchange(rest, rest.subspan(size)).first(size);
    };
    while (!rest.empty() && !stopped_) {
        if (payload_left_ > 0) {
            place(events, take(std::min(payload_left_, rest.size())));
            continue;
        }
        if (rest.size() < sizeof(FramePrefix)) break;
        const auto prefix = load_unaligned<FramePrefix>(rest.data());
        if (prefix.head_size > max_head_size || (prefix.head_size == 0 && prefix.payload_size != 0))
            return events.on_link_lost(malformed_frame());
        if (rest.size() < sizeof prefix + prefix.head_size) break;
        take(sizeof prefix);
        const ConstBytes head = take(prefix.head_size);
        in_bulk_ = prefix.payload_size > largest_before_bulk;
        if (prefix.payload_size > rest.size()) {
            payload_left_ = prefix.payload_size;
            events.on_frame_head(head, payload_left_);
        } else if (!head.empty()) {
            const ConstBytes payload = take(prefix.payload_size);
            if (head.size() > usual_head_size) events.on_frame_ahead(first_head_in(rest));
            events.on_frame(head, payload);
        }
    }
    started_ = stopped_ ? 0 : rest.size();
    std::copy_n(rest.data(), started_, start_.data());
}

// Copies the start of a payload, which was read along with its head.
void TcpReader::place(LinkEvents& events, ConstBytes payload) {
    while (!payload.empty() && !stopped_) {
        Piece piece{};
        std::size_t size = payload.size();
        if (events.payload_destination({&piece, 1}) == 1) {
            size = std::min(size, piece.size);
            std::memcpy(piece.data, payload.data(), size);
        }
        payload = payload.subspan(size);
        payload_left_ -= size;
        events.on_payload(size);
    }
}

}  // namespace belay::detail
