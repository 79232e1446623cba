#include "layers/kv/mover.hpp"

#include "base/failure.hpp"

#include <deque>

namespace belay::detail::kv {

namespace {

// A batch takes little time to describe, and several transfers take turns on a connection batch by batch.
constexpr std::size_t segments_per_batch = 1024;
constexpr std::size_t bytes_per_batch = 2 * mebibyte;
constexpr std::size_t batches_in_flight = 4;

std::vector<std::size_t> blocks_named(const Order& order, const std::vector<std::size_t>& granted) {
    if (!order.positions) {
        if (order.blocks > granted.size())
            raise(Errc::invalid_argument, "the transfer has {} blocks, but the grant only {}", order.blocks,
                  granted.size());
        return {granted.begin(), granted.begin() + static_cast<std::ptrdiff_t>(order.blocks)};
    }
    check_indices(*order.positions, granted.size(), order.writes, "position", "the grant");
    std::vector<std::size_t> blocks;
    blocks.reserve(order.blocks);
    for (const std::size_t position : *order.positions) blocks.push_back(granted[position]);
    return blocks;
}

void check_match(std::size_t tensor, const View& theirs, const View& ours) {
    if (theirs.matches(ours)) return;
    const bool looks_alike = theirs.describe() == ours.describe();
    raise(Errc::invalid_argument,
          "the layouts of tensor {} do not match: the transfer has {}, but the grant has {}{}", tensor,
          theirs.describe(), ours.describe(), looks_alike ? " with elements of another size" : "");
}

}  // namespace

std::vector<std::size_t> check_order(const Order& order, std::size_t regions, const Blocks& granted,
                                     Access access) {
    if (access == (order.writes ? Access::read : Access::write))
        raise(Errc::access_denied, "the grant is only for {}", order.writes ? "reading" : "writing");
    const std::vector<Layout>& layouts = granted.cache->layouts;
    const std::size_t count = order.views.size();
    if (order.all_tensors && count != layouts.size())
        raise(Errc::invalid_argument, "the transfer's pool has {} tensors, but the grant's has {}", count,
              layouts.size());
    if (!fits(order.first_tensor, count, layouts.size())) {
        raise(Errc::invalid_argument, "the transfer is of tensors {} to {}, but the grant's pool has {}",
              order.first_tensor, order.first_tensor + count, layouts.size());
    }
    if (!fits(order.first_lent, regions, count))
        raise(Errc::protocol_error, "the transfer lends too many regions");

    std::vector<std::size_t> blocks = blocks_named(order, granted.indices);
    std::size_t pieces = 0;
    for (std::size_t tensor = order.first_tensor; const View& theirs : order.views) {
        check_match(tensor, theirs, layouts[tensor].view(order.part, "remote_part"));
        pieces += Walk(layouts[tensor++], order.part, blocks, theirs).pieces();
        check_pieces(pieces, "pieces");
    }
    return blocks;
}

Task<std::size_t> move_blocks(const Order& order, const Blocks& granted, std::vector<std::size_t> blocks,
                              belay::rpc::Request& request) {
    std::deque<Operation<void>> in_flight;
    std::vector<Segment> batch;
    std::size_t total = 0;
    for (std::size_t lent = 0; lent < request.regions.size(); ++lent) {
        const std::size_t view = order.first_lent + lent, tensor = order.first_tensor + view;
        const Buffer& memory = granted.memory[tensor];
        const RemoteRegion& region = request.regions[lent];
        Walk walk(granted.cache->layouts[tensor], order.part, blocks, order.views[view]);
        total += walk.bytes();
        for (std::size_t packed = 0; !walk.done();) {
            batch.clear();
            const std::size_t enough = packed + bytes_per_batch;
            while (!walk.done() && packed < enough && batch.size() < segments_per_batch) {
                const Range run = walk.next(enough - packed);
                batch.push_back({run.offset, packed, run.size});
                packed += run.size;
            }
            in_flight.push_back(order.writes ? request.connection.read_segments(memory, region, batch)
                                             : request.connection.write_segments(memory, region, batch));
            if (in_flight.size() < batches_in_flight) continue;
            co_await in_flight.front();
            in_flight.pop_front();
        }
    }
    for (Operation<void>& operation : in_flight) co_await operation;
    co_return total;
}

}  // namespace belay::detail::kv
