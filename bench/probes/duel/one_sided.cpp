#include "bare_pages.hpp"
#include "bare_socket.hpp"
#include "contests.hpp"
#include "ucx_end.hpp"

#include <fstream>
#include <memory>

namespace belay::bench {

namespace {

constexpr std::size_t area_of_pages = std::size_t{128} << 20;

enum class Direction { write, read };

Task<> copy_often(Connection connection, Direction direction, Buffer local, RemoteRegion remote,
                  std::span<const Segment> segments, std::size_t count) {
    for (std::size_t each = 0; each < count; ++each) {
        if (segments.size() > 1) {
            co_await connection.write_segments(local, remote, segments);
        } else if (direction == Direction::write) {
            co_await connection.write(local, remote);
        } else {
            co_await connection.read(local, remote);
        }
    }
}

// The pool moves a large buffer into huge pages once it is written, and that is not to be timed.
void wait_for_huge_pages(Worker& worker, std::size_t area) {
    if (area <= std::size_t{16} << 20) return;
    const auto in_huge_pages = [] {
        std::ifstream totals("/proc/self/smaps_rollup");
        std::string line;
        while (std::getline(totals, line) && !line.starts_with("ShmemPmdMapped")) {
        }
        return line;
    };
    for (int look = 0; look < 20; ++look) {
        const std::string before = in_huge_pages();
        worker.run(worker.sleep(std::chrono::milliseconds(300)));
        if (in_huge_pages() == before) return;
    }
}

Entrant bare_entrant(const Bout& bout, std::size_t area, std::span<const Segment> segments) {
    std::function<void()> once = [] {};
    if (bout.transport == "tcp") {
        once = [socket = std::make_shared<BareSocket>(bout.arena, area, segments)] { socket->write(); };
    } else if (bout.transport != "shm" || bout.size % 64 != 0) {
        throw std::invalid_argument("a bare copy needs tcp, or shm and whole cache lines");
    } else if (bout.arena.leads()) {
        once = [pages = std::make_shared<BarePages>(area), segments] { pages->write(segments); };
    }
    return {[once](std::size_t count) {
        for (std::size_t each = 0; each < count; ++each) once();
    }};
}

// Only the leader works. The other process serves it, while it waits for the end of the slice.
[[noreturn]] void copy(const Bout& bout, Direction direction, std::size_t area,
                       std::span<const Segment> segments) {
    const bool leads = bout.arena.leads();
    UcxEnd ucx(bout.arena, bout.transport == "ucx" ? "tcp" : bout.transport, area);
    BelayEnd belay(bout);
    const Buffer local = belay.worker.allocate(leads ? area : 0);
    std::ranges::fill(local.mutable_bytes(), std::byte{1});
    RemoteRegion remote;
    if (leads) {
        remote = belay.worker.run(belay.connection.request_region(area));
        belay.worker.run(
            belay.connection.write(local, remote));  // Unwritten pages would all be the same one.
    }
    bout.arena.meet(belay.poller());
    wait_for_huge_pages(belay.worker, area);
    const auto with_belay = [&](std::size_t count) {
        if (leads) belay.worker.run(copy_often(belay.connection, direction, local, remote, segments, count));
    };
    const auto with_ucx = [&](std::size_t count) {
        for (std::size_t each = 0; leads && each < count; ++each)
            direction == Direction::write ? ucx.put(segments) : ucx.get(segments);
    };
    std::vector entrants{Entrant{with_belay, belay.poller()}, Entrant{with_ucx, [&] { ucx.progress(); }}};
    if (bout.with_bare) entrants.push_back(bare_entrant(bout, area, segments));
    const auto times = bout.arena.compete(entrants, bout.duration);
    if (leads) report_duel(bout, times);
    bout.arena.leave();
}

}  // namespace

void write(const Bout& bout) { copy(bout, Direction::write, bout.size, {{{0, 0, bout.size}}}); }

void read(const Bout& bout) { copy(bout, Direction::read, bout.size, {{{0, 0, bout.size}}}); }

// Half of the area, in a different shuffle at each end.
void pages(const Bout& bout) {
    const std::size_t slots = area_of_pages / bout.size;
    std::vector<Segment> segments(slots / 2);
    for (std::size_t page = 0; page < segments.size(); ++page)
        segments[page] = {page * 7919 % slots * bout.size, page * 104729 % slots * bout.size, bout.size};
    copy(bout, Direction::write, area_of_pages, segments);
}

}  // namespace belay::bench
