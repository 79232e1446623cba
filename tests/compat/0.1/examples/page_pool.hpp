// An application's own page allocator, as an inference engine has for its KV cache.
#pragma once

#include <belay/belay.hpp>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <random>
#include <utility>
#include <vector>

constexpr std::size_t page_size = 8192;

/// Some of a pool's pages. They go back once `memory`, and every lease made from it, is gone and fenced.
struct Pages {
    belay::Buffer memory;  // all of the pool
    std::vector<belay::Range> ranges;
};

class PagePool : public std::enable_shared_from_this<PagePool> {
public:
    explicit PagePool(std::size_t count) {
        const auto storage = std::make_shared<std::vector<std::byte>>(count * page_size);
        memory_ = belay::Buffer::adopt(*storage, storage);
        for (std::size_t page = 0; page < count; ++page) free_.push_back({page * page_size, page_size});
        std::ranges::shuffle(free_, std::minstd_rand());  // as after long use
    }

    const belay::Buffer& memory() const { return memory_; }
    std::size_t free_pages() const { return free_.size(); }

    /// Waits for `count` pages, and takes those that were freed last.
    belay::Task<Pages> take(belay::Worker& worker, std::size_t count) {
        while (free_.size() < count) co_await waiting_.emplace_back(worker.promise<void>()).operation();
        const std::vector<belay::Range> ranges(free_.end() - static_cast<std::ptrdiff_t>(count), free_.end());
        free_.resize(free_.size() - count);
        const std::shared_ptr<void> owner(
            nullptr, [pool = shared_from_this(), ranges](void*) { pool->put_back(ranges); });
        co_return Pages{memory_.with_owner(owner), ranges};
    }

private:
    void put_back(const std::vector<belay::Range>& ranges) {
        free_.insert(free_.end(), ranges.begin(), ranges.end());
        for (belay::Promise<void>& waiter : std::exchange(waiting_, {})) waiter.set();
    }

    belay::Buffer memory_;
    std::vector<belay::Range> free_;
    std::vector<belay::Promise<void>> waiting_;
};
