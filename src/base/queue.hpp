#pragma once

#include <belay/detail/recycler.hpp>

#include <algorithm>
#include <cstddef>
#include <memory>
#include <utility>

namespace belay::detail {

/// A FIFO queue. Unlike std::deque, it allocates nothing until its first use, or while its length stays
/// about the same. Any change may move its items.
template <class T>
class Queue {
public:
    using Iterator = T*;

    Queue() = default;
    Queue(const Queue&) = delete;
    Queue& operator=(const Queue&) = delete;
    ~Queue() {
        std::destroy(first_, last_);
        if (start_ != nullptr) Allocator().deallocate(start_, capacity());
    }

    bool empty() const noexcept { return first_ == last_; }
    std::size_t size() const noexcept { return static_cast<std::size_t>(last_ - first_); }
    T& front() noexcept { return *first_; }
    T& back() noexcept { return last_[-1]; }
    Iterator begin() noexcept { return first_; }
    Iterator end() noexcept { return last_; }

    bool has_room() const noexcept { return last_ != limit_; }
    std::size_t room() const noexcept { return static_cast<std::size_t>(limit_ - last_); }
    /// After this, the next push cannot fail for want of memory.
    void make_room() {
        if (!has_room()) [[unlikely]]
            move_to(std::max(usual_capacity, 2 * size() <= capacity() ? capacity() : 2 * capacity()));
    }
    void push_back(T&& item) {
        push_result([&item] { return std::move(item); });
    }
    /// Adds what `make` returns, without moving it.
    template <class Make>
    void push_result(Make make) {
        make_room();
        new (static_cast<void*>(last_)) T(make());
        ++last_;
    }
    /// Does that for each of `sources`. There has to be room for all.
    template <class Sources, class Make>
    void push_results(const Sources& sources, Make make) noexcept {
        T* place = std::exchange(last_, last_ + sources.size());
        for (const auto& source : sources) new (static_cast<void*>(place++)) T(make(source));
    }
    void pop_front() noexcept {
        // The item's destructor runs last, as it may use the queue.
        [[maybe_unused]] const T popped = std::move(*first_);
        drop_front();
    }
    /// A shorter way for an item that has been moved from.
    void drop_front() noexcept {
        std::destroy_at(first_++);
        if (empty()) rewind();
    }

    /// Takes time in proportion to the distance from the front.
    void erase(Iterator position) {
        if (position != first_) std::rotate(first_, position, position + 1);
        pop_front();
    }

    void clear() noexcept {
        while (!empty()) pop_front();
    }

private:
    using Allocator = RecyclingAllocator<T>;
    static constexpr std::size_t usual_capacity = 8;
    static constexpr std::size_t most_capacity_kept = 256;  // An empty queue frees more than this.

    std::size_t capacity() const noexcept { return static_cast<std::size_t>(limit_ - start_); }

    void rewind() noexcept {
        first_ = last_ = start_;
        if (capacity() > most_capacity_kept) shrink();
    }
    [[gnu::noinline]] void shrink() noexcept {
        try {
            move_to(usual_capacity);
        } catch (const std::bad_alloc&) {
            return;  // The larger block will do.
        }
    }

    // With the same capacity, the items are in the back half and move to the front.
    [[gnu::noinline]] void move_to(std::size_t new_capacity) {
        T* const start = new_capacity == capacity() ? start_ : Allocator().allocate(new_capacity);
        T* const last = std::uninitialized_move(first_, last_, start);
        std::destroy(first_, last_);
        if (start != start_ && start_ != nullptr) Allocator().deallocate(start_, capacity());
        start_ = first_ = start;
        last_ = last;
        limit_ = start + new_capacity;
    }

    T* start_ = nullptr;
    T* first_ = nullptr;
    T* last_ = nullptr;
    T* limit_ = nullptr;
};

}  // namespace belay::detail
