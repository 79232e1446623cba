#include "simulation/plot.hpp"

#include <algorithm>

namespace belay::test {

void Plot::scatter() {
    const std::size_t rest = size() - word_size;
    const std::size_t first = rest / 2;
    pages = {{word_size, word_size}, {(2 * size()) - first, first}, {2 * word_size + 1, rest - first}};
}

void Plot::on_seen(Bytes memory, std::uint64_t now, bool final) {
    std::vector<std::byte> lent;
    std::vector<std::byte> between(memory.begin(), memory.end());
    for (const Range& page : pages) {
        const Bytes part = memory.subspan(page.offset, page.size);
        lent.insert(lent.end(), part.begin(), part.end());
        std::ranges::fill(std::span(between).subspan(page.offset, page.size), std::byte{0});
    }
    insist(filled_with(between, 0) << ", between the pages of a lease");
    for (std::size_t cell = 0; cell < cell_count; ++cell)
        cells[cell].on_seen(Bytes(lent).subspan(offset_of(cell), cell_size), now, now);
    if (final) counter.on_final_value(detail::load_unaligned<std::uint64_t>(lent.data()));
}

void Plot::check() const {
    for (const Cell& cell : cells) cell.check();
    counter.check();
    insist(!came_back || hand_backs > 0, "memory was handed back despite Effect::none");
}

}  // namespace belay::test
