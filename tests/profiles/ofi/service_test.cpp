// What the transfer service does differently on EFA and on Slingshot.
#include "fabric/rig.hpp"
#include "profiles/ofi/profile.hpp"

#include <algorithm>

namespace belay::fabric::test {
namespace {

using belay::test::adopted;
using belay::test::profile::Controls;
using belay::test::profile::controls;

class ServiceOnEfa : public testing::Test, public Rig {
protected:
    ServiceOnEfa() : Rig("efa") {}
    void TearDown() override {
        controls().efa_rdma = Controls::Rdma::reads_and_writes;
        controls().efa_places_late = false;
    }
};

TEST_F(ServiceOnEfa, TheProvidersNameIsEnoughAndTheClientNeedNotKnowTheService) {
    Target target({.provider = "efa"});
    options.endpoint = {.provider = "efa"};
    EXPECT_TRUE(round_trip(add(target.expose(adopted(4 * kib)))));
}

TEST_F(ServiceOnEfa, TheDirectFabricIsListedAndUsedWhenItIsNamed) {
    EXPECT_EQ(std::ranges::count(domains(), "efa-direct", &Domain::fabric), 1);
    options.endpoint.fabric = "efa-direct";
    Target target(options.endpoint);
    const Remote client = add(target.expose(adopted(4 * kib)));
    EXPECT_TRUE(failed(finish(write(client, Blob(8))).outcome, Errc::peer_lost));
    target.add_peer(service().local_address());
    EXPECT_TRUE(round_trip(client));
}

TEST_F(ServiceOnEfa, APortIsRefusedWithTheReason) {
    options.endpoint.port = 7000;
    EXPECT_TRUE(throws([&] { service(); }, {Errc::invalid_argument, "efa has no ports"}));
}

TEST_F(ServiceOnEfa, AWriteIsInMemoryWhenItResolvesAlthoughTheDeviceAnswersSooner) {
    controls().efa_places_late = true;
    options.piece_size = kib;
    for (const char* fabric : {"efa", "efa-direct"}) {
        options.endpoint.fabric = fabric;
        const Buffer memory = adopted(3 * kib);
        EXPECT_TRUE(succeeds(write(connect(memory), Blob(pattern(3 * kib, 1)))));
        EXPECT_TRUE(same(memory.bytes(), pattern(3 * kib, 1))) << fabric;
        destroy_service();
    }
}

TEST_F(ServiceOnEfa, AClientThatAllowsOnlyWritesIsStillWrittenTo) {
    const Buffer memory = adopted(kib);
    Target target(options.endpoint);
    const Remote client = add(target.expose(memory, Access::write));
    EXPECT_TRUE(succeeds(write(client, Blob(pattern(kib, 1)))));
    EXPECT_TRUE(same(memory.bytes(), pattern(kib, 1)));
    EXPECT_TRUE(failed(finish(read(client, Blob(8))).outcome, Errc::access_denied));
    EXPECT_TRUE(failed(finish(write(client.at(kib), Blob(8))).outcome, Errc::access_denied));
}

TEST_F(ServiceOnEfa, AWrongKeyDoesNotAbortATargetThatEmulates) {
    controls().efa_rdma = Controls::Rdma::none;
    Target target(options.endpoint);
    const Advertisement memory = target.expose(adopted(4 * kib));
    Rig careless("efa");
    const std::size_t refused = controls().refused_requests;
    const Transfer<Blob> beyond = careless.write(careless.add(memory.at(4 * kib)), Blob(8));
    await_that([&] { return controls().refused_requests > refused; });
    EXPECT_TRUE(round_trip(add(memory)));

    // Nothing ever answers that write, so the endpoint cannot close.
    careless.service().stop();
    EXPECT_TRUE(beyond.wait_for(0s));
}

TEST(ServiceOnADevice, NothingIsCachedUnlessTheProgramAsks) {
    for (const char* provider : {"efa", "cxi"}) {
        for (const bool asks : {false, true}) {
            Rig rig(provider);
            rig.options = {.endpoint = {.provider = provider}};
            if (asks) rig.options.cache_on_devices = true;
            std::vector<std::byte> memory(kib);
            EXPECT_TRUE(
                succeeds(rig.write(rig.connect(adopted(kib)), Hook{[&] { return std::span(memory); }})));
            EXPECT_EQ(rig.service().cache_stats().entries, asks ? 1U : 0U) << provider;
            EXPECT_TRUE(rig.service().invalidate(memory));
        }
    }
}

TEST(ServiceOnSlingshot, AKeyOpensOnlyWhatWasExposed) {
    Rig rig("cxi");
    const Buffer memory = adopted(2 * kib);
    const Remote client = rig.connect(memory.slice(0, kib));
    EXPECT_FALSE(finish(rig.write(client.at(kib), Blob(pattern(8, 1)))).outcome);
    EXPECT_TRUE(belay::test::filled_with(memory.bytes(), 0));
}

}  // namespace
}  // namespace belay::fabric::test
