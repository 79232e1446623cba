#include "connection/leases/lease_index.hpp"

#include <gtest/gtest.h>

#include <deque>
#include <map>
#include <random>

namespace belay::detail {
namespace {

struct IndexedLease {
    void prefetch_parts() const noexcept {}
    wire::LeaseId id;
};

// Ids come back, and those of the second kind agree in all the bits that a slot keeps.
TEST(LeaseIndex, AgreesWithAMapWhateverTheOrder) {
    for (const unsigned shift : {0U, 40U}) {
        std::mt19937_64 random(shift);
        std::deque<IndexedLease> leases;
        while (leases.size() < 3000) leases.push_back({leases.size() << shift});
        LeaseIndex<IndexedLease> index;
        std::map<wire::LeaseId, IndexedLease*> model;
        std::size_t at = 0;
        for (int step = 0; step < 200'000; ++step) {
            at = (random() % 4 == 0 ? random() : at + 1) % leases.size();
            IndexedLease& lease = leases[at];
            const bool known = model.contains(lease.id);
            ASSERT_EQ(index.find(lease.id), known ? &lease : nullptr);
            if (random() % 8 < (step / 20'000 % 2 == 0 ? 1U : 7U)) {
                ASSERT_EQ(index.remove(lease.id), model.erase(lease.id) == 1);
            } else if (!known) {
                index.add(lease.id, lease);
                model[lease.id] = &lease;
            }
            ASSERT_EQ(index.size(), model.size());
        }
        index.for_each([&](IndexedLease& lease) {
            EXPECT_EQ(model.erase(lease.id), 1U);
            EXPECT_TRUE(index.remove(lease.id));
        });
        EXPECT_TRUE(model.empty());
    }
}

}  // namespace
}  // namespace belay::detail
