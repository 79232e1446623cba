#include "connection/peer.hpp"

#include "connection/choices.hpp"

namespace belay::fuzz {

using namespace detail;
using wire::Kind;

namespace {

// Only a payload that trickles can claim to be longer.
constexpr std::size_t longest_whole_payload = 32 * kibibyte;

/// Returns their total size.
std::size_t append_ranges(Blob& head, std::span<const Range> ranges) {
    std::size_t total = 0;
    for (const Range& range : ranges) {
        if (range.size > 0) append(head, bytes_of(range));
        total += range.size;
    }
    return total;
}

}  // namespace

Peer::Peer(FakeTransport& transport, std::size_t initial_credit) : transport_(transport) {
    granted_.fill(initial_credit);
    transport.on_sent = [this](View head) { hear(head); };
}

void Peer::hear(View head) {
    switch (const auto kind = wire::parse<Kind>(head)) {
        case Kind::grant: return leases_.push_back(wire::parse<wire::Grant>(head));
        case Kind::need: {
            const auto need = wire::parse<wire::Credit>(head);
            needed_.at(static_cast<std::size_t>(need.lane)) = need.amount;
            return;
        }
        case Kind::write:
            if ((wire::parse<wire::Write>(head).flags & wire::Write::wants_reply) == 0) return;
            [[fallthrough]];
        case Kind::atomic:
        case Kind::hand_back: return questions_.push_back({kind});
        case Kind::open:
            return questions_.push_back({kind, wire::id_of(wire::parse<wire::Open>(head).token)});
        case Kind::request_region:
            return questions_.push_back({kind, 0, wire::parse<wire::RequestRegion>(head).size});
        case Kind::read: {
            std::size_t size = 0;
            for (Input ranges(head.subspan(sizeof(wire::AboutLease))); !ranges.empty();) {
                size += ranges.take<Range>().size;
            }
            return questions_.push_back({kind, 0, size});
        }
        default: return;
    }
}

void Peer::perform(const Command& command) {
    const auto [act, a, b, c] = command;
    switch (act) {
        case Act::peer_message: return start_message(command);
        case Act::peer_part: return continue_message(size_from(a));
        case Act::peer_credit: return talk_of_credit(command);
        case Act::peer_write: return write(command);
        case Act::peer_read: {
            Blob head = blob_of(wire::AboutLease{Kind::read, 0, lease(a).lease});
            append_ranges(head, ranges_from(b, lease(a).size));
            return say(head);
        }
        case Act::peer_atomic:
            return say(blob_of(wire::Atomic{.verb = c % 2 == 0 ? Verb::fetch_add : Verb::compare_exchange,
                                            .lease = lease(a).lease,
                                            .offset = size_from(b),
                                            .operand = c,
                                            .desired = b}));
        case Act::peer_open:
            return say(blob_of(wire::Open{.token = tokens.empty() ? Token{} : *pick(tokens, a)}));
        case Act::peer_request_region: {
            const LeaseOptions options = lease_options_from(b);
            return say(blob_of(wire::RequestRegion{.access = static_cast<std::uint16_t>(options.access),
                                                   .path = static_cast<std::uint16_t>(options.path),
                                                   .size = size_from(a),
                                                   .lifetime_ns = options.lifetime.count()}));
        }
        case Act::peer_end_lease: return end_lease(command);
        case Act::peer_immediate:
            if (b % 2 == 1) say(blob_of(wire::AboutLease{Kind::notify_target, 0, lease(a).lease}));
            count_sent(wire::Lane::notifications, wire::item_cost);
            return transport_.deliver_immediate(c);
        case Act::peer_answer: return answer(command);
        case Act::peer_offer:
            count_sent(wire::Lane::offers, wire::item_cost);
            return grant({.flags = wire::Grant::offered, .lease = a, .size = size_from(c)}, b);
        case Act::peer_recall: return say(blob_of(wire::AboutLease{Kind::recall, b, a}));
        case Act::peer_close: return say(blob_of(wire::Close{a % 2 == 0 ? Kind::close : Kind::close_ack, b}));
        case Act::garble: garble_ = command; return;
        case Act::trickle: trickle_ = true; return;
        default: return;
    }
}

void Peer::say(Blob head, std::size_t payload_size) {
    if (const std::optional<Command> garble = std::exchange(garble_, std::nullopt)) {
        const std::size_t offset = garble->a % head.size();
        switch (garble->c % 6) {
            case 0: head[offset] = std::byte{garble->b}; break;
            case 1:
                std::fill_n(&head[offset], std::min<std::size_t>(8, head.size() - offset),
                            std::byte{garble->b});
                break;
            case 2: head.resize(offset); break;
            case 3:
                head.resize(std::min(head.size() + size_from(garble->b) % max_head_size, max_head_size),
                            std::byte{garble->a});
                break;
            case 4: payload_size += garble->b; break;
            default: payload_size = size_from(garble->b);
        }
    }
    const bool trickle = std::exchange(trickle_, false);
    transport_.deliver(
        head, std::min<std::size_t>(payload_size, trickle ? UINT32_MAX : longest_whole_payload), trickle);
}

wire::Grant Peer::lease(std::uint8_t choice) {
    return leases_.empty() ? wire::Grant{} : *pick(leases_, choice);
}

void Peer::start_message(const Command& command) {
    if (message_left_ > 0 && command.c < 128) continue_message(SIZE_MAX);
    const std::size_t size = size_from(command.a);
    const std::size_t first = command.b == 0 ? size : std::min(size, size_from(command.b));
    message_left_ = size - first;
    const wire::Lane lane = wire::message_lanes.at(command.c / 8U % wire::message_lanes.size());
    count_sent(lane, wire::message_cost(size));
    if (command.c >= 224) {
        say(blob_of(wire::Message{.lane = lane, .flags = wire::Message::lent, .size = size}));
        message_left_ = size;  // The session may ask for it in frames after all.
        constexpr std::uint8_t read_only = 8 | 16;
        return grant({.flags = wire::Grant::of_message, .lease = command.c, .size = size},
                     command.b | read_only);
    }
    if (first == size && command.c % 8U < 4)
        return say(blob_of(wire::WholeMessage{.lane = lane, .tag = command.c % 4U}), size);
    say(blob_of(wire::Message{.lane = lane, .tag = command.c % 4U, .size = size}), first);
}

void Peer::continue_message(std::size_t most) {
    const std::size_t size = std::min(most, message_left_);
    message_left_ -= size;
    say(blob_of(wire::MessagePart{}), size);
}

void Peer::talk_of_credit(const Command& command) {
    const std::size_t lane = command.b % wire::lane_count;
    const std::size_t amount = size_from(command.c);
    wire::Credit frame{
        std::array{Kind::credit, Kind::need, Kind::no_credit, Kind::reclaim, Kind::waive, Kind::full}.at(
            command.a % 6U),
        static_cast<wire::Lane>(lane), command.b >= 128, amount};
    if (frame.kind == Kind::credit)
        frame.amount = granted_[lane] = std::max(granted_[lane], needed_[lane]) + amount;
    if (frame.kind == Kind::need) frame.amount += sent_[lane];
    if (frame.kind == Kind::full) frame.amount += needed_[lane];
    if (frame.kind == Kind::waive) sent_[lane] += amount;
    say(blob_of(frame));
}

void Peer::write(const Command& command) {
    const wire::Grant target = lease(command.a);
    if ((command.c & wire::Write::notifies) != 0) count_sent(wire::Lane::notifications, wire::item_cost);
    Blob head = blob_of(wire::Write{.flags = command.c, .lease = target.lease});
    const std::size_t size = append_ranges(head, ranges_from(command.b, target.size));
    say(head, size);
}

void Peer::end_lease(const Command& command) {
    const unsigned how = command.b % 3U;
    say(blob_of(wire::AboutLease{how == 2 ? Kind::hand_back : Kind::release, how, lease(command.a).lease}));
}

void Peer::answer(const Command& command) {
    if (questions_.empty() && command.a < 255) return;
    const Question question = questions_.empty() ? Question{} : questions_.front();
    if (!questions_.empty()) questions_.pop_front();
    if (command.a >= 128) return say(blob_of(wire::Reply{.status = command.a % 32U, .value = command.b}));
    const Kind mistaken = command.a % 2 == 0 ? Kind::open : Kind::read;
    switch (command.a < 64 ? question.kind : mistaken) {
        case Kind::open: return grant({.lease = question.lease, .size = size_from(command.c)}, command.b);
        case Kind::request_region: return grant({.lease = command.c, .size = question.size}, command.b);
        case Kind::read: {
            const std::size_t size =
                command.c == 0 ? question.size : std::min(question.size, size_from(command.c));
            if (size < question.size) questions_.push_front({question.kind, 0, question.size - size});
            return say(blob_of(wire::ReadData{}), size);
        }
        default: return say(blob_of(wire::Reply{.value = command.b}));
    }
}

// In `shape`, 2 is a key, 4 scatters, 8 and 16 withhold access, 32 misaligns, 64 is a key without atomics,
// and 128 sends more pages than there is room for.
void Peer::grant(wire::Grant grant, std::uint8_t shape) {
    grant.flags |= shape & (wire::Grant::has_key | wire::Grant::scattered);
    grant.access = 3 - (shape >> 3U) % 4U;
    grant.misalignment = (shape & 32U) / 8;
    grant.key[0] = static_cast<std::byte>(shape & 64U);
    grant.exposed_size = grant.size;
    if ((grant.flags & wire::Grant::scattered) != 0) {
        grant.exposed_size += 8;
        const std::size_t half = grant.size / 2;
        Blob pages = blob_of(wire::Pages{});
        append_ranges(pages, std::array<Range, 2>{{{half + 8, grant.size - half}, {0, half}}});
        say(pages);
        pages = blob_of(wire::Pages{});
        pages.resize(pages.size() + (wire::max_ranges * sizeof(Range)));
        for (int count = 0; shape >= 128 && count < 3; ++count) say(pages);
    }
    say(blob_of(grant));
}

}  // namespace belay::fuzz
