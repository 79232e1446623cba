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

// A short seventeenth packet would wait, and the peer's answer with it, so what is over goes first.
bool TcpWriter::write() noexcept {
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

    const ssize_t result = write_parts({parts.data(), count});
    if (result < 0) return false;

    auto taken = static_cast<std::size_t>(result);
    taken -= consume_batch(taken);
    for (Piece& piece : borrowed_) {
        const std::size_t length = std::min(piece.size, taken);
        taken -= length;
        piece = {piece.data + length, piece.size - length};
    }
    std::erase_if(borrowed_, [](const Piece& piece) { return piece.size == 0; });
    return std::cmp_equal(result, size);
}

std::size_t TcpWriter::write_gathered(std::span<const GatheredFrame> frames) {
    std::array<std::array<std::byte, sizeof(FramePrefix) + max_gathered_head_size>, max_gathered_frames>
        starts;
    std::array<iovec, 1 + (2 * max_gathered_frames)> parts;
    std::size_t count = 0;
    parts[count++] = {batch_.data() + written_, filled_ - written_};
    for (auto* start = starts.data(); const auto& [head, payload] : frames) {
        copy_into(put_prefix(start->data(), head.size(), payload.size), head);
        parts[count++] = {start++->data(), sizeof(FramePrefix) + head.size()};
        parts[count++] = {payload.data, payload.size};
    }
    most_filled_ = std::max(most_filled_, filled_);
    auto taken = static_cast<std::size_t>(std::max<ssize_t>(write_parts({parts.data(), count}), 0));
    taken -= consume_batch(taken);

    std::size_t begun = 0;
    for (; taken > 0; ++begun) {
        for (const auto& [data, size] : std::span(parts).subspan(1 + (2 * begun), 2)) {
            const ConstBytes rest =
                ConstBytes(static_cast<std::byte*>(data), size).subspan(std::min(size, taken));
            taken -= size - rest.size();
            if (!rest.empty()) copy_into(extend(rest.size()), rest);
        }
    }
    return begun;
}

ssize_t TcpWriter::write_parts(std::span<iovec> parts) noexcept {
    msghdr message{};
    message.msg_iov = parts.data();
    message.msg_iovlen = parts.size();
    const ssize_t result = parts.size() == 1
                               ? send(socket_.get(), parts[0].iov_base, parts[0].iov_len, MSG_NOSIGNAL)
                               : sendmsg(socket_.get(), &message, MSG_NOSIGNAL);
    if (result < 0 && errno == EFAULT) break_off();
    return result;
}

// Returns how much of `most` was the batch's.
std::size_t TcpWriter::consume_batch(std::size_t most) noexcept {
    const std::size_t length = std::min(filled_ - written_, most);
    written_ += length;
    if (written_ == filled_) written_ = filled_ = 0;
    return length;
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
