// Matching by tag, against plain lists. The queues get long enough to be indexed.
#include "connection/inbox.hpp"

#include "connection/host.hpp"

#include <gtest/gtest.h>

#include <list>
#include <random>

namespace belay::detail {
namespace {

class InboxModel : public testing::Test {
protected:
    struct Item {
        int number;
        std::uint64_t tag;
    };
    struct Receive {
        std::optional<TagFilter> filter;
        Operation<int> operation;
    };

    void TearDown() override {
        inbox_.finish(Error(Errc::closed));
        for (const Receive& receive : waiting_) EXPECT_TRUE(receive.operation.ready());
        waiting_.clear();
        host_->close();
    }

    void arrive(std::uint64_t tag) {
        inbox_.push(int{next_number_}, 0, tag);
        place({next_number_++, tag});
    }

    // If `keeps` is false, a receive that finds an item is dropped, which puts the item back.
    void receive(std::optional<TagFilter> filter, bool keeps) {
        Operation<int> operation = filter ? inbox_.take(*filter) : inbox_.take();
        const auto item = std::ranges::find_if(
            unread_, [&](const Item& next) { return !filter || matches(*filter, next.tag); });
        ASSERT_EQ(operation.ready(), item != unread_.end());
        if (item == unread_.end()) return waiting_.push_back({filter, std::move(operation)});
        if (!keeps) return;
        ASSERT_EQ(std::move(operation).take().value(), item->number);
        unread_.erase(item);
    }

    void cancel(std::size_t choice) {
        if (waiting_.empty()) return;
        const auto receive =
            std::next(waiting_.begin(), static_cast<std::ptrdiff_t>(choice % waiting_.size()));
        ASSERT_FALSE(receive->operation.ready());
        waiting_.erase(receive);
    }

private:
    void place(Item item) {
        auto receive = std::ranges::find_if(
            waiting_, [&](const Receive& next) { return next.filter && matches(*next.filter, item.tag); });
        if (receive == waiting_.end())
            receive = std::ranges::find_if(waiting_, [](const Receive& next) { return !next.filter; });
        if (receive == waiting_.end()) return unread_.push_back(item);
        ASSERT_TRUE(receive->operation.ready());
        ASSERT_EQ(std::move(receive->operation).take().value(), item.number);
        waiting_.erase(receive);
    }

    Ref<Host> host_{new Host({})};
    Inbox<int> inbox_{*host_, *host_, nullptr};
    std::list<Item> unread_;
    std::list<Receive> waiting_;
    int next_number_ = 0;
};

TEST_F(InboxModel, TheOldestMatchWinsHoweverManyWait) {
    std::mt19937 random(5);
    for (unsigned round = 0; round < 60'000 && !HasFailure(); ++round) {
        // Items outnumber receives for a while, and then the other way round.
        const bool flooding = round / 1000 % 2 == 0;
        const std::uint64_t mask = random() % 4 == 0 ? random() % 32 : ~std::uint64_t{0};
        if (random() % 10 < (flooding ? 7U : 2U)) {
            arrive(random() % 64);
        } else if (random() % 8 == 0) {
            cancel(random());
        } else {
            receive(random() % 8 == 0 ? std::nullopt : std::optional(TagFilter{random() % 64, mask}),
                    random() % 8 != 0);
        }
    }
}

}  // namespace
}  // namespace belay::detail
