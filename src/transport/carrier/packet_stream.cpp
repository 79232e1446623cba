#include "transport/carrier/packet_stream.hpp"

#include "transport/framing.hpp"

#include <numeric>

namespace belay::detail {

PacketStream::PacketStream(Carrier& carrier, std::uint64_t cookie)
    : carrier_(carrier), staging_(carrier.staging()), cookie_(cookie), free_slots_(Staging::window) {
    std::iota(free_slots_.rbegin(), free_slots_.rend(), 0);
}

std::size_t PacketStream::max_payload() const noexcept {
    return staging_.packet_size() - sizeof(Header) - sizeof(FramePrefix) - max_head_size;
}

// ---- Sending

void PacketStream::add(ConstBytes head, std::span<const Piece> payload) noexcept {
    const FramePrefix prefix{static_cast<std::uint32_t>(head.size()),
                             static_cast<std::uint32_t>(size_of(payload))};
    const std::size_t size = sizeof prefix + head.size() + prefix.payload_size;
    if (size > staging_.packet_size() - open_.size) flush();
    if (open_.size == 0) {
        open_ = {free_slots_.back(), sizeof(Header)};
        free_slots_.pop_back();
        ++opened_;
    }
    std::byte* frame = &staging_.send_slot(open_.slot)[open_.size];
    std::memcpy(frame, &prefix, sizeof prefix);
    copy_frame(frame + sizeof prefix, head, payload);
    open_.size += size;
}

void PacketStream::flush() noexcept {
    if (open_.size > 0) seal(std::exchange(open_, {}), Header::frames);
    if (!due_ && read_ - read_as_told_ >= Staging::window / 2) due_ = Header::credit;
    if (due_ && std::exchange(bare_slot_free_, false))
        seal({bare_slot, sizeof(Header)}, *std::exchange(due_, std::nullopt));
    while (!sealed_.empty() && carrier_.send(sealed_.front().slot, sealed_.front().size)) sealed_.pop_front();
}

void PacketStream::seal(Filled packet, Header::Kind kind) noexcept {
    read_as_told_ = read_;
    const Header header{peer_cookie_, opened_ - 1, read_, kind, 0};
    std::memcpy(staging_.send_slot(packet.slot).data(), &header, sizeof header);
    sealed_.push_back(Filled(packet));
}

void PacketStream::on_sent(std::size_t slot) noexcept {
    if (slot == bare_slot) {
        bare_slot_free_ = true;
    } else {
        free_slots_.push_back(slot);
    }
}

// ---- Receiving

bool PacketStream::on_received(std::size_t slot, std::size_t size) noexcept {
    if (size < sizeof(Header) || size > staging_.packet_size()) return false;
    const auto header = load_unaligned<Header>(staging_.receive_slot(slot).data());
    if (header.cookie != cookie_) return false;
    heard_ = true;
    if (header.kind == Header::greeting) due_ = Header::credit;

    Filled& place = arrived_[header.number % Staging::window];
    const bool has_frames = header.kind == Header::frames;
    if (header.read > opened_ ||
        (has_frames && (header.number - read_ >= Staging::window || place.size > 0))) {
        broken_ = true;
        return false;
    }
    peer_read_ = std::max(peer_read_, header.read);
    if (has_frames) place = {slot, size};
    return has_frames;
}

std::optional<ConstBytes> PacketStream::front() const noexcept {
    const Filled& next = arrived_[read_ % Staging::window];
    if (next.size == 0) return std::nullopt;
    return staging_.receive_slot(next.slot).first(next.size).subspan(sizeof(Header));
}

void PacketStream::pop_front() noexcept {
    carrier_.receive_again(std::exchange(arrived_[read_++ % Staging::window], {}).slot);
}

}  // namespace belay::detail
