#pragma once

#include <belay/detail/recycler.hpp>

#include <cstddef>
#include <utility>

namespace belay::detail {

/// First in, first out. Unlike std::deque, it allocates nothing while its length stays about the same.
/// Any change may move its items.
template <class T>
class Queue {
public:
    using Iterator = typename RecycledVector<T>::iterator;

    Queue() { items_.reserve(usual_capacity); }

    bool empty() const noexcept { return items_.empty(); }
    std::size_t size() const noexcept { return items_.size() - first_; }
    T& front() noexcept { return items_[first_]; }
    T& back() noexcept { return items_.back(); }
    Iterator begin() noexcept { return items_.begin() + static_cast<std::ptrdiff_t>(first_); }
    Iterator end() noexcept { return items_.end(); }

    void push_back(T&& item) {
        if (items_.size() == items_.capacity() && 2 * first_ >= items_.size()) {
            items_.erase(items_.begin(), begin());
            first_ = 0;
        }
        items_.push_back(std::move(item));
    }
    void pop_front() noexcept {
        [[maybe_unused]] const T popped = std::move(items_[first_++]);
        if (first_ == items_.size()) clear();
    }

    void insert(Iterator position, T&& item) {
        if (position != begin() || first_ == 0)
            return static_cast<void>(items_.insert(position, std::move(item)));
        items_[--first_] = std::move(item);
    }
    void erase(Iterator position) {
        if (position == begin()) return pop_front();
        items_.erase(position);
    }

    void clear() noexcept {
        first_ = 0;
        items_.clear();
        if (items_.capacity() > most_capacity_kept) items_ = RecycledVector<T>();
    }

private:
    static constexpr std::size_t usual_capacity = 8;
    static constexpr std::size_t most_capacity_kept = 256;  // of what a burst needed

    RecycledVector<T> items_;
    std::size_t first_ = 0;
};

}  // namespace belay::detail
