#include "kv/server.hpp"

#include <algorithm>
#include <numeric>

namespace belay::test {

namespace {

constexpr std::size_t layer_count = 3, block_count = 256, piece_size = 4 * kib, most_blocks = 6;
constexpr std::size_t requests_at_once = 4;
constexpr int paces_per_timeout = 1000;

// No canary is among these values.
std::byte value_of(std::uint64_t contents, std::size_t piece) {
    return static_cast<std::byte>(1 + ((contents + piece) % 127));
}

bool is_all(std::span<const std::byte> bytes, std::byte value) {
    return bytes.front() == value && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0;
}

}  // namespace

void Board::publish(std::size_t server, const std::string& address) {
    const std::size_t life = ++lives_;
    address.copy(addresses_.at(life).data(), addresses_[life].size() - 1);
    latest_[server] = life;
}

std::string Board::address_of(std::size_t server) const { return addresses_[latest_[server]].data(); }

ModelServer::ModelServer(Worker& worker, kv::Engine& engine, const std::string& listen_at, Board& board,
                         std::size_t index, std::uint64_t seed, Duration pace)
    : worker_(worker),
      engine_(engine),
      board_(board),
      index_(index),
      random_(seed),
      pace_(pace),
      canary_(static_cast<std::byte>(0x80 + index)),
      free_(block_count) {
    std::vector<kv::Tensor> tensors;
    for (std::size_t layer = 0; layer < layer_count; ++layer) {
        constexpr std::size_t size = 2 * block_count * piece_size;
        // A peer on shm reaches the two kinds of memory in different ways.
        const Buffer memory = layer == 0 ? adopted(size) : worker.allocate(size);
        std::ranges::fill(layers_.emplace_back(memory.mutable_bytes()), canary_);
        tensors.push_back({memory, "uint8", 1, {2, block_count, piece_size}});
    }
    pool_ = engine.register_tensors(std::move(tensors), 1);
    std::iota(free_.begin(), free_.end(), 0);
    std::ranges::shuffle(free_, random_);

    front_.add("ask", [this](rpc::Request&& request) { return answer(request.body.load<Ask>()); });
    Listener listener = worker.listen(listen_at);
    board.publish(index, listener.address());
    front_.serve(std::move(listener));
}

Task<> ModelServer::run() {
    TaskGroup lanes(worker_);
    for (std::size_t lane = 0; lane < requests_at_once; ++lane) lanes.spawn(make_requests());
    co_await lanes.join();
    co_await grants_.join();
    // Whatever is still on its way has time to land.
    co_await worker_.sleep(100 * pace_);
    EXPECT_EQ(take(block_count).size(), block_count);
    EXPECT_EQ(engine_.stats().grants + engine_.stats().transfers, 0U);
}

Task<> ModelServer::make_requests() {
    while (!board_.closing) {
        const std::uint64_t fate = random_() % 10;
        const Ask ask{random_() >> 1, 1 + (random_() % most_blocks), random_() % 2, fate == 0 ? 1U : 0U};
        co_await request(ask, fate == 1);
    }
}

Task<> ModelServer::request(Ask ask, bool cancels) {
    const Duration timeout = paces_per_timeout * pace_;
    const std::string address =
        board_.address_of((index_ + 1 + (random_() % (Board::servers - 1))) % Board::servers);
    rpc::Channel& peer = peers_[address];
    if (!peer) peer = rpc::Channel(worker_, address, {.max_attempts = 1});
    const Result<Message> ticket =
        co_await peer.call("ask", std::as_bytes(std::span(&ask, 1)), {.timeout = timeout}).result();
    const Blocks blocks = ticket ? take(ask.blocks) : Blocks();
    if (blocks.empty()) co_return co_await worker_.sleep(10 * pace_);

    if (ask.writes != 0) fill(blocks, ask.contents);
    const kv::TransferOptions options{.timeout = timeout};
    const kv::Transfer transfer = ask.writes != 0 ? pool_.write(ticket->text(), blocks, options)
                                                  : pool_.read(ticket->text(), blocks, options);
    if (cancels) {
        co_await pause();
        transfer.cancel();
    }
    const kv::Outcome outcome = co_await transfer.finished(worker_);
    check(blocks, ask.contents, ask.writes != 0 || outcome == kv::Outcome::completed);
    reuse(blocks);
    if (outcome != kv::Outcome::completed) engine_.decline(ticket->text());
    EXPECT_NE(outcome, kv::Outcome::failed) << transfer.error().message();
    ++board_.transfers[static_cast<std::size_t>(outcome)];
    board_.aborted += cancels || ask.owner_aborts != 0 ? 1 : 0;
    ++board_.finished;
}

Task<rpc::Reply> ModelServer::answer(Ask ask) {
    const Blocks blocks = board_.closing ? Blocks() : take(ask.blocks);
    if (blocks.empty()) co_return Error(Errc::queue_full);
    if (ask.writes == 0) fill(blocks, ask.contents);
    const kv::GrantOptions terms{ask.writes != 0 ? Access::write : Access::read,
                                 paces_per_timeout * pace_ / 2};
    const kv::Grant grant = pool_.grant(blocks, terms);
    grants_.spawn(see_to_the_end(grant, blocks, ask));
    co_return grant.ticket();
}

Task<> ModelServer::see_to_the_end(kv::Grant grant, Blocks blocks, Ask ask) {
    if (ask.owner_aborts != 0) {
        co_await pause();
        grant.revoke();
    }
    const kv::Outcome outcome = co_await grant.finished(worker_);
    check(blocks, ask.contents, ask.writes == 0 || outcome == kv::Outcome::completed);
    reuse(blocks);
}

// A block has waited behind all the others since its reuse, so a late write has had time to show.
ModelServer::Blocks ModelServer::take(std::size_t count) {
    if (free_.size() < count) return {};
    const auto end = free_.begin() + static_cast<std::ptrdiff_t>(count);
    Blocks blocks(free_.begin(), end);
    free_.erase(free_.begin(), end);
    for_each_piece(blocks, [this](std::span<std::byte> bytes, std::size_t) {
        if (!is_all(bytes, canary_)) ++board_.touched_blocks;
    });
    return blocks;
}

void ModelServer::reuse(const Blocks& blocks) {
    for_each_piece(blocks, [this](std::span<std::byte> bytes, std::size_t) {
        std::memset(bytes.data(), std::to_integer<int>(canary_), bytes.size());
    });
    free_.insert(free_.end(), blocks.begin(), blocks.end());
}

void ModelServer::fill(const Blocks& blocks, std::uint64_t contents) {
    for_each_piece(blocks, [contents](std::span<std::byte> bytes, std::size_t piece) {
        std::memset(bytes.data(), std::to_integer<int>(value_of(contents, piece)), bytes.size());
    });
}

// What a transfer that was cut short has left must not be the peer's canary: that would be a late read.
void ModelServer::check(const Blocks& blocks, std::uint64_t contents, bool completed) {
    for_each_piece(blocks, [&](std::span<std::byte> bytes, std::size_t piece) {
        const std::byte right = value_of(contents, piece);
        if (is_all(bytes, right) || (!completed && is_all(bytes, canary_))) return;
        if (completed) ++board_.wrong_blocks;
        if (std::ranges::any_of(bytes, [&](std::byte byte) { return byte != right && byte != canary_; }))
            ++board_.touched_blocks;
    });
}

void ModelServer::for_each_piece(const Blocks& blocks,
                                 const std::function<void(std::span<std::byte>, std::size_t)>& visit) {
    std::size_t piece = 0;
    for (const std::span<std::byte> layer : layers_) {
        for (const std::size_t block : blocks) {
            for (const std::size_t half : {std::size_t{0}, block_count})
                visit(layer.subspan((half + block) * piece_size, piece_size), piece++);
        }
    }
}

}  // namespace belay::test
