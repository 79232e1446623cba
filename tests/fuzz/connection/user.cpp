#include "connection/user.hpp"

#include "connection/choices.hpp"

namespace belay::fuzz {

void User::perform(const Command& command) {
    const auto [act, a, b, c] = command;
    switch (act) {
        case Act::send: return send(command);
        case Act::receive: return receive(command);
        case Act::lend: return lend(command);
        case Act::offer: {
            const Range part{16, 200};
            const LeaseOptions options = lease_options_from(b);
            return keep(connection_.offer(lendable({&part, 1}, options.access).slice(part.offset, part.size),
                                          options));
        }
        case Act::end_lease: return end_lease(command);
        case Act::await_notice:
            if (Lent* lent = pick(leases_, a)) await_item(lent->lease.notification());
            return;
        case Act::open: return keep(connection_.open(Token{{std::byte{a}}}));
        case Act::request_region:
            return keep(connection_.request_region(size_from(a), lease_options_from(b)));
        case Act::write:
        case Act::read: return transfer(command);
        case Act::atomic: return atomic(command);
        case Act::give_up_region:
            if (b % 2 == 1) return keep(connection_.hand_back(region(a)));
            if (const RemoteRegion* chosen = pick(regions_, a))
                regions_.erase(regions_.begin() + (chosen - regions_.data()));
            return;
        case Act::flush: return keep(connection_.flush());
        case Act::abandon: return abandon(command);
        case Act::finish:
            if (a % 4 < 2) return keep(connection_.close());
            if (a % 4 == 2) return connection_.abort();
            connection_ = {};
            return;
        default: return;
    }
}

void User::take_results() {
    std::erase_if(pending_, [this](Pending& pending) {
        const auto take = [&]<class T>(Operation<T>& operation) {
            if (!operation.ready()) return false;
            Result<T> result = std::move(operation).take();
            most_bytes_untaken_ -= pending.largest_item;
            if constexpr (std::is_same_v<T, RemoteRegion>) {
                if (result) regions_.push_back(*result);
            }
            return true;
        };
        return std::visit(take, pending.operation);
    });
}

bool User::waiting() const {
    return std::ranges::any_of(pending_, [](const Pending& pending) {
        return std::visit([](const auto& operation) { return !operation.ready(); }, pending.operation);
    });
}

void User::await_item(AnyOperation operation, std::size_t largest) {
    most_bytes_untaken_ += largest;
    pending_.push_back({std::move(operation), largest});
}

Buffer User::lendable(std::span<const Range> pages, Access access) {
    Buffer memory = ledger_.adopt();
    const unsigned rights = (access != Access::write ? Ledger::peer_may_read : 0U) |
                            (access != Access::read ? Ledger::may_change : 0U);
    for (const Range& page : pages) ledger_.newest().allow(page, rights);
    return memory;
}

RemoteRegion User::region(std::uint8_t choice) {
    return regions_.empty() ? RemoteRegion() : *pick(regions_, choice);
}

void User::send(const Command& command) {
    const std::size_t size = std::min(size_from(command.a), Ledger::block_size - 8);
    const Tag tag{command.c};
    if (command.b >= 128)
        return send_as_rpc(size, command.b % 2 == 0 ? detail::rpc::Kind::call : detail::rpc::Kind::reply);
    if (command.b % 3 == 0) return keep(connection_.send(Blob(size, Ledger::private_byte), tag));
    const Buffer part = ledger_.adopt().slice(8, size);
    ledger_.newest().allow({8, size}, Ledger::may_be_sent);
    const std::array gather{part, part.slice(0, 0), part};
    keep(command.b % 3 == 1 ? connection_.send(part, tag) : connection_.send(gather, tag));
}

void User::send_as_rpc(std::size_t size, detail::rpc::Kind kind) {
    if (connection_) keep(detail::rpc::send_data(connection_, kind, 0, Blob(size, Ledger::private_byte)));
}

void User::receive(const Command& command) {
    switch (command.a % 6) {
        case 0: return await_item(connection_.receive(), largest_message_size);
        case 1: return await_item(connection_.receive({.value = command.b % 4U}), largest_message_size);
        case 2: return await_item(connection_.receive_region());
        case 3: return await_item(connection_.receive_buffer(), memory_limit);
        case 4: return await_item(connection_.notification());
        default:
            if (connection_) connection_.try_receive();
    }
}

void User::lend(const Command& command) {
    const std::vector<Range> pages = ranges_from(command.a, Ledger::block_size);
    const LeaseOptions options = lease_options_from(command.b);
    const Buffer memory = lendable(pages, options.access);
    Result<Lease> lease = connection_.lend_pages(memory, pages, options).take();
    if (!lease) return;
    ledger_.newest().lease_end = lease->ended();
    tokens_.push_back(lease->token());
    leases_.push_back({std::move(*lease), memory});
}

void User::end_lease(const Command& command) {
    Lent* lent = pick(leases_, command.a);
    if (lent == nullptr) return;
    if (command.b % 2 == 0) return keep(lent->lease.revoke());
    leases_.erase(leases_.begin() + (lent - leases_.data()));
}

void User::transfer(const Command& command) {
    const RemoteRegion remote = region(command.a);
    Buffer local = ledger_.adopt();
    // The far end of the region, where a size that the peer made up is likeliest to overflow.
    const std::size_t span = std::min(remote.size(), Ledger::block_size);
    std::vector<Segment> segments;
    for (const Range& range : ranges_from(command.b, span)) {
        segments.push_back({range.offset, remote.size() - span + range.offset, range.size});
        ledger_.newest().allow(range, command.act == Act::read ? Ledger::may_change : Ledger::may_be_sent);
    }
    if (command.act == Act::read) return keep(connection_.read_segments(std::move(local), remote, segments));
    WriteOptions options;
    if (command.c % 2 == 1) options.notify = command.c;
    keep(connection_.write_segments(std::move(local), remote, segments, options));
}

void User::atomic(const Command& command) {
    RemoteRegion word = region(command.a);
    if (word && command.b <= word.size()) word = word.slice(command.b, word.size() - command.b);
    keep(command.c % 2 == 0 ? connection_.fetch_add(word, 1) : connection_.compare_exchange(word, 0, 1));
}

void User::abandon(const Command& command) {
    Pending* pending = pick(pending_, command.a);
    if (pending == nullptr) return;
    const unsigned how = command.b % 3U;
    if (how == 0) return std::visit([](auto& operation) { operation.cancel(); }, pending->operation);
    if (how == 1) std::visit([](auto& operation) { std::move(operation).detach(); }, pending->operation);
    pending_.erase(pending_.begin() + (pending - pending_.data()));
}

}  // namespace belay::fuzz
