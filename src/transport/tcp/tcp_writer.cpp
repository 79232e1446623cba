#include "transport/tcp/tcp_writer.hpp"

#include "base/log.hpp"
#include "base/mapping.hpp"
#include "transport/framing.hpp"

#include <sys/socket.h>

#include <algorithm>

namespace belay::detail {

void TcpWriter::add(ConstBytes head, std::span<const Piece> payload, std::size_t largest_copy) {
    const std::size_t size = size_of(payload);
    const bool copy = size <= largest_copy;
    std::byte* frame = extend(sizeof(FramePrefix) + head.size() + (copy ? size : 0));
    copy_frame(put_prefix(frame, head.size(), size), head, copy ? payload : std::span<const Piece>());
    if (!copy) borrowed_.assign(payload.begin(), payload.end());
}

void TcpWriter::stop_borrowing() {
    for (const Piece& piece : borrowed_) {
        if (piece.size > 0 && is_past_end_of_file(piece.data + piece.size - 1)) return break_off();
        std::memcpy(extend(piece.size), piece.data, piece.size);
    }
    borrowed_.clear();
}

// The frame can be neither finished nor taken back. The reader reports the end of the socket.
void TcpWriter::break_off() noexcept {
    log(LogLevel::error, "ending a connection: a mapped file has shrunk while a part of it was being sent");
    shutdown(socket_.get(), SHUT_RDWR);
    borrowed_.clear();
}

// After sixteen packets of one call, the kernel stops to work off their acknowledgements. A short last packet
// would wait for that, and the peer's answer with it, so what is over goes first.
bool TcpWriter::write() noexcept {
    constexpr std::size_t within_sixteen_packets = 16 * (62 * kibibyte);
    const std::size_t size = filled_ - written_ + size_of(borrowed_);
    const std::size_t lead = size > within_sixteen_packets ? size - within_sixteen_packets : 0;
    const bool full = filled_ + usual_overshoot >= batch_size_;
    most_filled_ = std::max(most_filled_, filled_);
    const bool taken = write_next(lead) && write_next(size - lead);
    if (full) batch_size_ = taken ? std::min(2 * batch_size_, largest_batch) : smallest_batch;
    return taken;
}

bool TcpWriter::write_next(std::size_t size) noexcept {
    if (size == 0) return true;
    std::array<iovec, max_pieces + 1> parts;
    std::size_t count = 0, unlisted = size;
    const auto list = [&](std::byte* data, std::size_t length) {
        length = std::min(length, unlisted);
        if (length > 0) parts[count++] = {data, length};
        unlisted -= length;
    };
    list(batch_.data() + written_, filled_ - written_);
    for (const Piece& piece : borrowed_) list(piece.data, piece.size);

    msghdr message{};
    message.msg_iov = parts.data();
    message.msg_iovlen = count;
    const ssize_t result = count == 1 ? send(socket_.get(), parts[0].iov_base, parts[0].iov_len, MSG_NOSIGNAL)
                                      : sendmsg(socket_.get(), &message, MSG_NOSIGNAL);
    if (result < 0 && errno == EFAULT) break_off();
    if (result < 0) return false;

    auto taken = static_cast<std::size_t>(result);
    const auto consume = [&taken](std::size_t length) {
        length = std::min(length, taken);
        taken -= length;
        return length;
    };
    written_ += consume(filled_ - written_);
    if (written_ == filled_) written_ = filled_ = 0;
    for (Piece& piece : borrowed_) {
        const std::size_t length = consume(piece.size);
        piece = {piece.data + length, piece.size - length};
    }
    std::erase_if(borrowed_, [](const Piece& piece) { return piece.size == 0; });
    return std::cmp_equal(result, size);
}

void TcpWriter::trim() noexcept {
    if (std::exchange(most_filled_, 0) > smallest_batch || !empty()) return;
    batch_ = std::vector<std::byte>();
}

std::byte* TcpWriter::extend(std::size_t size) {
    if (filled_ + size > batch_.size()) batch_.resize(filled_ + size);
    return &batch_[std::exchange(filled_, filled_ + size)];
}

}  // namespace belay::detail
