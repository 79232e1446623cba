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

class Claim;

/// Items that have arrived, and the operations that wait for them. Whatever an operation was given but its
/// caller never took comes back here, to its place in the order.
///
/// Matching by tag searches from the front. Whatever a long search passes over is moved into an index, and so
/// is never searched again. What is indexed is therefore older than what is not.
template <class T, std::derived_from<Meter> MeterType = Meter>
class Inbox : Immovable {
public:
    struct Label {
        std::uint64_t sequence;
        MeterType* meter;
        std::size_t cost;
        std::uint64_t tag;
    };
    /// An item, with what put_back() needs to know.
    struct Entry {
        T item;
        Label label;
    };

    /// Operations keep `owner`, of which this is a part, alive. `meter` is for push(), and may be null.
    Inbox(Scheduler& scheduler, RefCounted& owner, MeterType* meter)
        : scheduler_(scheduler), owner_(owner), meter_(meter) {}
    ~Inbox() { delete spare_; }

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
        if (!watchers_.empty()) wake_watchers();
    }

    // Shorter ways to push, which call nothing. Each returns false, having done nothing, if it would have to.

    /// They need this: no operation has a filter, and items are wanted.
    bool is_plain() const noexcept { return !indexed_ && filtered_.empty() && !discarding_; }
    bool has_plain_request() const noexcept { return !plain_.empty(); }
    /// The caller has to tell `meter` that the item was taken.
    template <class Make>
    bool try_hand_over(Make make, MeterType* meter, std::size_t cost, std::uint64_t tag) noexcept {
        if (!plain_.front().finishes_quietly()) return false;
        Request& request = plain_.pop_front();
        request.label = {next_sequence_++, meter, cost, tag};
        request.succeed_quietly(make);
        return true;
    }
    template <class Make>
    bool try_queue(Make make, MeterType* meter, std::size_t cost, std::uint64_t tag) noexcept {
        if (!watchers_.empty() || !entries_.has_room()) return false;
        entries_.push_result([&] { return Entry{make(), {next_sequence_++, meter, cost, tag}}; });
        return true;
    }

    /// How many items queue_all() can take.
    std::size_t room_to_queue() const noexcept {
        return is_plain() && plain_.empty() && watchers_.empty() ? entries_.room() : 0;
    }
    /// Adds the entry that `make` returns for each of `sources` and its sequence number.
    template <class Source, class Make>
    void queue_all(std::span<const Source> sources, Make make) noexcept {
        std::uint64_t sequence = std::exchange(next_sequence_, next_sequence_ + sources.size());
        entries_.push_results(sources, [&](const Source& source) { return make(source, sequence++); });
    }

    Operation<T> take() {
        if (spare_ == nullptr || sorted_) return take_slowly();
        if (!entries_.empty()) return take_now();
        return end_ ? take_slowly() : take_later();
    }
    Operation<T> take(TagFilter filter) {
        Ref<Request> request = make_request();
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
        if (entries_.empty()) return std::nullopt;
        return take_queued(entries_.front());
    }

    std::optional<std::uint64_t> oldest_tag() noexcept {
        if (sorted_) return sorted_->oldest().label.tag;
        return entries_.empty() ? std::nullopt : std::optional(entries_.front().label.tag);
    }

    // For operations that are built on these, and put back what their own callers never take.

    std::optional<Entry> try_take_entry(std::optional<TagFilter> filter) {
        if (Entry* sorted = !sorted_ ? nullptr : filter ? find_sorted(*filter) : &sorted_->oldest()) {
            const Label label = sorted->label;
            return Entry{take_sorted(*sorted), label};
        }
        Entry* const queued = find_queued(filter.value_or(TagFilter{0, 0}));
        if (queued == nullptr) return std::nullopt;
        const Label label = queued->label;
        return Entry{take_queued(*queued), label};
    }
    /// `taking` came from take(), and is ready.
    static Result<Entry> entry_of(Operation<T> taking) {
        const Ref request(static_cast<Request*>(Internals::state(taking).get()));
        Result<T> item = std::move(taking).take();
        if (!item) return item.error();
        return Entry{std::move(*item), request->label};
    }
    BELAY_RARE void put_back(T&& item, const Label& label) {
        if (label.meter != nullptr) label.meter->on_put_back(label.cost);
        if (discarding_) return credit(label);
        Entry entry{std::move(item), label};
        if (Request* request = request_for(label.tag)) return hand(*request, entry);
        while (!entries_.empty() && entries_.front().label.sequence < label.sequence) sort_oldest(1);
        sort(std::move(entry));
        wake_watchers();
    }
    /// Schedules `watcher` once, when an item is left unread or the inbox finishes.
    void when_unread(Runnable& watcher) noexcept { watchers_.push_back(watcher); }
    const std::optional<Error>& end() const noexcept { return end_; }

    // For an item that is to be built in the memory of the operation that will get it.

    static void set_destination(Operation<T>& taking, const Claim& memory) noexcept {
        static_cast<Request&>(*Internals::state(taking)).destination = &memory;
    }
    /// If the operation that would get this tag has memory that `suits`, promises it the next item.
    template <class Suits>
    const Claim* reserve(std::uint64_t tag, Suits suits) {
        Request* const request = first_request_for(tag);
        if (request == nullptr || request->destination == nullptr || !suits(*request->destination))
            return nullptr;
        reserved_.push_back(unlist(*request));
        return request->destination;
    }
    /// Gives the item to the operation that reserve() chose, which is still waiting.
    void push_reserved(T&& item, MeterType* meter, std::size_t cost, std::uint64_t tag) {
        Entry entry{std::move(item), {next_sequence_++, meter, cost, tag}};
        hand(reserved_.pop_front(), entry);
    }

    /// Once what is here has been taken, operations fail with `error`. The first such error stands.
    void finish(const Error& error) noexcept {
        if (!end_) end_ = error;
        while (indexed_) unlist(indexed_->requests.front()).fail(*end_);
        for (List<Request>* requests : {&reserved_, &filtered_, &plain_})
            while (!requests->empty()) requests->pop_front().fail(*end_);
        wake_watchers();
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

    class Request final : public Outcome<T>, public ListNode<Request> {
    public:
        explicit Request(Inbox& inbox) noexcept : Outcome<T>(&inbox.scheduler_), inbox_(inbox) {}

        using Outcome<T>::begin_ready, Outcome<T>::finishes_quietly, Outcome<T>::succeed_quietly;

        TagFilter filter;
        Label label;
        const Claim* destination = nullptr;
        std::uint64_t age_in_index = 0;  ///< Zero unless it is indexed.

    private:
        void destroy() noexcept override {
            if (!this->taken() || !this->has_value() || inbox_.spare_ != nullptr)
                return put_back_and_delete();
            this->reuse();
            destination = nullptr;
            inbox_.spare_ = this;
            inbox_.owner_.release();
        }
        [[gnu::noinline]] void put_back_and_delete() noexcept {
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

    Operation<T> take_now() {
        Entry& entry = entries_.front();
        Ref<Request> request(std::exchange(spare_, nullptr));
        owner_.retain();
        request->label = entry.label;
        request->begin_ready([&entry] { return std::move(entry.item); });
        entries_.drop_front();
        credit(request->label);
        return Operation<T>(std::move(request));
    }
    Operation<T> take_later() {
        Ref<Request> request(std::exchange(spare_, nullptr));
        owner_.retain();
        plain_.push_back_unlinked(*request);
        request->mark_pending();
        return Operation<T>(std::move(request));
    }
    [[gnu::noinline]] Operation<T> take_slowly() {
        Ref<Request> request = make_request();
        if (sorted_) {
            hand_sorted(*request, sorted_->oldest());
        } else if (entries_.empty()) {
            wait_in(plain_, *request);
        } else {
            hand(*request, entries_.front());
            entries_.drop_front();
        }
        return Operation<T>(std::move(request));
    }

    Ref<Request> make_request() {
        Ref<Request> request(spare_ != nullptr ? std::exchange(spare_, nullptr) : new Request(*this));
        owner_.retain();
        return request;
    }

    void wait_in(List<Request>& requests, Request& request) noexcept {
        if (end_) return request.fail(*end_);
        requests.push_back(request);
        request.mark_pending();
    }

    [[gnu::noinline]] void wake_watchers() noexcept {
        while (!watchers_.empty()) scheduler_.schedule(watchers_.pop_front());
    }

    Request* first_request_for(std::uint64_t tag) {
        if (Request* request = indexed_ ? indexed_->index.oldest_matching(tag) : nullptr) return request;
        std::size_t passed = 0;
        Request* first = plain_.empty() ? nullptr : &plain_.front();
        for (Request& request : filtered_) {
            if (matches(request.filter, tag)) {
                first = &request;
                break;
            }
            ++passed;
        }
        index_requests(passed);
        return first;
    }
    // Takes the request that should get an item with this tag off its list.
    Request* request_for(std::uint64_t tag) {
        if (!indexed_ && filtered_.empty()) return plain_.empty() ? nullptr : &plain_.pop_front();
        return request_among_filtered(tag);
    }
    [[gnu::noinline]] Request* request_among_filtered(std::uint64_t tag) {
        Request* const request = first_request_for(tag);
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
    T take_queued(Entry& entry) {
        T item(std::move(entry.item));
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

    static void credit(const Label& label) noexcept {
        if (label.meter != nullptr) label.meter->on_taken(label.cost);
    }

    Scheduler& scheduler_;
    RefCounted& owner_;
    MeterType* meter_;
    Request* spare_ = nullptr;  // Most users have one at a time, which is then never built again.
    std::unique_ptr<SortedEntries<Entry>> sorted_;  // These two are null while they would be empty.
    std::unique_ptr<IndexedRequests> indexed_;
    Queue<Entry> entries_;
    List<Request> filtered_;
    List<Request> plain_;
    List<Request> reserved_;  // It has at most one.
    List<Runnable> watchers_;
    std::uint64_t next_sequence_ = 0;
    std::optional<Error> end_;
    bool discarding_ = false;
};

}  // namespace belay::detail
