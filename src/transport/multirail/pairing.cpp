#include "transport/multirail/pairing.hpp"

#include <algorithm>

namespace belay::detail::multirail {

// Each rail starts with a partner of its own, so that none takes another's before that one has had its turn.
Pairing::Pairing(std::vector<Port> client, std::vector<Port> server)
    : client_(std::move(client)),
      server_(std::move(server)),
      rails_(std::max(client_.size(), server_.size())) {
    std::vector<PortPair> pairs;
    for (std::size_t shift = 0; shift < partners(); ++shift) {
        for (std::size_t rail = 0; rail < rails(); ++rail)
            pairs.push_back(pair_of(rail, (rail + shift) % partners()));
    }
    for (const PortPair pair : likeliest_first(pairs)) {
        std::optional<std::size_t>& partner = rails_[rail_of(pair)].partner;
        if (!partner && suitors(partner_of(pair)) * partners() < rails()) partner = partner_of(pair);
    }
}

std::size_t Pairing::suitors(std::size_t partner) const noexcept {
    return static_cast<std::size_t>(std::ranges::count(rails_, std::optional(partner), &Search::partner));
}

PortPair Pairing::pair_of(std::size_t rail, std::size_t partner) const noexcept {
    const auto own = static_cast<std::uint32_t>(rail), other = static_cast<std::uint32_t>(partner);
    return client_has_more() ? PortPair{own, other} : PortPair{other, own};
}

unsigned Pairing::doubt(PortPair pair) const noexcept {
    const Port &one = client_port(pair), &other = server_port(pair);
    return (one.active != 0 && other.active != 0 ? 0 : 2) + (one.subnet == other.subnet ? 0 : 1);
}

// If the two ends list their ports in different orders, one rail has to try every partner. But first the
// second rail has a turn, in case the first is only dead.
std::vector<PortPair> Pairing::first_tries() const {
    std::vector<PortPair> pairs;
    for (std::size_t rail = 0; rail < rails(); ++rail) {
        for (std::size_t shift = 0; shift < partners(); ++shift)
            pairs.push_back(pair_of(rail, (rail + shift) % partners()));
    }
    const auto second_rail = pairs.begin() + static_cast<std::ptrdiff_t>(partners());
    if (rails() > 1) std::rotate(pairs.begin() + 1, second_rail, second_rail + 1);
    return likeliest_first(pairs);
}

std::vector<PortPair> Pairing::likeliest_first(const std::vector<PortPair>& pairs) const {
    std::vector<PortPair> sorted;
    for (unsigned rank = 0; sorted.size() < pairs.size(); ++rank)
        std::ranges::copy_if(pairs, std::back_inserter(sorted),
                             [&](PortPair pair) { return doubt(pair) == rank; });
    return sorted;
}

bool Pairing::has_its_share(std::size_t partner) const noexcept {
    const auto has_it = [partner](const Search& rail) { return rail.settled && rail.partner == partner; };
    return static_cast<std::size_t>(std::ranges::count_if(rails_, has_it)) * partners() >= rails();
}

std::optional<std::size_t> Pairing::best_untried(std::size_t rail) const noexcept {
    const auto rank = [&](std::size_t partner) {
        return std::pair(doubt(pair_of(rail, partner)), suitors(partner));
    };
    std::optional<std::size_t> best;
    for (std::size_t shift = 0; shift < partners(); ++shift) {
        const std::size_t partner = (rail + shift) % partners();
        if (rails_[rail].tried[partner] || has_its_share(partner)) continue;
        if (!best || rank(partner) < rank(*best)) best = partner;
    }
    return best;
}

PortPair Pairing::likeliest(std::size_t rail) const noexcept {
    const std::optional<std::size_t> partner = rails_[rail].partner;
    return pair_of(rail, partner ? *partner : best_untried(rail).value_or(0));
}

std::optional<PortPair> Pairing::next(std::size_t rail) noexcept {
    Search& search = rails_[rail];
    if (search.settled) return likeliest(rail);
    if (!search.partner || search.tried[*search.partner] || has_its_share(*search.partner))
        search.partner = best_untried(rail);
    if (!search.partner) {
        search.tried.reset();
        return std::nullopt;
    }
    search.tried.set(*search.partner);
    return likeliest(rail);
}

bool Pairing::settle(PortPair pair) noexcept {
    Search& search = rails_[rail_of(pair)];
    if (search.settled) return true;
    search.partner = partner_of(pair);
    search.settled = !has_its_share(*search.partner);
    return search.settled;
}

}  // namespace belay::detail::multirail
