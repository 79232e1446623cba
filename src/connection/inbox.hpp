#pragma once

#include <belay/message.hpp>
#include <belay/operation.hpp>

#include "base/queue.hpp"
#include "connection/peer_memory.hpp"

#include <algorithm>
#include <optional>

namespace belay::detail {

/// Items that have arrived, and the operations that wait for them. Whatever an operation was given but its
/// caller never took comes back here, to its place in the order.
template <class T, std::derived_from<Meter> MeterType = Meter>
class Inbox : Immovable {
public:
    /// Operations keep `owner`, of which this is a part, alive. `meter` may be null.
    Inbox(Scheduler& scheduler, RefCounted& owner, MeterType* meter)
        : scheduler_(scheduler), owner_(owner), meter_(meter) {}

    void push(T&& item, std::size_t cost = 0, std::uint64_t tag = 0) {
        push_result([&item] { return std::move(item); }, cost, tag);
    }
    /// Adds what `make` returns, which is constructed where it is to stay.
    template <class Make>
    void push_result(Make make, std::size_t cost, std::uint64_t tag) {
        const Label label{next_sequence_++, cost, tag};
        if (discarding_) return credit(label);
        if (Request* request = request_for(tag)) return hand(*request, make, label);
        entries_.push_result([&] { return Entry{make(), label}; });
    }

    Operation<T> take() {
        auto request = make_ref<Request>(*this);
        if (entries_.empty()) {
            wait_in(plain_, *request);
        } else {
            hand(*request, entries_.front());
            entries_.pop_front();
        }
        return Operation<T>(std::move(request));
    }
    Operation<T> take(TagFilter filter) {
        auto request = make_ref<Request>(*this);
        request->filter = filter;
        Entry* entry = entries_.begin();
        while (entry != entries_.end() && !matches(filter, entry->label.tag)) ++entry;
        if (entry == entries_.end()) {
            wait_in(filtered_, *request);
        } else {
            hand(*request, *entry);
            entries_.erase(entry);
        }
        return Operation<T>(std::move(request));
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
        for (List<Request>* requests : {&filtered_, &plain_})
            while (!requests->empty()) requests->pop_front().fail(*end_);
    }

    /// Finishes, and drops the items that are here or come later.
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
        explicit Request(Inbox& inbox) noexcept : Outcome<T>(&inbox.scheduler_), inbox_(inbox) {
            inbox.owner_.retain();
        }

        TagFilter filter;
        Label label;

    private:
        void destroy() noexcept override {
            if (T* item = this->untaken()) inbox_.put_back(std::move(*item), label);
            RefCounted& owner = inbox_.owner_;
            delete this;
            owner.release();
        }
        void on_cancel(Errc why) noexcept override {
            ListNode<Request>::unlink();
            this->fail(Error(why));
        }
        bool uses_connection() const noexcept override { return true; }

        Inbox& inbox_;
    };

    static bool matches(TagFilter filter, std::uint64_t tag) noexcept {
        return ((tag ^ filter.value) & filter.mask) == 0;
    }

    void wait_in(List<Request>& requests, Request& request) noexcept {
        if (end_) return request.fail(*end_);
        requests.push_back(request);
        request.mark_pending();
    }

    // Takes the request that should get an item with this tag off its list.
    Request* request_for(std::uint64_t tag) noexcept {
        for (Request& request : filtered_) {
            if (!matches(request.filter, tag)) continue;
            request.ListNode<Request>::unlink();
            return &request;
        }
        return plain_.empty() ? nullptr : &plain_.pop_front();
    }

    template <class Make>
    void hand(Request& request, Make make, const Label& label) {
        request.label = label;
        request.succeed_with(make);
        credit(label);
    }
    void hand(Request& request, Entry& entry) {
        hand(request, [&entry] { return std::move(entry.item); }, entry.label);
    }

    BELAY_RARE void put_back(T&& item, const Label& label) {
        if (meter_ != nullptr) meter_->on_put_back(label.cost);
        if (discarding_) return credit(label);
        Entry entry{std::move(item), label};
        if (Request* request = request_for(label.tag)) return hand(*request, entry);
        const auto sequence = [](const Entry& next) { return next.label.sequence; };
        entries_.insert(std::ranges::upper_bound(entries_, label.sequence, {}, sequence), std::move(entry));
    }

    void credit(const Label& label) noexcept {
        if (meter_ != nullptr) meter_->on_taken(label.cost);
    }

    Scheduler& scheduler_;
    RefCounted& owner_;
    MeterType* meter_;
    Queue<Entry> entries_;
    List<Request> filtered_;
    List<Request> plain_;
    std::uint64_t next_sequence_ = 0;
    std::optional<Error> end_;
    bool discarding_ = false;
};

}  // namespace belay::detail
