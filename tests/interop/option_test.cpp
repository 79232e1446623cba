#include "interop/raw.hpp"
#include "interop/spy.hpp"

namespace belay::test {
namespace {

class VerbsOption : public Raw {
protected:
    /// None is a default, and librdmacm can keep all.
    VerbsOptions unusual() const {
        return {.device = device.name,
                .port = 1,
                .gid_index = gid.index,
                .send_queue_depth = 20,
                .receive_queue_depth = 6,
                .completion_queue_depth = 63,
                .scatter_entries = 3,
                .inline_size = 96,
                .outstanding_reads = 4,
                .ack_timeout = 60ms,
                .retry_count = 5,
                .rnr_retry_count = 3,
                .rnr_timer = 100us,
                .partition_key = 0xffff,
                .service_level = 2,
                .traffic_class = 104,
                .flow_label = 0x12345};
    }

    // Of the queue pair that was made and connected last. `extra` receives are the transport's own.
    void expect_unusual_at_the_device(std::uint32_t extra = 0) const {
        EXPECT_EQ(spy.capacities.max_send_wr, 20U);
        EXPECT_EQ(spy.capacities.max_recv_wr, 6 + extra);
        EXPECT_EQ(spy.capacities.max_send_sge, 3U);
        EXPECT_EQ(spy.capacities.max_inline_data, 96U);
        EXPECT_EQ(spy.newest->send_cq->cqe, 63);
        EXPECT_EQ(spy.receiving.ah_attr.sl, 2);  // which Soft-RoCE forgets
        EXPECT_EQ(spy.receiving.ah_attr.grh.traffic_class, 104);
        EXPECT_EQ(spy.receiving.min_rnr_timer, 7);
        EXPECT_EQ(spy.sending.timeout, 14);
    }

    void expect_unusual(const verbs::QueuePairState& state) const {
        EXPECT_EQ(std::tie(state.device, state.port, state.gid_index),
                  std::tuple(device.name, 1U, gid.index));
        EXPECT_EQ(std::tie(state.outstanding_reads, state.peer_outstanding_reads), std::tuple(4U, 4U));
        EXPECT_EQ(std::tie(state.ack_timeout, state.retry_count), std::tuple(67'108'864ns, 5U));
        EXPECT_EQ(std::tie(state.rnr_timer, state.rnr_retry_count), std::tuple(120us, 3U));
        EXPECT_EQ(std::tie(state.partition_key, state.traffic_class, state.flow_label),
                  std::tuple(0xffff, 104U, 0x12345U));
    }

    Check refused(VerbsOptions options, const std::string& words) {
        if (options.device.empty()) options.device = device.name;
        return throws([&] { verbs::open(*client_worker, options); }, {Errc::unsupported, words});
    }
};

TEST_F(VerbsOption, AllReachAQueuePairThatIsConnectedByHand) {
    client_options.verbs = server_options.verbs = unusual();
    client_options.verbs.mtu = 512;
    client_options.verbs.first_sequence = 0xffffff;
    join_by_hand();
    expect_unusual_at_the_device();
    expect_unusual(near.state());
    EXPECT_EQ(std::pair(near.state().mtu, far.state().mtu), (std::pair<std::size_t, std::size_t>(512, 512)));
    EXPECT_EQ(near.state().send_sequence, 0xffffffU);
    EXPECT_EQ(far.state().receive_sequence, 0xffffffU);

    far.post_receive(server_worker->allocate(4 * kib));
    get(near.send(patterned(*client_worker, 4 * kib, 1)));
    EXPECT_TRUE(has_pattern(get(far.receive()).message(), 4 * kib, 1));
    EXPECT_TRUE(fails(near.send(client_worker->copy("unwanted")), {Errc::timed_out, "rnr_retry_count"}));
}

TEST_F(VerbsOption, AllReachAQueuePairThatIsConnectedThroughLibrdmacm) {
    client_options.verbs = server_options.verbs = unusual();
    server_options.verbs.outstanding_reads = 8;
    join();
    expect_unusual_at_the_device();
    expect_unusual(near.state());
    expect_unusual(far.state());
}

TEST_F(VerbsOption, LibrdmacmGivesTheServerTheClientsTrafficClass) {
    client_options.verbs.traffic_class = 104;
    join();
    EXPECT_EQ(far.state().traffic_class, 104U);
}

TEST_F(VerbsOption, AllReachTheTransport) {
    client_options.verbs = server_options.verbs = unusual();
    client_options.verbs.shared_receives = server_options.verbs.shared_receives = 0;
    server_options.verbs.mtu = 1024;
    connect();
    expect_unusual_at_the_device(2);
    EXPECT_TRUE(contains(client.info().reason, "MTU of 1024"));
    EXPECT_TRUE(still_connected());
}

TEST_F(VerbsOption, TheTransportGathersSegmentsThatMeetAtThePeer) {
    client_options.verbs.scatter_entries = 3;
    connect();
    const Buffer memory = server_worker->allocate(4 * kib), source = patterned(*client_worker, 8 * kib, 1);
    const Buffer copy = client_worker->allocate(8 * kib);
    const Loan loan = share(memory);
    std::array<Segment, 4> segments{};
    for (std::size_t i = 0; i < segments.size(); ++i) segments[i] = {2 * kib * (3 - i), kib * i, kib};
    get(client.write_segments(source, loan.region, segments));
    get(client.read_segments(copy, loan.region, segments));
    for (const Segment& segment : segments) {
        const Bytes expected = source.bytes().subspan(segment.local_offset, kib);
        EXPECT_TRUE(same(memory.bytes().subspan(segment.remote_offset, kib), expected));
        EXPECT_TRUE(same(copy.bytes().subspan(segment.local_offset, kib), expected));
    }
}

TEST_F(VerbsOption, TheHopLimitTakesEffectOrIsRefused) {
    start();
    near = verbs::open(*client_worker, {.device = device.name, .hop_limit = 9});
    try {
        near.connect_to(near.endpoint());
        EXPECT_EQ(near.state().hop_limit, 9U);
    } catch (const Exception& exception) {
        EXPECT_TRUE(is_error(&exception.error(), {Errc::unsupported, "hop_limit is 9, but the kernel"}));
    }
    EXPECT_EQ(spy.receiving.ah_attr.grh.hop_limit, 9);
}

TEST_F(VerbsOption, TheDefaultTimeoutFollowsThePeerTimeout) {
    client_options.peer_timeout = 1s;
    server_options.peer_timeout = 60s;
    join_by_hand();
    for (const auto& [state, wanted] : {std::pair(near.state(), 1000ms), std::pair(far.state(), 60'000ms)}) {
        const Duration all_tries = state.ack_timeout * (state.retry_count + 1);
        EXPECT_GE(all_tries, wanted * 2 / 3);
        EXPECT_LE(all_tries, wanted * 4 / 3);
    }
}

TEST_F(VerbsOption, WhatIsBeyondTheDeviceIsNamedWithItsLimit) {
    start();
    const auto at_most = [&](std::size_t limit) {
        return ", but " + device.name + " allows at most " + std::to_string(limit);
    };
    EXPECT_TRUE(refused({.device = "absent0"}, "named absent0"));
    EXPECT_TRUE(refused({.port = 9}, "port is 9, but " + device.name + " has only 1"));
    EXPECT_TRUE(refused({.gid_index = 200}, gid.address));
    EXPECT_TRUE(refused({.completion_queue_depth = 1 << 30}, at_most(device.max_completion_queue_depth)));
    EXPECT_TRUE(refused({.inline_size = 5000}, "inline_size is 5000" + at_most(512)));
    EXPECT_TRUE(refused({.outstanding_reads = 255},
                        "outstanding_reads is 255" + at_most(device.max_outstanding_reads)));
    EXPECT_TRUE(refused({.partition_key = 0x8123}, "partition_key is 0x8123, but " + device.name));

    Worker worker({.verbs = {.outstanding_reads = 255}});
    EXPECT_TRUE(throws([&] { worker.listen(address()); }, {Errc::unsupported, "outstanding_reads"}));
}

TEST_F(VerbsOption, WhatLibrdmacmDecidesIsRefusedRatherThanIgnored) {
    server_options.verbs.mtu = 256;
    listen_raw();
    Worker fussy({.verbs = {.first_sequence = 1}});
    EXPECT_TRUE(throws([&] { fussy.run(verbs::resolve(fussy, door.address())); },
                       {Errc::unsupported, "first_sequence"}));

    Operation<verbs::Connection> connecting = verbs::connect(*client_worker, door.address());
    EXPECT_TRUE(fails(get(door.next_request()).accept(), {Errc::unsupported, "mtu is 256"}));
    EXPECT_TRUE(fails(std::move(connecting), Errc::refused));
}

TEST(WithoutDevice, OptionsOutOfRangeAreNamed) {
    const std::pair<VerbsOptions, const char*> cases[] = {
        {{.port = 0}, "port is 0"},
        {{.gid_index = 256}, "gid_index is 256"},
        {{.completion_queue_depth = 100}, "completion_queue_depth is 100, below 160"},
        {{.scatter_entries = 0}, "scatter_entries is 0"},
        {{.outstanding_reads = 0}, "outstanding_reads is 0"},
        {{.ack_timeout = 0s}, "ack_timeout is 0"},
        {{.retry_count = 8}, "retry_count is 8"},
        {{.rnr_retry_count = 8}, "rnr_retry_count is 8"},
        {{.rnr_timer = 1s}, "rnr_timer is 1000000000 ns"},
        {{.mtu = 1500}, "mtu is 1500"},
        {{.partition_key = 0x8000}, "partition_key is 0x8000"},
        {{.service_level = 16}, "service_level is 16"},
        {{.traffic_class = 256}, "traffic_class is 256"},
        {{.flow_label = 1 << 20}, "flow_label is 1048576"},
        {{.hop_limit = 0}, "hop_limit is 0"},
        {{.first_sequence = 1 << 24}, "first_sequence is 16777216"},
    };
    for (const auto& bad : cases)
        EXPECT_TRUE(
            throws([&] { const Worker worker({.verbs = bad.first}); }, {Errc::invalid_argument, bad.second}));
}

}  // namespace
}  // namespace belay::test
