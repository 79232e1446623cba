#pragma once

#include <belay/message.hpp>
#include <belay/operation.hpp>

#include "base/queue.hpp"
#include "base/rare.hpp"
#include "connection/peer_memory.hpp"
#include "connection/tag_index.hpp"

#include <memory>
#include <optional>

namespace belay::detail {

/// Items that have arrived, and the operations that wait for them. Whatever an operation was given but its
/// caller never took comes back here, to its place in the order.
///
/// Matching by tag searches from the front. Whatever a long search passes over is moved into an index, and so
/// is never searched again. What is indexed is therefore older than what is not.
template <class T, std::derived_from<Meter> MeterType = Meter>
class Inbox : Immovable {
public:
    /// Operations keep `owner`, of which this is a part, alive. `meter` is for push(), and may be null.
    Inbox(Scheduler& scheduler, RefCounted& owner, MeterType* meter)
        : scheduler_(scheduler), owner_(owner), meter_(meter) {}

    void push(T&& item, std::size_t cost = 0, std::uint64_t tag = 0) {
        push_result([&item] { return std::move(item); }, meter_, cost, tag);
    }
    /// Adds what `make` returns, which is constructed where it is to stay.
    template <class Make>
    void push_result(Make make, MeterType* meter, std::size_t cost, std::uint64_t tag) {
        const Label label{next_sequence_++, meter, cost, tag};
        if (discarding_) return credit(label);
        if (Request* request = request_for(tag)) return hand(*request, make, label);
        entries_.push_result([&] { return Entry{make(), label}; });
    }

    Operation<T> take() {
        auto request = make_ref<Request>(*this);
        if (sorted_) {
            hand_sorted(*request, sorted_->oldest());
        } else if (entries_.empty()) {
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
        if (Entry* sorted = sorted_ ? find_sorted(filter) : nullptr) {
            hand_sorted(*request, *sorted);
        } else if (Entry* entry = find_queued(filter)) {
            hand(*request, *entry);
            entries_.erase(entry);
        } else {
            wait_in(filtered_, *request);
        }
        return Operation<T>(std::move(request));
    }

    std::optional<T> try_take() {
        if (sorted_) return take_sorted(sorted_->oldest());
        return entries_.empty() ? std::nullopt : take_queued(entries_.front());
    }

    /// Takes back the oldest unread item with this tag.
    std::optional<T> withdraw(std::uint64_t tag) {
        if (Entry* sorted = sorted_ ? find_sorted({tag}) : nullptr) return take_sorted(*sorted);
        Entry* const entry = find_queued({tag});
        return entry == nullptr ? std::nullopt : take_queued(*entry);
    }

    /// Once what is here has been taken, operations fail with `error`. The first such error stands.
    void finish(const Error& error) noexcept {
        if (!end_) end_ = error;
        while (indexed_) unlist(indexed_->requests.front()).fail(*end_);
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
    static constexpr std::size_t longest_search = 8;

    struct Label {
        std::uint64_t sequence;
        MeterType* meter;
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
        std::uint64_t age_in_index = 0;  ///< Zero unless it is indexed.

    private:
        void destroy() noexcept override {
            if (T* item = this->untaken()) inbox_.put_back(std::move(*item), label);
            RefCounted& owner = inbox_.owner_;
            delete this;
            owner.release();
        }
        void on_cancel(Errc why) noexcept override {
            inbox_.unlist(*this);
            this->fail(Error(why));
        }
        bool uses_connection() const noexcept override { return true; }

        Inbox& inbox_;
    };

    struct IndexedRequests : Recycled {
        List<Request> requests;
        TagIndex<Request> index;
        std::uint64_t last_age = 0;
    };

    void wait_in(List<Request>& requests, Request& request) noexcept {
        if (end_) return request.fail(*end_);
        requests.push_back(request);
        request.mark_pending();
    }

    // Takes the request that should get an item with this tag off its list.
    Request* request_for(std::uint64_t tag) {
        if (Request* request = indexed_ ? indexed_request_for(tag) : nullptr) return request;
        std::size_t passed = 0;
        for (Request& request : filtered_) {
            if (matches(request.filter, tag)) {
                request.ListNode<Request>::unlink();
                index_requests(passed);
                return &request;
            }
            ++passed;
        }
        index_requests(passed);
        return plain_.empty() ? nullptr : &plain_.pop_front();
    }
    [[gnu::noinline]] Request* indexed_request_for(std::uint64_t tag) noexcept {
        Request* const request = indexed_->index.oldest_matching(tag);
        return request != nullptr ? &unlist(*request) : nullptr;
    }
    void index_requests(std::size_t passed) {
        if (passed > longest_search) index_oldest_requests(passed);
    }
    [[gnu::noinline]] void index_oldest_requests(std::size_t count) {
        if (!indexed_) indexed_ = std::make_unique<IndexedRequests>();
        for (; count > 0; --count) {
            Request& request = filtered_.front();
            indexed_->index.add(request.filter, ++indexed_->last_age, request);
            request.age_in_index = indexed_->last_age;
            indexed_->requests.push_back(request);
        }
    }
    Request& unlist(Request& request) noexcept {
        request.ListNode<Request>::unlink();
        if (request.age_in_index == 0) return request;
        indexed_->index.remove(request.filter, std::exchange(request.age_in_index, 0));
        if (indexed_->requests.empty()) indexed_.reset();
        return request;
    }

    Entry* find_queued(TagFilter filter) {
        std::size_t passed = 0;
        while (passed < entries_.size() && !matches(filter, entries_.begin()[passed].label.tag)) ++passed;
        if (passed > longest_search) sort_oldest(std::exchange(passed, 0));
        return passed < entries_.size() ? entries_.begin() + passed : nullptr;
    }
    std::optional<T> take_queued(Entry& entry) {
        std::optional<T> item(std::move(entry.item));
        credit(entry.label);
        entries_.erase(&entry);
        return item;
    }

    [[gnu::noinline]] void sort_oldest(std::size_t count) {
        for (; count > 0; --count, entries_.pop_front()) sort(std::move(entries_.front()));
    }
    void sort(Entry&& entry) {
        if (!sorted_) sorted_ = std::make_unique<SortedEntries<Entry>>();
        sorted_->add(std::move(entry));
    }
    [[gnu::noinline]] Entry* find_sorted(TagFilter filter) { return sorted_->oldest(filter); }
    [[gnu::noinline]] T take_sorted(Entry& sorted) {
        Entry entry = sorted_->remove(sorted);
        if (sorted_->empty()) sorted_.reset();
        credit(entry.label);
        return std::move(entry.item);
    }
    [[gnu::noinline]] void hand_sorted(Request& request, Entry& entry) {
        request.label = entry.label;
        request.succeed(take_sorted(entry));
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
        if (label.meter != nullptr) label.meter->on_put_back(label.cost);
        if (discarding_) return credit(label);
        Entry entry{std::move(item), label};
        if (Request* request = request_for(label.tag)) return hand(*request, entry);
        while (!entries_.empty() && entries_.front().label.sequence < label.sequence) sort_oldest(1);
        sort(std::move(entry));
    }

    static void credit(const Label& label) noexcept {
        if (label.meter != nullptr) label.meter->on_taken(label.cost);
    }

    Scheduler& scheduler_;
    RefCounted& owner_;
    MeterType* meter_;
    std::unique_ptr<SortedEntries<Entry>> sorted_;  // These two are null while they would be empty.
    std::unique_ptr<IndexedRequests> indexed_;
    Queue<Entry> entries_;
    List<Request> filtered_;
    List<Request> plain_;
    std::uint64_t next_sequence_ = 0;
    std::optional<Error> end_;
    bool discarding_ = false;
};

}  // namespace belay::detail
