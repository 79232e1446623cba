#include "connection/fake_link.hpp"

#include "connection/wire.hpp"
#include "transport/framing.hpp"

namespace belay::fuzz {

using namespace detail;

namespace {

constexpr int peers_byte = 0x11;
constexpr std::size_t most_posts_pending = 4;

struct FakeRemoteKey final : RemoteKey {
    FakeRemoteKey(std::size_t size, bool atomics) : RemoteKey(0, atomics), size(size) {}
    std::size_t size;
};

Piece piece_at(MemoryRange range) {
    return {static_cast<std::byte*>(opaque_pointer(range.start)), range.size};
}

}  // namespace

class FakeTransport::FakeKey final : public ExportedKey {
public:
    FakeKey(FakeTransport& transport, Piece memory)
        : transport_(transport), memory_(memory.data, memory.size) {
        has_atomics = true;
        is_message_ = std::exchange(transport.about_to_lend_message_, false);
        if (is_message_) transport.lent_message_ = memory_;
        if (transport.flavour_ == Flavour::device) atomic_domain = &transport;
    }
    ~FakeKey() override {
        check(!entry_, "a key is fenced before it is dropped");
        if (is_message_) transport_.lent_message_ = {};
    }

    std::optional<PackedKey> pack() override {
        if (transport_.refuses_keys) return std::nullopt;
        if (!entry_) entry_ = transport_.exposed_.insert(transport_.exposed_.end(), memory_);
        return PackedKey{};
    }
    bool fence(Peer peer) noexcept override {
        if (!entry_) return true;
        if (transport_.flavour_ == Flavour::device && peer == Peer::holds_key) return false;
        if (transport_.connected() && transport_.fences_that_fail > 0) {
            --transport_.fences_that_fail;
            return false;
        }
        transport_.exposed_.erase(*std::exchange(entry_, std::nullopt));
        return true;
    }

private:
    FakeTransport& transport_;
    View memory_;
    bool is_message_ = false;
    std::optional<std::list<View>::iterator> entry_;
};

// The limits of both are small, so that short transfers already go in pieces.
class FakeTransport::FakeRail final : public Rail {
public:
    FakeRail(FakeTransport& transport, const Link& link) : transport_(transport), link_(link) {
        traits_ = {.max_requests = most_posts_pending,
                   .max_request_bytes = 200,
                   .max_request_extents = 2,
                   .has_immediates = transport.flavour_ == Flavour::device};
    }

    void announce_progress() { rail_events_->on_rail_progress(); }

    std::unique_ptr<ExportedKey> export_key(Region& /*region*/, MemoryRange memory,
                                            Access /*access*/) override {
        return std::make_unique<FakeKey>(transport_, piece_at(memory));
    }
    std::unique_ptr<RemoteKey> import_key(const PackedKey& key, std::size_t size) override {
        return transport_.refuses_keys ? nullptr
                                       : std::make_unique<FakeRemoteKey>(size, key[0] == std::byte{0});
    }

    Posted post(const RailRequest& request, Cookie cookie) override {
        check(transport_.connected() && transport_.posts_.size() < most_posts_pending,
              "a request is posted only when the rail can take it");
        check(!request.immediate || (link_.has_room() && traits_.has_immediates), "an immediate has room");
        check(!request.extents.empty() && request.extents.size() <= traits_.max_request_extents,
              "a request is within the rail's limits");
        Use use{{}, request.verb == Verb::read ? Ledger::may_change : Ledger::may_be_sent, cookie};
        for (const Extent& extent : request.extents) {
            check(fits(extent.remote, extent.size, static_cast<const FakeRemoteKey*>(request.key)->size),
                  "a request stays within the key's memory");
            if (!is_atomic(request.verb)) use.pieces.push_back(piece_at({extent.local, extent.size}));
        }
        if (transport_.flavour_ != Flavour::direct) {
            transport_.posts_.push_back(std::move(use));
            return Posted::pending;
        }
        const Posted posted = std::exchange(transport_.next_post, Posted::done);
        if (posted == Posted::done || posted == Posted::interrupted) transport_.perform(use);
        return posted;
    }

    bool lends_message(const Region& /*region*/, std::size_t size) const noexcept override {
        return transport_.about_to_lend_message_ = transport_.flavour_ == Flavour::device && size > 300;
    }

    bool quiesce() noexcept override {
        check(!transport_.connected(), "a rail is quiesced after its link has stopped");
        transport_.posts_.clear();
        return true;
    }

private:
    FakeTransport& transport_;
    const Link& link_;
};

class FakeTransport::FakeLink final : public Link {
public:
    explicit FakeLink(FakeTransport& transport) : transport_(transport) {
        limits_ = {.max_payload = 96,
                   .max_copied_payload = transport.flavour_ == Flavour::checked ? 32U : 96U};
    }

    void update_room() { has_room_ = transport_.room_ > 0 && !borrowing(); }

    void start(LinkEvents& events) override { transport_.events_ = &events; }
    void stop() noexcept override {
        transport_.link_ = nullptr;
        transport_.borrowed_ = {};
    }

    void send(ConstBytes head, std::span<const Piece> payload) override {
        check(transport_.connected() && has_room_, "a frame is sent only when the link has room");
        check(head.size() <= max_head_size && payload.size() <= max_pieces &&
                  size_of(payload) <= limits_.max_payload,
              "a frame is within the link's limits");
        const View message = transport_.lent_message_;
        const bool is_of_message = !payload.empty() && !message.empty() &&
                                   payload.front().data >= message.data() &&
                                   payload.front().data <= &message.back();
        const bool answers_read = wire::parse<wire::Kind>(head) == wire::Kind::read_data && !is_of_message;
        Use use{{payload.begin(), payload.end()}, answers_read ? Ledger::peer_may_read : Ledger::may_be_sent};
        transport_.check_use(use);
        if (size_of(payload) > limits_.max_copied_payload) transport_.borrowed_ = std::move(use);
        --transport_.room_;
        update_room();
        transport_.on_sent(head);
    }
    bool borrowing() const noexcept override { return !transport_.borrowed_.pieces.empty(); }
    void stop_borrowing() override { transport_.check_use(std::exchange(transport_.borrowed_, {})); }

    FakeRail* rail() noexcept override { return transport_.flavour_ == Flavour::checked ? nullptr : &rail_; }

private:
    FakeTransport& transport_;
    FakeRail rail_{transport_, *this};
};

std::unique_ptr<Link> FakeTransport::make_link() {
    auto link = std::make_unique<FakeLink>(*this);
    link_ = link.get();
    return link;
}

void FakeTransport::deliver(View head, std::size_t payload_size, bool trickle) {
    finish_payload();
    if (!connected()) return;
    // Copies of the exact size, so that the sanitizer sees a read beyond either, or after the call.
    const Blob exact_head(head.begin(), head.end());
    if (trickle && payload_size > 0) {
        payload_left_ = payload_size;
        return events_->on_frame_head(exact_head, payload_size);
    }
    // An empty payload cannot trickle, so there the flag asks for a run instead.
    if (head.size() == usual_head_size && payload_size <= few_bytes && (trickle || payload_size % 2 == 1)) {
        Blob joined = exact_head;
        joined.resize(head.size() + payload_size, std::byte{peers_byte});
        const std::vector frames(payload_size % 4 == 3 ? 3 : 1, SmallFrame{joined.data(), payload_size});
        return events_->on_small_frames(frames);
    }
    const Blob payload(payload_size + 1, std::byte{peers_byte});
    events_->on_frame(exact_head, View(payload).subspan(1));
}

void FakeTransport::deliver_payload(std::size_t most, std::size_t most_pieces) {
    while (connected() && payload_left_ > 0 && most > 0) {
        std::vector<Piece> pieces(most_pieces);
        pieces.resize(events_->payload_destination(pieces));
        const std::size_t offered = pieces.empty() ? payload_left_ : size_of(pieces);
        check(offered > 0 && offered <= payload_left_, "a destination is for what is left of the payload");
        const std::size_t size = std::min(most, offered);
        std::size_t unplaced = size;
        for (Piece& piece : pieces) unplaced -= piece.size = std::min(piece.size, unplaced);
        perform({pieces, Ledger::may_change});
        payload_left_ -= size;
        most -= size;
        events_->on_payload(size);
    }
}

void FakeTransport::deliver_immediate(std::uint32_t value) {
    finish_payload();
    if (connected() && flavour_ == Flavour::device) events_->on_immediate(value);
}

void FakeTransport::set_room(std::size_t frames) {
    if (!connected()) return;
    link_->stop_borrowing();
    room_ = frames;
    link_->update_room();
    events_->on_room();
}

void FakeTransport::complete_post(std::size_t choice, std::uint64_t previous) {
    if (posts_.empty()) return;
    const auto post = posts_.begin() + static_cast<std::ptrdiff_t>(choice % posts_.size());
    perform(*post);
    *post->cookie = {Completion::succeeded, previous};
    posts_.erase(post);
    link_->rail()->announce_progress();
}

void FakeTransport::lose(bool revoked) {
    if (revoked && !posts_.empty()) posts_.front().cookie->status = Completion::revoked;
    if (connected()) events_->on_link_lost(Error(Errc::peer_lost, "the script says so"));
    check(!connected(), "a link that is lost gets stopped");
}

void FakeTransport::check_reachable_memory() const {
    check_use(borrowed_);
    for (const Use& post : posts_) check_use(post);
    for (const View memory : exposed_) ledger_.check_exposed(memory);
}

void FakeTransport::check_use(const Use& use) const {
    for (const Piece& piece : use.pieces) ledger_.check_use({piece.data, piece.size}, use.right);
}

void FakeTransport::perform(const Use& use) const {
    check_use(use);
    if (use.right != Ledger::may_change) return;
    for (const Piece& piece : use.pieces) std::memset(piece.data, peers_byte, piece.size);
}

}  // namespace belay::fuzz
