#include "transport/tcp/tcp_writer.hpp"

#include "base/log.hpp"
#include "base/mapping.hpp"
#include "transport/framing.hpp"

#include <sys/socket.h>

#include <algorithm>

namespace belay::detail {

void TcpWriter::add(ConstBytes head, std::span<const Piece> payload) {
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

bool TcpWriter::write() noexcept {
    if (empty()) return true;
    std::array<iovec, max_pieces + 1> parts;
    std::size_t count = 0;
    parts[count++] = {batch_.data() + written_, filled_ - written_};
    for (const Piece& piece : borrowed_) parts[count++] = {piece.data, piece.size};

    msghdr message{};
    message.msg_iov = parts.data();
    message.msg_iovlen = count;
    const ssize_t result = count == 1 ? send(socket_.get(), parts[0].iov_base, parts[0].iov_len, MSG_NOSIGNAL)
                                      : sendmsg(socket_.get(), &message, MSG_NOSIGNAL);
    if (result < 0 && errno == EFAULT) break_off();
    if (result < 0) return false;

    auto taken = static_cast<std::size_t>(result);
    const auto consume = [&taken](std::size_t size) {
        size = std::min(size, taken);
        taken -= size;
        return size;
    };
    written_ += consume(filled_ - written_);
    if (written_ == filled_) written_ = filled_ = 0;
    for (Piece& piece : borrowed_) {
        const std::size_t size = consume(piece.size);
        piece = {piece.data + size, piece.size - size};
    }
    std::erase_if(borrowed_, [](const Piece& piece) { return piece.size == 0; });
    return empty();
}

std::byte* TcpWriter::extend(std::size_t size) {
    if (filled_ + size > batch_.size()) batch_.resize(std::max(filled_ + size, 2 * batch_.size()));
    return &batch_[std::exchange(filled_, filled_ + size)];
}

}  // namespace belay::detail
