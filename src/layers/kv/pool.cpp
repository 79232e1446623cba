// Checks what the user asks of a pool, on the user's thread, and hands it to the worker's.
#include <belay/cuda.hpp>
#include <belay/kv/engine.hpp>

#include "base/failure.hpp"
#include "layers/kv/shared.hpp"

namespace belay {

namespace detail::kv {

namespace {

void check_blocks(const std::shared_ptr<const Cache>& cache, std::span<const std::size_t> blocks,
                  bool are_targets) {
    if (!cache) empty_handle("Pool").raise();
    check_pieces(blocks.size(), "blocks");
    check_indices(blocks, cache->layouts.front().blocks(), are_targets, "block", "the pool");
}

// This may fail, so it comes before the job is entered.
std::vector<Buffer> memory_for(const Cache& cache, TensorRange tensors, bool writes, CUstream_st* stream) {
    const auto memory = std::span(cache.memory).subspan(tensors.start, tensors.stop - tensors.start);
    for (const Buffer& each : memory) {
        if (writes && !belay::cuda::device_of(each)) each.slice(0, 0).mutable_bytes();
    }
    return belay::cuda::all_after_stream(memory, stream);
}

void hold_all(std::vector<Buffer>& memory, const std::shared_ptr<void>& hold) {
    for (Buffer& each : memory) each = each.with_owner(hold);
}

TensorRange checked_range(const std::optional<TensorRange>& given, std::size_t count) {
    const TensorRange range = given.value_or(TensorRange{0, count});
    if (range.start >= range.stop || range.stop > count)
        raise(Errc::invalid_argument, "tensors {} to {} are not among the pool's {}", range.start, range.stop,
              count);
    return range;
}

void check_positions(const std::vector<std::size_t>& positions, std::size_t blocks, bool are_targets) {
    if (positions.size() != blocks)
        raise(Errc::invalid_argument, "there are {} positions for {} blocks", positions.size(), blocks);
    const std::size_t highest = positions.empty() ? 0 : std::ranges::max(positions);
    check_indices(positions, std::min(highest, max_pieces_of_job - 1) + 1, are_targets, "position",
                  "the largest grant");
}

belay::kv::Transfer start_transfer(const std::shared_ptr<Shared>& engine,
                                   const std::shared_ptr<const Cache>& cache, Record::Kind kind,
                                   std::string_view text, std::vector<std::size_t> blocks,
                                   TransferOptions options) {
    const bool writes = kind == Record::Kind::write;
    check_blocks(cache, blocks, !writes);
    Ledger& ledger = engine->checked_ledger();
    Ticket ticket = parse_ticket(text);
    const TensorRange tensors = checked_range(options.tensors, cache->layouts.size());
    if (options.positions) check_positions(*options.positions, blocks.size(), writes);

    Order order{.id = ticket.id,
                .writes = writes,
                .all_tensors = !options.tensors,
                .blocks = blocks.size(),
                .positions = std::move(options.positions),
                .part = options.remote_part,
                .first_tensor = tensors.start};
    order.views.reserve(tensors.stop - tensors.start);
    std::size_t pieces = 0, bytes = 0;
    for (std::size_t tensor = tensors.start; tensor < tensors.stop; ++tensor) {
        const Layout& layout = cache->layouts[tensor];
        const Walk walk(layout, options.local_part, blocks,
                        order.views.emplace_back(layout.view(options.local_part, "local_part")));
        check_pieces(pieces += walk.pieces(), "pieces");
        bytes += walk.bytes();
    }

    std::vector<Buffer> memory = memory_for(*cache, tensors, !writes, options.stream);
    const auto record =
        std::make_shared<Record>(Record{kind, std::string(text), ticket.id, bytes, options.last});
    std::vector<Ledger::Entry> follows =
        options.last ? ledger.unsettled_parts(record->ticket) : decltype(follows)();
    std::shared_ptr<void> hold = ledger.open(record);
    hold_all(memory, hold);
    NewTransfer transfer{record,
                         std::move(hold),
                         {cache, std::move(blocks), std::move(memory)},
                         options.local_part,
                         std::move(ticket.address),
                         std::move(order),
                         options.timeout,
                         std::move(follows)};
    engine->post(
        [transfer = std::move(transfer)](Core& core) mutable { core.claimant.start(std::move(transfer)); });
    return Internals::make<belay::kv::Transfer>(engine, record);
}

}  // namespace

}  // namespace detail::kv

namespace kv {

using detail::kv::Record;
using detail::kv::start_transfer;

std::size_t Pool::blocks() const noexcept { return cache_ ? cache_->layouts.front().blocks() : 0; }

Grant Pool::grant(std::vector<std::size_t> blocks, const GrantOptions& options) const {
    const bool writable = options.access != Access::read;
    detail::kv::check_blocks(cache_, blocks, writable);
    detail::kv::Ledger& ledger = engine_->checked_ledger();
    if (options.access != Access::read && options.access != Access::write &&
        options.access != Access::read_write)
        detail::raise(Errc::invalid_argument, "a grant's access is read, write or read_write");
    if (options.claims == 0) detail::raise(Errc::invalid_argument, "a grant needs at least one claim");
    const std::string id = options.id.empty() ? new_id() : options.id;
    const auto record = std::make_shared<Record>(
        Record{Record::Kind::grant, ticket(engine_->address, id), detail::kv::parse_id(id)});

    std::vector<Buffer> memory =
        detail::kv::memory_for(*cache_, {0, cache_->memory.size()}, writable, options.stream);
    detail::kv::hold_all(memory, ledger.open(record));
    detail::kv::NewGrant terms{record,
                               {cache_, std::move(blocks), std::move(memory)},
                               options.access,
                               options.lifetime,
                               options.claims};
    engine_->post(
        [terms = std::move(terms)](detail::kv::Core& core) mutable { core.granter.add(std::move(terms)); });
    return detail::Internals::make<Grant>(engine_, record);
}

Transfer Pool::read(std::string_view ticket, std::vector<std::size_t> blocks, TransferOptions options) const {
    return start_transfer(engine_, cache_, Record::Kind::read, ticket, std::move(blocks), std::move(options));
}

Transfer Pool::write(std::string_view ticket, std::vector<std::size_t> blocks,
                     TransferOptions options) const {
    return start_transfer(engine_, cache_, Record::Kind::write, ticket, std::move(blocks),
                          std::move(options));
}

}  // namespace kv

}  // namespace belay
