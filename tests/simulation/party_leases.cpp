#include "simulation/party.hpp"

#include <algorithm>

namespace belay::test {

Plot* Party::new_plot() {
    const Plot plot(1 + pick(std::size_t{16} << pick(8)));
    const auto [entry, fresh] = plots_.emplace(plot.size(), plot);
    return fresh ? &entry->second : nullptr;
}

LeaseOptions Party::options_for(Plot& plot) {
    LeaseOptions options{.access = Access::all, .path = pick(4) == 0 ? Path::checked : Path::automatic};
    if (pick(12) == 0) options.access = Access::read;
    if (pick(8) == 0) options.lifetime = std::chrono::microseconds(pick(1000));
    plot.writable = options.access == Access::all;
    plot.may_have_ended = options.lifetime != Duration::max();
    return options;
}

// ---- Getting leases to the peer

void Party::lend() {
    Plot* plot = new_plot();
    if (plot == nullptr) return;
    const bool scattered = pick(2) == 0;
    if (scattered) plot->scatter();
    plot->block = &new_block((scattered ? 2 : 1) * plot->size());
    Operation<Lease> lending =
        scattered ? connection_.lend_pages(plot->block->handle(), plot->pages, options_for(*plot))
                  : connection_.lend(plot->block->handle(), options_for(*plot));
    toss("lend", std::move(lending), plot, [this, plot](Fate, Lease* lease, const Error*) {
        if (lease != nullptr) leases_.push_back(std::make_shared<Lent>(Lent{plot, std::move(*lease)}));
    });
}

void Party::open() {
    if (peer_->leases_.empty()) return;
    const Lent& lent = **recent(peer_->leases_);
    toss("open", connection_.open(lent.lease.token()), lent.plot,
         [this, plot = lent.plot](Fate, RemoteRegion* region, const Error*) {
             if (region == nullptr) return;
             insist(region->size() == plot->size(), "a token opened another lease");
             regions_.push_back({plot, std::move(*region)});
         });
}

void Party::offer() {
    Plot* plot = new_plot();
    if (plot == nullptr) return;
    plot->block = &new_block(plot->size());
    offers_.on_sent(plot->offer = ++offer_count_);
    const LeaseOptions options = options_for(*plot);
    toss("offer", connection_.offer(plot->block->handle(), options), plot,
         [this, plot](Fate fate, void*, const Error*) {
             offers_.on_fate(plot->offer,
                             fate == Fate::detached && plot->may_have_ended ? Fate::unknown : fate);
         });
}

void Party::receive_region() {
    wait_for<RemoteRegion>(
        "receive_region", awaits_.region, [this] { return connection_.receive_region(); },
        [this](RemoteRegion& region) { on_region(region); });
}

void Party::on_region(RemoteRegion& region) {
    Plot& plot = peer_->plots_.at(region.size());
    peer_->offers_.on_arrival(plot.offer);
    regions_.push_back({&plot, std::move(region)});
}

void Party::request_region() {
    Plot* plot = peer_->new_plot();
    if (plot == nullptr) return;
    const LeaseOptions options = options_for(*plot);
    toss("request_region", connection_.request_region(plot->size(), options), plot,
         [this, plot](Fate, RemoteRegion* region, const Error*) {
             if (region != nullptr) regions_.push_back({plot, std::move(*region)});
         });
}

// ---- What their owner hears and sees

void Party::notification() {
    const auto take = [this](std::uint32_t value) { on_notification(value); };
    if (leases_.empty() || pick(2) == 0) {
        return wait_for<std::uint32_t>(
            "notification", awaits_.notification, [this] { return connection_.notification(); }, take);
    }
    const std::shared_ptr<Lent> lent = *recent(leases_);
    wait_for<std::uint32_t>(
        "notification", lent->awaits_notification, [&] { return lent->lease.notification(); },
        [take, lent](std::uint32_t value) { take(value); }, lent->plot);
}

void Party::on_notification(std::uint32_t value) {
    const Notice notice = peer_->notices_.at(value);
    notice.plot->notifications.on_arrival(value);
    notice.plot->cells[notice.cell].on_landed(notice.write, commons_.tick());
    if (notice.plot->block != nullptr)
        notice.plot->on_seen(notice.plot->block->contents(), commons_.tick(), false);
}

void Party::peek() {
    if (leases_.empty()) return;
    Plot& plot = *(*recent(leases_))->plot;
    plot.on_seen(plot.block->contents(), commons_.tick(), false);
}

// ---- Their ends

void Party::hand_back() {
    if (regions_.empty()) return;
    const auto [plot, region] = *recent(regions_);
    plot->may_have_ended = true;
    ++plot->hand_backs;
    toss("hand_back", connection_.hand_back(region), plot, [plot = plot](Fate fate, void*, const Error*) {
        if (fate == Fate::nothing) --plot->hand_backs;
        // What was lent with a Lease comes back only for as long as that exists.
        if (fate == Fate::succeeded && (plot->offer != 0 || plot->block == nullptr)) plot->handed_back = true;
    });
}

void Party::receive_buffer() {
    wait_for<Buffer>(
        "receive_buffer", awaits_.buffer, [this] { return connection_.receive_buffer(); },
        [this](const Buffer& buffer) { on_buffer(buffer); });
}

void Party::on_buffer(const Buffer& buffer) {
    const auto has_it = [&](const auto& entry) {
        return entry.second.block != nullptr && entry.second.block->is(buffer);
    };
    auto entry = std::ranges::find_if(plots_, has_it);
    if (entry == plots_.end()) entry = plots_.find(buffer.size());
    insist(entry != plots_.end(), "memory came back that was never lent");
    Plot& plot = entry->second;
    insist(!std::exchange(plot.came_back, true), "memory came back twice");
    if (plot.block == nullptr) plot.on_seen(buffer.bytes(), commons_.tick(), true);
}

void Party::end_lease() {
    if (leases_.empty()) return;
    const auto entry = recent(leases_);
    const std::shared_ptr<Lent>& lent = *entry;
    Block& block = *lent->plot->block;
    const auto reuse_if_fenced = [&block](Fate fate, const void*, const Error*) {
        if (fate != Fate::succeeded) return;
        insist(!block.busy(), "a lease that is fenced keeps its memory busy");
        block.reuse();
    };
    const std::uint64_t way = pick(4);
    if (way == 0) return toss("ended", lent->lease.ended(), nullptr, reuse_if_fenced);
    lent->plot->may_have_ended = true;
    if (way != 1) toss("revoke", lent->lease.revoke(), nullptr, reuse_if_fenced);
    if (way != 2) {
        lent->lease = {};
        leases_.erase(entry);
    }
    commons_.ledger.reuse_when_idle(block);
}

void Party::drop_region() {
    if (regions_.empty()) return;
    const auto entry = recent(regions_);
    entry->plot->may_have_ended = true;
    regions_.erase(entry);
}

}  // namespace belay::test
