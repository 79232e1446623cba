// Starting, peers, refusals and stopping.
#include "fabric/rig.hpp"

#include <future>

namespace belay::fabric::test {
namespace {

using belay::test::adopted;

class Lifecycle : public OnOneProvider {
protected:
    Check cannot_start(const std::function<void(Options&)>& change, const belay::test::Expected& expected) {
        Options changed = options;
        change(changed);
        return throws([&] { Service refused(changed); }, expected);
    }

    Domain own_domain() const {
        for (const Domain& domain : domains()) {
            const EndpointOptions& ours = options.endpoint;
            if (domain.provider == ours.provider && domain.bind_address == ours.bind_address) return domain;
        }
        give_up("domains() lacks the one that the tests run on");
    }
};

TEST_F(Lifecycle, AListedDomainCanBeOpened) {
    const Domain domain = own_domain();
    options.endpoint.interface = domain.interface;
    options.endpoint.fabric = domain.fabric;
    EXPECT_TRUE(round_trip(connect(adopted(4 * kib))));
}

TEST_F(Lifecycle, TheDefaultAndTheInterfaceLoBothMeanLoopback) {
    const auto host_of = [](const Service& service) {
        return service.local_address().to_string().substr(8, 8);
    };
    EXPECT_EQ(host_of(Service()), "7f000001");
    EXPECT_EQ(host_of(Service({.endpoint = {.interface = "lo"}})), "7f000001");
}

TEST_F(Lifecycle, StartingFailsWithTheCause) {
    EXPECT_TRUE(
        cannot_start([](Options& o) { o.endpoint.provider = "pigeon"; }, {Errc::unsupported, "pigeon"}));
    EXPECT_TRUE(
        cannot_start([](Options& o) { o.endpoint.interface = "eth99"; }, {Errc::unsupported, "eth99"}));
    EXPECT_TRUE(
        cannot_start([](Options& o) { o.endpoint.fabric = "silk"; }, {Errc::unsupported, "it offers"}));
    EXPECT_TRUE(
        cannot_start([](Options& o) { o.endpoint.provider = "shm"; }, {Errc::unsupported, "no keys"}));
    EXPECT_TRUE(
        cannot_start([](Options& o) { o.endpoint.provider = ""; }, {Errc::invalid_argument, "provider"}));
    EXPECT_TRUE(
        cannot_start([](Options& o) { o.max_in_flight = 0; }, {Errc::invalid_argument, "max_in_flight"}));
    EXPECT_TRUE(cannot_start([](Options& o) { o.piece_size = 0; }, {Errc::invalid_argument, "piece_size"}));
    EXPECT_TRUE(
        cannot_start([](Options& o) { o.peer_timeout = 0s; }, {Errc::invalid_argument, "peer_timeout"}));
}

TEST_F(Lifecycle, APortThatIsTakenFailsTheStart) {
    if (!has_ip_addresses()) GTEST_SKIP() << "this provider has no ports";
    const auto port = std::stoul(service().local_address().to_string().substr(4, 4), nullptr, 16);
    const Errc code = on_verbs() ? Errc::unsupported : Errc::device_error;
    EXPECT_TRUE(cannot_start([&](Options& o) { o.endpoint.port = static_cast<std::uint16_t>(port); },
                             {code, "in use"}));
}

TEST_F(Lifecycle, AnAddressOfAnotherKindIsRejected) {
    const auto add_peer = [&](std::size_t size) {
        service().add_peer(1, Address(std::vector<std::byte>(size)));
    };
    EXPECT_TRUE(throws([&] { add_peer(0); }, {Errc::invalid_argument, "has 0 bytes"}));
    if (!has_ip_addresses()) return;
    EXPECT_TRUE(throws([&] { add_peer(32); }, {Errc::invalid_argument, "has 32 bytes"}));
    EXPECT_TRUE(throws([&] { add_peer(16); }, {Errc::invalid_argument, "another family"}));
}

TEST_F(Lifecycle, AClientKeepsItsAddressUntilItIsRemoved) {
    const Remote first = connect(adopted(4 * kib)), second = connect(adopted(4 * kib));
    service().add_peer(first.id, first.memory.address);
    EXPECT_TRUE(throws([&] { service().add_peer(first.id, second.memory.address); },
                       {Errc::invalid_argument, "remove_peer"}));
    EXPECT_TRUE(round_trip(first));

    service().remove_peer(first.id);
    service().add_peer(first.id, second.memory.address);
    EXPECT_TRUE(round_trip({first.id, second.memory}));
}

TEST_F(Lifecycle, ClientsMayShareAnAddress) {
    const Remote first = connect(adopted(4 * kib));
    const Remote second = add(first.memory);
    ASSERT_EQ(service().remove_peer(first.id).wait_for(patience), std::future_status::ready);
    EXPECT_TRUE(round_trip(second));

    ASSERT_EQ(service().remove_peer(second.id).wait_for(patience), std::future_status::ready);
    EXPECT_TRUE(round_trip(add(first.memory)));
    EXPECT_EQ(service().remove_peer(99).wait_for(0s), std::future_status::ready);
}

TEST_F(Lifecycle, RequestsThatMakeNoSenseAreRefused) {
    struct OnlySource {
        std::span<const std::byte> source() const { return {}; }
    };
    const Remote client = connect(adopted(kib)), other = connect(adopted(kib));
    EXPECT_TRUE(
        failed(write({99, client.memory}, Blob(1)).wait().outcome, {Errc::invalid_argument, "add_peer"}));
    EXPECT_TRUE(failed(write({client.id, other.memory}, Blob(1)).wait().outcome,
                       {Errc::invalid_argument, "and advertises"}));
    EXPECT_TRUE(failed(read(client, OnlySource{}).wait().outcome, {Errc::invalid_argument, "destination()"}));
}

TEST_F(Lifecycle, AStoppedServiceGivesTheRequestBackWhole) {
    const Remote client = connect(adopted(kib)).at(8);
    service().stop();
    Transfer<Blob> transfer = write(client, Blob(pattern(100, 1), &fates[0]), {7, 3s, true});
    const std::optional<Refusal<Blob>> refusal = transfer.take_refusal();
    ASSERT_TRUE(refusal);
    EXPECT_FALSE(transfer);
    EXPECT_TRUE(belay::test::is_error(&refusal->error, {Errc::closed, Effect::none}));

    const Request<Blob>& request = refusal->request;
    EXPECT_EQ(request.client, client.id);
    EXPECT_EQ(request.advertisement, client.memory);
    EXPECT_EQ(request.direction, Direction::to_client);
    EXPECT_EQ(request.options.trace_id, 7U);
    EXPECT_EQ(request.options.timeout, 3s);
    EXPECT_TRUE(request.options.checksum);
    EXPECT_TRUE(same(request.context.bytes(), pattern(100, 1)));
    EXPECT_EQ(fates[0].started + fates[0].destroyed, 0);
}

TEST_F(Lifecycle, AStoppedServiceStaysSafeToCall) {
    const Remote client = connect(adopted(kib));
    std::array<std::byte, 8> storage{};
    service().register_storage(storage);
    service().stop();
    service().stop();
    EXPECT_TRUE(throws([&] { service().add_peer(2, client.memory.address); }, Errc::closed));
    EXPECT_TRUE(throws([&] { service().register_storage(storage); }, Errc::closed));
    EXPECT_TRUE(service().invalidate(storage));
    EXPECT_EQ(service().remove_peer(client.id).wait_for(0s), std::future_status::ready);
}

TEST_F(Lifecycle, GraceLetsAcceptedTransfersFinish) {
    options.max_in_flight = 1;
    const Remote client = connect(adopted(mib));
    std::vector<Transfer<Blob>> transfers(20);
    for (Transfer<Blob>& transfer : transfers) transfer = write(client, Blob(mib));
    service().stop(Duration::max());
    destroy_service();
    for (Transfer<Blob>& transfer : transfers) {
        EXPECT_TRUE(transfer.ready());
        EXPECT_TRUE(succeeds(std::move(transfer)));
    }
}

TEST_F(Lifecycle, ATargetChecksWhatItIsGiven) {
    Target target(options.endpoint);
    const std::vector<std::byte> constant = pattern(kib, 1);
    EXPECT_TRUE(throws([&] { target.expose(Buffer()); }, {Errc::invalid_argument, "empty"}));
    EXPECT_TRUE(throws([&] { target.expose(adopted(kib), Access::all); }, {Errc::unsupported, "atomics"}));
    EXPECT_TRUE(
        throws([&] { target.expose(Buffer::adopt_read_only(constant, nullptr)); }, Errc::access_denied));
    EXPECT_TRUE(throws([&] { target.add_peer(Address()); }, Errc::invalid_argument));
}

TEST_F(Lifecycle, ATargetHoldsItsMemoryUntilItIsGone) {
    std::weak_ptr<void> owner;
    std::optional<Target> target(std::in_place, options.endpoint);
    const Advertisement memory = target->expose(adopted(4 * kib, &owner));
    EXPECT_EQ(memory.address, target->local_address());
    EXPECT_TRUE(round_trip(add(memory)));
    EXPECT_FALSE(owner.expired());
    target.reset();
    EXPECT_TRUE(owner.expired());
}

}  // namespace
}  // namespace belay::fabric::test
