#include "simulation/party.hpp"

namespace belay::test {

namespace {

/// The local memory in two parts, the second first.
std::array<Segment, 2> in_two_segments(std::size_t remote_offset, std::size_t size, std::size_t split) {
    return {{{split, remote_offset + split, size - split}, {0, remote_offset, split}}};
}

}  // namespace

void Party::write() {
    if (regions_.empty()) return;
    const Borrowed& target = *recent(regions_);
    Plot* plot = target.plot;
    const std::size_t index = pick(Plot::cell_count);
    Cell& cell = plot->cells[index];
    if (cell.full()) return;
    const std::size_t write = cell.on_write(commons_.tick());
    Block& source = new_block(plot->cell_size);
    Cell::encode(source.memory().mutable_bytes(), write);

    WriteOptions options;
    if (pick(3) == 0) {
        options.notify = static_cast<std::uint32_t>(notices_.size());
        plot->notifications.on_sent(*options.notify);
        notices_.push_back({plot, index, write});
    }
    const std::size_t offset = plot->offset_of(index);
    Operation<void> writing =
        pick(2) == 0
            ? connection_.write(source.handle(), target.region.slice(offset, plot->cell_size), options)
            : connection_.write_segments(source.handle(), target.region,
                                         in_two_segments(offset, plot->cell_size, pick(plot->cell_size)),
                                         options);
    toss("write", std::move(writing), plot,
         [this, plot, &cell, write, &source, options](Fate fate, void*, const Error*) {
             cell.on_fate(write, fate, commons_.tick());
             // A detached write may yet meet a registration that fails.
             if (options.notify)
                 plot->notifications.on_fate(
                     *options.notify,
                     fate == Fate::detached && commons_.short_of_memory ? Fate::unknown : fate);
             commons_.ledger.reuse_when_idle(source);
         });
}

void Party::read() {
    if (regions_.empty()) return;
    const Borrowed& target = *recent(regions_);
    Plot* plot = target.plot;
    const std::size_t index = pick(Plot::cell_count);
    const std::size_t offset = plot->offset_of(index);
    constexpr std::uint8_t unread = 0xfe;
    Block& copy = new_block(plot->cell_size);
    fill(copy.memory(), unread);

    const std::uint64_t start = commons_.tick();
    Operation<void> reading =
        pick(2) == 0
            ? connection_.read(copy.handle(), target.region.slice(offset, plot->cell_size))
            : connection_.read_segments(copy.handle(), target.region,
                                        in_two_segments(offset, plot->cell_size, pick(plot->cell_size)));
    toss("read", std::move(reading), plot,
         [this, &cell = plot->cells[index], &copy, start](Fate fate, void*, const Error*) {
             if (fate == Fate::succeeded) cell.on_seen(copy.contents(), start, commons_.tick());
             if (fate == Fate::nothing)
                 insist(filled_with(copy.contents(), unread) << ", despite Effect::none");
             commons_.ledger.reuse_when_idle(copy);
         });
}

void Party::add_one() {
    if (regions_.empty()) return;
    const Borrowed& target = *recent(regions_);
    Counter& counter = target.plot->counter;
    counter.on_submitted();
    toss("fetch_add", connection_.fetch_add(target.region, 1), target.plot,
         [&counter](Fate fate, const std::uint64_t* previous, const Error*) {
             counter.on_fate(fate, previous);
         });
}

}  // namespace belay::test
