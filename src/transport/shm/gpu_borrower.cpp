#include "transport/shm/gpu_borrower.hpp"

#include "base/failure.hpp"
#include "base/log.hpp"

namespace belay::detail::shm {

namespace {

// A mapping keeps the memory from being freed for good. But a program may adopt the same tensor again soon.
constexpr Duration sweep_interval = std::chrono::seconds(1);

/// Lets others see when a Region has gone.
struct Lifetime final : Registration {
    static std::weak_ptr<const void> of(Region& region) {
        static constexpr char domain = 0;
        Registration* const known = region.find(&domain);
        return static_cast<Lifetime&>(known != nullptr ? *known
                                                       : region.attach(std::make_unique<Lifetime>(&domain)))
            .token;
    }
    explicit Lifetime(const void* domain) : Registration(domain) {}

    std::shared_ptr<const void> token = std::make_shared<char>();
};

Completion::Status status_of(GpuRequest::State outcome) noexcept {
    if (outcome == GpuRequest::succeeded) return Completion::succeeded;
    return outcome == GpuRequest::revoked ? Completion::revoked : Completion::failed;
}

}  // namespace

GpuBorrower::GpuBorrower(Loop& loop, const Channel& channel, Mapping ring, RailEvents& events) noexcept
    : loop_(loop),
      channel_(channel),
      events_(events),
      memory_(std::move(ring)),
      ring_(*GpuRing::in(memory_)) {}

// ---- Posting

Posted GpuBorrower::post(const GpuKey& key, const RailRequest& request, Cookie cookie) {
    if (stopped_ || !share_memory_of(key, request) || !has_room()) return Posted::later;
    push({.kind = request.verb == Verb::write ? GpuRequest::write : GpuRequest::read,
          .extent_count = static_cast<std::uint32_t>(request.extents.size()),
          .ticket = key.ticket,
          .continues = request.continues ? 1U : 0U},
         request.extents, {.cookie = cookie});
    return Posted::pending;
}

void GpuBorrower::push(const GpuRequest::Head& head, std::span<const Extent> extents,
                       Awaited awaited) noexcept {
    awaited_[posted_ % GpuRing::size] = awaited;
    GpuRequest& slot = ring_[posted_++];
    slot.head = head;
    std::ranges::copy(extents, slot.extents.begin());
    slot.state.store(GpuRequest::posted, std::memory_order_release);
    ring_.lender.wake(channel_);
    loop_.wake(*this);
}

// ---- Sharing allocations

bool GpuBorrower::share_memory_of(const GpuKey& key, const RailRequest& request) {
    bool all_mapped = true;
    MemoryRange known;
    for (const Extent& extent : request.extents) {
        for (VirtualAddress next = extent.local; next < extent.local + extent.size; next = known.end()) {
            if (known.overlaps({next, 1})) continue;
            const Share* const share = share_at(key, *request.region, next);
            if (share == nullptr) return false;
            if (share->state == Share::refused)
                raise(Errc::unsupported, "the peer cannot map this GPU memory");
            all_mapped = all_mapped && share->state == Share::mapped;
            known = share->allocation.range;
        }
    }
    return all_mapped;
}

const GpuBorrower::Share* GpuBorrower::share_at(const GpuKey& key, Region& region, VirtualAddress address) {
    const auto gpu = static_cast<std::uint32_t>(key.gpu);
    const auto first_in = [&](MemoryRange range) {
        const auto entry = shares_.upper_bound({gpu, range.start});
        const bool found = entry != shares_.end() && entry->first.first == gpu &&
                           entry->second.allocation.range.overlaps(range);
        return found ? entry : shares_.end();
    };
    auto entry = first_in({address, 1});
    if (entry != shares_.end() && !entry->second.region.expired()) return &entry->second;

    const GpuAllocation allocation = region.gpu()->allocation_at(address);
    if (entry != shares_.end() && entry->second.allocation.id == allocation.id) {
        entry->second.region = Lifetime::of(region);
        return &entry->second;
    }
    while ((entry = first_in(allocation.range)) != shares_.end()) {
        if (!unmap(entry)) return nullptr;
    }
    if (!has_room()) return nullptr;

    if (shares_.empty()) loop_.start_after(sweep_timer_, sweep_interval);
    Share& share = shares_[{gpu, allocation.range.end()}] = {allocation, Lifetime::of(region)};
    try {
        const SharedAllocation shared = region.gpu()->share(allocation);
        if (shared.file && !channel_.send({Notice::gpu_file, posted_}, &shared.file))
            system_failure(Errc::unsupported, "cannot pass a descriptor").raise();
        const Extent whole{allocation.range.start, 0, allocation.range.size};
        push({.kind = GpuRequest::map,
              .gpu = gpu,
              .borrowers_gpu = static_cast<std::uint32_t>(region.gpu()->index()),
              .has_file = shared.file ? 1U : 0U,
              .handle = shared.handle},
             {&whole, 1}, {.share = &share});
    } catch (const Exception& exception) {
        log(LogLevel::warning, "GPU memory is staged through the host: {}", cause_of(exception.error()));
        share.state = Share::refused;
    }
    return &share;
}

bool GpuBorrower::unmap(Shares::iterator share) noexcept {
    if (share->second.state == Share::asked || !has_room()) return false;
    const Extent start{share->second.allocation.range.start, 0, 0};
    push({.kind = GpuRequest::unmap, .gpu = share->first.first}, {&start, 1}, {});
    shares_.erase(share);
    return true;
}

void GpuBorrower::unmap_unused() noexcept {
    for (auto next = shares_.begin(); next != shares_.end();) {
        if (const auto share = next++; share->second.region.expired()) unmap(share);
    }
    if (!shares_.empty()) loop_.start_after(sweep_timer_, sweep_interval);
}

// ---- Outcomes

bool GpuBorrower::has_outcome() const noexcept {
    if (retired_ == posted_) return false;
    const GpuRequest::State state = ring_[retired_].state.load(std::memory_order_acquire);
    return state != GpuRequest::posted && state != GpuRequest::taken;
}

std::size_t GpuBorrower::take_outcomes() noexcept {
    const std::uint64_t first = retired_;
    for (; has_outcome(); ++retired_) {
        const GpuRequest::State outcome = ring_[retired_].state.load(std::memory_order_relaxed);
        const auto [cookie, share] = awaited_[retired_ % GpuRing::size];
        if (cookie != nullptr) cookie->status = status_of(outcome);
        if (share != nullptr)
            share->state = outcome == GpuRequest::succeeded ? Share::mapped : Share::refused;
    }
    return retired_ - first;
}

std::size_t GpuBorrower::poll() {
    const std::size_t count = take_outcomes();
    if (count != 0) events_.on_rail_progress();
    return count;
}

bool GpuBorrower::arm() {
    if (retired_ != posted_) ring_.borrower.arm();
    return !has_outcome();
}

void GpuBorrower::wake() noexcept {
    if (!stopped_) loop_.wake(*this);
}

// The socket closes before a dying process's work on the GPU has been stopped, so only its exit will do.
bool GpuBorrower::quiesce() noexcept {
    stopped_ = true;
    unlink();
    sweep_timer_.stop();
    bool copying = false;
    for (std::uint64_t position = retired_; position != posted_; ++position) {
        GpuRequest::State state = GpuRequest::posted;
        ring_[position].state.compare_exchange_strong(state, GpuRequest::withdrawn);
        if (state == GpuRequest::taken && awaited_[position % GpuRing::size].cookie != nullptr)
            copying = true;
    }
    take_outcomes();
    return !copying || channel_.peer_exited();
}

}  // namespace belay::detail::shm
