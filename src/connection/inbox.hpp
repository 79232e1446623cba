#pragma once

#include <belay/message.hpp>
#include <belay/operation.hpp>

#include "base/queue.hpp"
#include "connection/peer_memory.hpp"

#include <algorithm>
#include <optional>

namespace belay::detail {

/// Things that have arrived, and the operations that wait for them. Whatever an operation was given but its
/// caller never took comes back here, to its place in the order.
template <class T>
class Inbox : Pinned {
public:
    /// Operations keep `owner`, of which this is a part, alive. `meter` may be null.
    Inbox(Scheduler& scheduler, RefCounted& owner, Meter* meter)
        : scheduler_(scheduler), owner_(owner), meter_(meter) {}

    void push(T&& item, std::size_t cost = 0, std::uint64_t tag = 0) {
        deliver(std::move(item), {next_sequence_++, cost, tag});
    }

    Operation<T> take(const TagFilter* filter = nullptr) {
        auto request = make_ref<Request>(*this);
        auto entry = entries_.begin();
        if (filter != nullptr) {
            request->filter = *filter;
            entry = std::ranges::find_if(entries_,
                                         [&](const Entry& next) { return matches(*filter, next.label.tag); });
        }
        if (entry != entries_.end()) {
            hand(*request, std::move(entry->item), entry->label);
            entries_.erase(entry);
        } else if (end_) {
            request->fail(*end_);
        } else {
            (filter != nullptr ? filtered_ : plain_).push_back(*request);
        }
        return submitted(std::move(request));
    }

    std::optional<T> try_take() {
        if (entries_.empty()) return std::nullopt;
        std::optional<T> item(std::move(entries_.front().item));
        credit(entries_.front().label);
        entries_.pop_front();
        return item;
    }

    /// Takes back the oldest unread item with this tag.
    std::optional<T> withdraw(std::uint64_t tag) {
        const auto entry = std::ranges::find(entries_, tag, [](const Entry& next) { return next.label.tag; });
        if (entry == entries_.end()) return std::nullopt;
        std::optional<T> item(std::move(entry->item));
        credit(entry->label);
        entries_.erase(entry);
        return item;
    }

    /// Once what is here has been taken, operations fail with `error`. The first such error stands.
    void finish(const Error& error) noexcept {
        if (!end_) end_ = error;
        for (List<Request>* requests : {&filtered_, &plain_}) {
            while (!requests->empty()) requests->pop_front().fail(*end_);
        }
    }

    /// The same, but what is here, or comes later, is dropped.
    void discard(const Error& error) noexcept {
        finish(error);
        discarding_ = true;
        while (try_take()) {
        }
    }

    bool discarding() const noexcept { return discarding_; }

private:
    struct Label {
        std::uint64_t sequence;
        std::size_t cost;
        std::uint64_t tag;
    };
    struct Entry {
        T item;
        Label label;
    };

    class Request final : public Outcome<T>, public ListNode<Request> {
    public:
        explicit Request(Inbox& inbox) noexcept
            : Outcome<T>(&inbox.scheduler_), inbox_(inbox), owner_(&inbox.owner_) {}

        TagFilter filter;
        Label label{};

    private:
        ~Request() override {
            T* item = this->untaken();
            if (item == nullptr) return;
            if (inbox_.meter_ != nullptr) inbox_.meter_->on_put_back(label.cost);
            inbox_.deliver(std::move(*item), label);
        }
        void on_cancel(Errc why) noexcept override {
            ListNode<Request>::unlink();
            this->fail(Error(why));
        }
        bool uses_connection() const noexcept override { return true; }

        Inbox& inbox_;
        Ref<RefCounted> owner_;
    };

    static bool matches(TagFilter filter, std::uint64_t tag) noexcept {
        return ((tag ^ filter.value) & filter.mask) == 0;
    }

    void deliver(T&& item, const Label& label) {
        if (discarding_) return credit(label);
        for (Request& request : filtered_) {
            if (matches(request.filter, label.tag)) return hand(request, std::move(item), label);
        }
        if (!plain_.empty()) return hand(plain_.front(), std::move(item), label);
        if (entries_.empty() || entries_.back().label.sequence < label.sequence) {
            entries_.push_back({std::move(item), label});
        } else {
            const auto sequence = [](const Entry& entry) { return entry.label.sequence; };
            entries_.insert(std::ranges::upper_bound(entries_, label.sequence, {}, sequence),
                            {std::move(item), label});
        }
    }

    void hand(Request& request, T&& item, const Label& label) {
        request.ListNode<Request>::unlink();
        request.label = label;
        request.succeed(std::move(item));
        credit(label);
    }

    void credit(const Label& label) noexcept {
        if (meter_ != nullptr) meter_->on_taken(label.cost);
    }

    Scheduler& scheduler_;
    RefCounted& owner_;
    Meter* meter_;
    Queue<Entry> entries_;
    List<Request> filtered_;
    List<Request> plain_;
    std::uint64_t next_sequence_ = 0;
    std::optional<Error> end_;
    bool discarding_ = false;
};

}  // namespace belay::detail
