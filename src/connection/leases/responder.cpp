#include "connection/leases/responder.hpp"

#include "base/failure.hpp"
#include "connection/context.hpp"
#include "connection/leases/access.hpp"

#include <iterator>

namespace belay::detail {

namespace {

// The GPU starts on this many reads before their turn to be sent.
constexpr std::size_t reads_staged_ahead = 4;

wire::Reply refusal_of(Errc code, std::uint64_t value = 0) noexcept {
    return {.status = static_cast<std::uint32_t>(code), .value = value};
}

// The peer's library checks all of this before it sends, so a failure here is no honest mistake.
std::size_t checked_size(const OwnedLease& lease, Verb verb, std::span<const Range> ranges) {
    wire::require(allows(lease.access(), verb), "the peer went beyond the access of its lease");
    std::size_t total = 0;
    for (const Range& range : ranges) {
        wire::require(range.size > 0 && fits(range.offset, range.size, lease.pages().size()) &&
                          fits(total, range.size, SIZE_MAX),
                      "the peer went beyond the bounds of its lease");
        total += range.size;
    }
    return total;
}

wire::Reply apply(const wire::Atomic& request, OwnedLease& lease) {
    const Range word{request.offset, sizeof(std::uint64_t)};
    checked_size(lease, request.verb, {&word, 1});
    if (!lease.takes_checked_atomics()) return refusal_of(Errc::unsupported);
    Scatter place({&word, 1}, &lease.pages());
    if (!lease.backs(place, word.size)) return refusal_of(Errc::revoked);
    const Range run = place.next(word.size);
    std::byte* address = lease.base() + run.offset;
    if (run.size != word.size || reinterpret_cast<std::uintptr_t>(address) % word.size != 0)
        return refusal_of(Errc::misaligned);
    ++lease.context().counters.atomics_by_peer;
    return {.value = apply_atomic(request.verb, address, request.operand, request.desired)};
}

}  // namespace

Placement Responder::on_write(ConstBytes head, std::size_t payload_size) {
    write_ = wire::parse<wire::Write>(head);
    wire::parse_ranges<wire::Write>(head, write_ranges_);
    write_lease_ = lender_.find_usable(write_.lease);
    if (!write_lease_) return {};
    wire::require(checked_size(*write_lease_, Verb::write, write_ranges_) == payload_size,
                  "the ranges of a write do not add up to its payload");
    write_size_ = payload_size;
    write_cursor_ = Scatter(write_ranges_, &write_lease_->pages());
    if (!write_lease_->backs(write_cursor_, SIZE_MAX)) write_lease_ = {};
    return write_lease_ ? Placement{write_lease_->base(), &write_cursor_, write_lease_->staged()}
                        : Placement{};
}

void Responder::on_write_placed() {
    const bool landed = may_place(false);
    Ref<OwnedLease> lease = std::exchange(write_lease_, {});
    const bool staged = landed && lease->staged() != nullptr;
    const bool last = (write_.flags & wire::Write::wants_reply) != 0;
    if (landed) context_.counters.bytes_written_by_peer += write_size_;
    if (staged && last) lease->flush_nic_writes();
    if ((write_.flags & wire::Write::notifies) != 0)
        lender_.notify(write_.lease, write_.notification, staged && last);
    if (!last) return;
    const wire::Reply reply = landed ? wire::Reply{} : refusal_of(Errc::revoked, lease ? 1 : 0);
    // A refusal waits too, or a part that is still queued could land on a later native write.
    if (!staged && (landed || !context_.is_staging())) return enqueue(reply);
    enqueue(Staged{context_.stager().flush(), reply, staged ? std::move(lease) : Ref<OwnedLease>()});
}

void Responder::on_read(ConstBytes head) {
    Read read{lender_.find_usable(wire::parse<wire::AboutLease>(head).lease), {}, {}};
    if (!read.lease) return enqueue(refusal_of(Errc::revoked));
    wire::parse_ranges<wire::AboutLease>(head, read.ranges);
    if (checked_size(*read.lease, Verb::read, read.ranges) == 0) return enqueue(wire::Reply{});
    read.cursor = Scatter(read.ranges, &read.lease->pages());
    if (StagedMemory* const memory = read.lease->staged();
        memory != nullptr && answers_.size() < reads_staged_ahead)
        read.download = std::make_unique<Download>(*memory, read.cursor);
    enqueue(std::move(read));
}

void Responder::on_atomic(const wire::Atomic& request) {
    wire::require(request.verb == Verb::fetch_add || request.verb == Verb::compare_exchange,
                  "there is no such atomic");
    const Ref<OwnedLease> lease = lender_.find_usable(request.lease);
    enqueue(lease ? apply(request, *lease) : refusal_of(Errc::revoked));
}

void Responder::on_hand_back(wire::LeaseId id) {
    const bool usable = static_cast<bool>(lender_.find_usable(id));
    const Ref<OwnedLease> lease = lender_.find(id);
    if (lease && lease->granted()) lease->on_hand_back();
    enqueue(usable ? wire::Reply{} : refusal_of(Errc::revoked));
}

void Responder::enqueue(Answer&& answer) {
    wire::require(answers_.size() < wire::max_requests, "the peer has too many requests unanswered");
    answers_.push_back(std::move(answer));
}

bool Responder::step() {
    if (!context_.outbox.ready()) return false;
    if (std::exchange(last_download_, nullptr)) return true;
    const Sent sent = std::visit([this](auto& answer) { return send(answer); }, answers_.front());
    if (sent == Sent::all) answers_.pop_front();
    return sent != Sent::nothing;
}

void Responder::clear() noexcept {
    answers_.clear();
    last_download_.reset();
    write_lease_ = {};
}

Responder::Sent Responder::send(const wire::Reply& reply) {
    context_.outbox.send_control(bytes_of(reply));
    return Sent::all;
}

Responder::Sent Responder::send(const Error& error, std::uint64_t value) {
    const wire::Reply reply = refusal_of(code_of(error), value);
    const std::string text = cause_of(error).substr(0, wire::max_text);
    std::vector<std::byte> frame(bytes_of(reply).begin(), bytes_of(reply).end());
    std::ranges::copy(std::as_bytes(std::span(text)), std::back_inserter(frame));
    context_.outbox.send_control(frame);
    return Sent::all;
}

Responder::Sent Responder::send(const Staged& write) {
    if (!context_.stager().reached(write.ticket)) return Sent::nothing;
    const Error* const error = write.lease ? write.lease->staged()->error() : nullptr;
    return error != nullptr ? send(*error, 1) : send(write.reply);
}

Responder::Sent Responder::send_staged(Read& read) {
    StagedMemory& memory = *read.lease->staged();
    if (!read.download && read.lease->usable())
        read.download = std::make_unique<Download>(memory, read.cursor);
    if (const Error* error = memory.error()) return send(*error);
    if (!read.lease->usable()) return send(refusal_of(Errc::revoked));
    const std::size_t size = read.download->ready();
    if (size == 0) return Sent::nothing;
    read.download->send(bytes_of(wire::ReadData{}), size);
    context_.counters.bytes_read_by_peer += size;
    if (!read.download->all_sent()) return Sent::part;
    if (read.download->borrowed()) last_download_ = std::move(read.download);
    return Sent::all;
}

Responder::Sent Responder::send(Read& read) {
    if (read.lease->staged() != nullptr) return send_staged(read);
    const std::size_t most = context_.outbox.limits().max_payload;
    if (!read.lease->usable() || !read.lease->backs(read.cursor, most))
        return send(refusal_of(Errc::revoked));
    std::array<Piece, max_pieces> pieces;
    const auto payload = read.cursor.take(read.lease->base(), most, pieces);
    context_.outbox.send(bytes_of(wire::ReadData{}), payload, read.lease.get());
    for (const Piece& piece : payload) context_.counters.bytes_read_by_peer += piece.size;
    return read.cursor.done() ? Sent::all : Sent::part;
}

Responder::Sent Responder::send(const wire::Open& request) {
    const Ref<OwnedLease> lease = lender_.find(wire::id_of(request.token));
    if (!lease || lease->token() != request.token || !lease->usable()) return send(refusal_of(Errc::revoked));
    return lease->granted() ? send(wire::Reply{}) : grant(*lease);
}

Responder::Sent Responder::grant(OwnedLease& lease) {
    if (!lease.ready()) return Sent::nothing;
    lease.grant();
    return Sent::all;
}

Responder::Sent Responder::send(const Allocated& region) {
    return region.lease->usable() ? grant(*region.lease)
                                  : send(refusal_of(context_.open() ? Errc::revoked : Errc::closed));
}

Responder::Sent Responder::send(wire::RequestRegion request) {
    if (context_.closed_here()) return send(refusal_of(Errc::closed));
    try {
        const LeaseOptions options{static_cast<Access>(request.access), Duration(request.lifetime_ns),
                                   static_cast<Path>(request.path)};
        Ref<OwnedLease> lease = lender_.allocate(request.size, options);
        if (grant(*lease) == Sent::all) return Sent::all;
        answers_.front() = Allocated{std::move(lease)};
        return Sent::nothing;
    } catch (const Exception& exception) {
        return send(exception.error());
    }
}

}  // namespace belay::detail
