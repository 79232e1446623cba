#include "transport/carrier/packet_stream.hpp"

#include "transport/framing.hpp"

#include <bit>
#include <numeric>

namespace belay::detail {

namespace {

// Below this, a copy costs less than the system call that sharing a packet saves.
constexpr std::size_t least_bulk_payload = 32 * kibibyte;
constexpr std::size_t small_packet = 4 * kibibyte;

}  // namespace

PacketStream::PacketStream(Carrier& carrier, std::uint64_t cookie)
    : carrier_(carrier), staging_(carrier.staging()), cookie_(cookie), free_slots_(Staging::window) {
    std::iota(free_slots_.rbegin(), free_slots_.rend(), 0);
    sealed_.reserve(Staging::send_slots);
}

std::size_t PacketStream::max_payload() const noexcept {
    const std::size_t room = staging_.packet_size() - sizeof(Header) - sizeof(FramePrefix) - max_head_size;
    return carrier_.traits().over_socket ? std::bit_floor(room) : room;
}

void PacketStream::note_use(std::size_t size) noexcept {
    if (size > small_packet && carrier_.traits().over_socket) can_shrink_ = true;
}

void PacketStream::shrink() noexcept {
    can_shrink_ = false;
    for (const std::size_t slot : free_slots_) Staging::free_pages(staging_.send_slot(slot));
    carrier_.free_receive_pages();
}

// ---- Sending

void PacketStream::add(ConstBytes head, std::span<const Piece> payload) noexcept {
    const std::size_t payload_size = size_of(payload),
                      size = sizeof(FramePrefix) + head.size() + payload_size;
    const bool bulk = payload_size >= least_bulk_payload;
    if (size > staging_.packet_size() - open_.size || (bulk && open_.size > small_packet)) flush();
    if (open_.size == 0) {
        open_ = {free_slots_.back(), sizeof(Header)};
        free_slots_.pop_back();
        bytes_before_[opened_++ % Staging::window] = bytes_added_;
    }
    bytes_added_ += size;
    std::byte* frame = put_prefix(&staging_.send_slot(open_.slot)[open_.size], head.size(), payload_size);
    copy_bytes(frame, head.data(), head.size());
    open_.size += size - payload_size;
    if (bulk && payload.size() == 1 && send_without_copy({payload[0].data, payload[0].size})) return;
    copy_frame(frame + head.size(), {}, payload);
    open_.size += payload_size;
    if (bulk) flush();  // It is still in the cache, and the peer can start on it.
}

bool PacketStream::send_without_copy(ConstBytes payload) noexcept {
    write_header(open_.slot, Header::frames);
    if (!carrier_.send_at_once(staging_.send_slot(open_.slot).first(open_.size), payload)) return false;
    free_slots_.push_back(std::exchange(open_, {}).slot);
    return true;
}

void PacketStream::flush() noexcept {
    if (open_.size > 0) seal(std::exchange(open_, {}), Header::frames);
    if (!due_ &&
        (read_ - read_as_told_ >= Staging::window / 2 || bytes_read_untold_ >= most_unread_bytes / 2))
        due_ = Header::credit;
    if (due_ && std::exchange(bare_slot_free_, false)) {
        // A greeting fills the largest MTU of a device, as a switch may drop only such packets.
        const std::size_t size = due_ == Header::greeting ? small_packet : sizeof(Header);
        seal({bare_slot, std::min(size, staging_.packet_size())}, *std::exchange(due_, std::nullopt));
    }
    while (!sealed_.empty() && carrier_.send(sealed_.front().slot, sealed_.front().size))
        sealed_.erase(sealed_.begin());
}

void PacketStream::write_header(std::size_t slot, Header::Kind kind) noexcept {
    read_as_told_ = read_;
    bytes_read_untold_ = 0;
    const Header header{peer_cookie_, opened_ - 1, read_, kind, 0};
    std::memcpy(staging_.send_slot(slot).data(), &header, sizeof header);
}

void PacketStream::seal(Filled packet, Header::Kind kind) noexcept {
    write_header(packet.slot, kind);
    sealed_sizes_[packet.slot] = packet.size;
    sealed_.push_back(packet);
}

void PacketStream::on_sent(std::size_t slot) noexcept {
    note_use(sealed_sizes_[slot]);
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
    const Filled packet = std::exchange(arrived_[read_++ % Staging::window], {});
    bytes_read_untold_ += packet.size;
    note_use(packet.size);
    carrier_.receive_again(packet.slot);
}

}  // namespace belay::detail
