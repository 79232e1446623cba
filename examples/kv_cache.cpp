// A KV-cache transfer. The server decodes: for each of many requests at once, it lends scattered pages of its
// own pool, which the client fills. Requests abort at random, with writes still on their way, and their pages
// go to the next request as soon as they are fenced. No late write ever shows up there.
#include "page_pool.hpp"
#include "roles.hpp"

#include <belay/belay.hpp>

#include <algorithm>
#include <cstdint>
#include <iostream>
#include <random>
#include <stdexcept>

constexpr std::uint32_t requests = 100, most_pages = 12, pool_pages = 96;

struct Request {
    belay::Token pages;
    std::uint32_t id;
};

/// What every word of a page holds.
std::uint64_t stamp(std::uint32_t request, std::uint32_t page) {
    return std::uint64_t{request + 1} << 32 | page;
}

// ---- The client

belay::Task<> prefill(belay::Worker& worker, belay::Connection server, Request request) try {
    const belay::RemoteRegion pages = co_await server.open(request.pages);  // which look contiguous from here
    std::vector<belay::Operation<void>> writes;
    for (std::uint32_t page = 0; page < pages.size() / page_size; ++page) {
        const belay::Buffer contents = worker.allocate_for_overwrite(page_size);
        std::ranges::fill(contents.as<std::uint64_t>(), stamp(request.id, page));
        writes.push_back(server.write(contents, pages.slice(page * page_size, page_size), {.notify = page}));
    }
    co_await when_all(std::move(writes));
} catch (const belay::Exception& exception) {
    if (exception.code() != belay::Errc::revoked) throw;  // which is how we learn of an abort
}

belay::Task<> client(belay::Worker& worker, belay::Connection server) {
    belay::TaskGroup prefills(worker);
    for (std::uint32_t count = 0; count < requests; ++count) {
        const belay::Message message = co_await server.receive();
        prefills.spawn(prefill(worker, server, message.load<Request>()));
    }
    co_await prefills.join();
}

// ---- The server

struct Tally {
    std::size_t completed = 0, aborted = 0, pages_verified = 0;
};

belay::Task<> decode(belay::Connection client, std::uint32_t id, Pages pages, std::size_t pages_before_abort,
                     Tally& tally) {
    belay::Lease lease =
        co_await client.lend_pages(pages.memory, pages.ranges, {.access = belay::Access::write});
    const Request request{lease.token(), id};
    co_await client.send(std::as_bytes(std::span(&request, 1)));

    std::vector<std::uint32_t> filled;
    while (filled.size() < std::min(pages.ranges.size(), pages_before_abort)) {
        const std::uint32_t page = co_await lease.notification();
        filled.push_back(page);
    }
    for (const std::uint32_t page : filled) {
        const auto words =
            pages.memory.slice(pages.ranges.at(page).offset, page_size).as<const std::uint64_t>();
        if (std::ranges::count(words, stamp(id, page)) != std::ssize(words)) {
            throw std::runtime_error("a page of request " + std::to_string(id) + " is corrupt");
        }
    }
    tally.pages_verified += filled.size();
    ++(filled.size() == pages.ranges.size() ? tally.completed : tally.aborted);
    // An abort needs no clean-up and no wait. Dropping the lease revokes it, and the fence frees the pages.
}

belay::Task<> server(belay::Worker& worker, belay::Connection client) {
    const auto pool = std::make_shared<PagePool>(pool_pages);
    std::minstd_rand random;
    Tally tally;
    belay::TaskGroup decodes(worker);
    for (std::uint32_t id = 0; id < requests; ++id) {
        const std::size_t count = 1 + random() % most_pages;
        const std::size_t pages_before_abort = random() % 3 == 0 ? random() % count : count;
        // As many requests at once as the pool has room for.
        Pages pages = co_await pool->take(worker, count);
        decodes.spawn(decode(client, id, std::move(pages), pages_before_abort, tally));
    }
    co_await decodes.join();
    co_await client.ended();
    co_await worker.settled(pool->memory());

    std::cout << tally.completed << " requests completed and " << tally.aborted << " aborted\n"
              << tally.pages_verified << " pages verified\n"
              << pool->free_pages() << " of " << pool_pages << " pages are free again\n";
}

int main(int argc, char** argv) { return run_role(argc, argv, server, client); }
