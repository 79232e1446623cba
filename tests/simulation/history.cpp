#include "simulation/history.hpp"

#include <algorithm>
#include <bitset>

namespace belay::test {

void Deliveries::on_arrival(std::uint64_t id) {
    const auto item = items_.find(id);
    insist(item != items_.end(), "something arrived that was never sent");
    insist(!std::exchange(item->second.arrived, true), "something arrived twice");
    if (!in_order_) return;
    insist(id > latest_arrival_, "something arrived out of order");
    latest_arrival_ = id;
}

void Deliveries::check(bool complete) const {
    for (const auto& [id, item] : items_) {
        insist(!item.arrived || item.fate != Fate::nothing, "something arrived despite Effect::none");
        if (item.arrived || (item.fate != Fate::succeeded && item.fate != Fate::detached)) continue;
        insist(!complete, "something was lost");
        insist(!in_order_ || id > latest_arrival_, "something was lost, and a later one arrived");
    }
}

namespace {

constexpr std::size_t byte_codes = 250;

std::size_t twist(std::size_t position) { return ((position * 7) + (position / byte_codes)) % byte_codes; }

}  // namespace

void Cell::encode(std::span<std::byte> bytes, std::size_t write) {
    for (std::size_t i = 0; i < bytes.size(); ++i)
        bytes[i] = static_cast<std::byte>(1 + ((write + twist(i)) % byte_codes));
}

std::size_t Cell::on_write(std::uint64_t now) {
    writes_.push_back({now});
    return writes_.size() - 1;
}

void Cell::on_fate(std::size_t write, Fate fate, std::uint64_t now) {
    writes_[write].over = now;
    writes_[write].did_nothing = fate == Fate::nothing;
    if (fate == Fate::succeeded) on_landed(write, now);
}

void Cell::on_landed(std::size_t write, std::uint64_t now) {
    writes_[write].landed = std::min(writes_[write].landed, now);
}

void Cell::on_seen(Bytes contents, std::uint64_t start, std::uint64_t end) {
    std::bitset<byte_codes> noted;
    for (std::size_t i = 0; i < contents.size(); ++i) {
        const auto code = static_cast<std::size_t>(contents[i]);
        insist(code <= byte_codes, "bytes came from memory that had been reused");
        const std::size_t write = code == 0 ? 0 : (code - 1 + byte_codes - twist(i)) % byte_codes;
        if (!noted[write]) sightings_.push_back({write, start, end});
        noted[write] = true;
    }
}

void Cell::check() const {
    for (const Sighting& sighting : sightings_) {
        insist(sighting.write < writes_.size() && writes_[sighting.write].began <= sighting.end,
               "memory holds what nobody wrote there");
        const Write& seen = writes_[sighting.write];
        insist(!seen.did_nothing, "a write landed despite Effect::none");
        const auto replaces_it = [&](const Write& other) {
            return seen.over < other.began && other.landed < sighting.start;
        };
        insist(std::ranges::none_of(writes_, replaces_it),
               "a write that succeeded is missing, or an older one landed on it");
    }
}

void Counter::on_fate(Fate fate, const std::uint64_t* previous) {
    if (fate == Fate::nothing) --at_most_;
    if (previous != nullptr)
        insist(previous_values_.insert(*previous).second, "two atomics saw the same value");
}

void Counter::check() const {
    const std::uint64_t at_least = previous_values_.empty() ? 0 : *previous_values_.rbegin() + 1;
    const std::uint64_t value = final_value_.value_or(at_least);
    insist(value >= at_least, "an atomic was lost");
    insist(value <= at_most_, "an atomic was applied twice, or despite Effect::none");
}

}  // namespace belay::test
