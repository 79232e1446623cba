// Making buffers of GPU memory, and rule G1: the processor never touches it.

#include "gpu/rig.hpp"

#include <belay/rpc.hpp>
#include <belay/stream.hpp>
#include <belay/ucx.hpp>

#include <csignal>

namespace belay::test {
namespace {

const Expected needs_host_memory(Errc::unsupported, "host memory");

// What concerns no transport runs on each too, as that is how the suites are started.
BELAY_GPU_SUITE(GpuBuffer);

TEST_P(GpuBuffer, AllocatedMemoryIsZeroedAndKnowsItsDevice) {
    const auto count = static_cast<int>(cuda::devices().size());
    for (int device = 0; device < std::min(count, 2); ++device) {
        const Buffer memory = cuda::allocate(5000, device);
        EXPECT_EQ(cuda::device_of(memory.slice(1, 2)), device);
        EXPECT_EQ(cuda::data(memory.slice(7, 1)), static_cast<const char*>(cuda::data(memory)) + 7);
        EXPECT_TRUE(filled_with(memory, 0));
    }
    EXPECT_EQ(cuda::allocate(0).size(), 0U);
    EXPECT_TRUE(throws([&] { cuda::allocate(1, count); }, {Errc::invalid_argument, "there is no GPU"}));
    EXPECT_TRUE(throws([] { cuda::allocate(std::size_t{1} << 50); }, {Errc::out_of_memory, "on GPU 0"}));
}

TEST_P(GpuBuffer, AdoptedMemoryKeepsItsOwnerAndMayCrossMappings) {
    std::weak_ptr<void> owner;
    Buffer tail = adopted(5 * mib, &owner).slice(mib, 4 * mib);
    EXPECT_EQ(cuda::device_of(tail), 0);
    EXPECT_FALSE(owner.expired());
    tail = {};
    EXPECT_TRUE(owner.expired());
}

TEST_P(GpuBuffer, WhatCannotBeAdoptedIsNamed) {
    const Buffer ordinary = cuda::allocate(4 * mib);
    const std::shared_ptr<void> segment = expandable_segment(mib);
    std::array<std::byte, 8> host{};
    void* managed = nullptr;
    cu("cuMemAllocManaged", &managed, std::size_t{4096}, 1U);

    const auto adopting = [](void* address, std::size_t size) {
        return [=] { cuda::adopt(address, size, nullptr); };
    };
    EXPECT_TRUE(throws(adopting(host.data(), 8), {Errc::invalid_argument, "Buffer::adopt()"}));
    EXPECT_TRUE(throws(adopting(nullptr, 8), {Errc::invalid_argument, "not device memory"}));
    EXPECT_TRUE(throws(adopting(managed, 8), {Errc::unsupported, "managed"}));
    EXPECT_TRUE(
        throws(adopting(cuda::mutable_data(ordinary), 5 * mib), {Errc::invalid_argument, "ends after"}));
    EXPECT_TRUE(throws(adopting(segment.get(), SIZE_MAX), {Errc::invalid_argument, "ends after"}));
    EXPECT_EQ(cuda::adopt(nullptr, 0, nullptr).size(), 0U);
    cu("cuMemFree_v2", managed);
}

TEST_P(GpuBuffer, HostMemoryAndEmptyHandlesAreRefusedWhereAGpuIsMeant) {
    start();
    const Buffer host = client_worker->allocate(8);
    EXPECT_FALSE(cuda::device_of(host) || cuda::device_of({}));
    EXPECT_TRUE(throws([&] { cuda::data(host); }, {Errc::invalid_argument, "not in a GPU"}));
    EXPECT_TRUE(throws([&] { cuda::after_stream(host, nullptr); }, {Errc::invalid_argument, "not in a GPU"}));
    EXPECT_TRUE(throws([] { cuda::mutable_data({}); }, {Errc::invalid_argument, "empty"}));
    EXPECT_TRUE(
        throws([] { cuda::after_event(cuda::allocate(8), nullptr); }, {Errc::invalid_argument, "null"}));
}

TEST_P(GpuBuffer, TheAddressIsRefusedWhileTheMemoryIsBusy) {
    connect();
    const Loan loan = share(cuda::allocate(64));
    const Buffer target = cuda::allocate(64), source = cuda::allocate(64);
    stall(server_worker);
    client.read(target, loan.region).detach();
    client.write(source, loan.region).detach();
    EXPECT_TRUE(throws([&] { cuda::data(target); }, Errc::buffer_busy));
    EXPECT_TRUE(throws([&] { cuda::mutable_data(source); }, Errc::buffer_busy));
    EXPECT_NO_THROW(cuda::data(source));
}

TEST_P(GpuBuffer, AForkedChildIsToldWhyAndLeavesItsParentsMemoryAlone) {
    Buffer memory = cuda::after_stream(cuda::allocate(64), nullptr);
    fill(memory, 7);
    const Process child([&] {
        EXPECT_TRUE(throws([] { cuda::allocate(8); }, {Errc::unsupported, "forked"}));
        EXPECT_TRUE(throws([&] { cuda::after_stream(memory, nullptr); }, {Errc::unsupported, "forked"}));
        if (!variant.in_module()) {
            connect();
            EXPECT_TRUE(fails(client.send(memory), {Errc::unsupported, "forked"}));
            EXPECT_TRUE(fails(client.lend(memory), {Errc::unsupported, "forked"}));
        }
        memory = {};
    });
    EXPECT_EQ(exit_status(child), 0);
    EXPECT_TRUE(filled_with(memory, 7));
}

BELAY_GPU_SUITE(G1);

// Without this, none of the suites would show anything about the rule.
TEST_P(G1, TouchingDeviceMemoryKillsTheProcess) {
    const Process child([] {
        const Buffer memory = cuda::allocate(64);
        std::signal(SIGSEGV, SIG_DFL);  // A sanitizer has a handler.
        static_cast<void>(*static_cast<const volatile char*>(cuda::data(memory)));
    });
    EXPECT_EQ(exit_status(child), 128 + SIGSEGV);
}

TEST_P(G1, AskingForItsBytesIsAnError) {
    connect();
    const Buffer memory = cuda::allocate(64);
    EXPECT_TRUE(throws([&] { memory.bytes(); }, needs_host_memory));
    EXPECT_TRUE(throws([&] { memory.mutable_bytes(); }, needs_host_memory));
    EXPECT_TRUE(throws([&] { memory.text(); }, needs_host_memory));
    EXPECT_TRUE(throws([&] { memory.load<int>(); }, needs_host_memory));
    EXPECT_TRUE(throws([&] { memory.store(1); }, needs_host_memory));
    EXPECT_TRUE(throws([&] { memory.as<const int>(); }, needs_host_memory));

    get(client.send("small"));
    const Message message = get(server.receive_into(memory));
    EXPECT_EQ(message.size(), 5U);
    EXPECT_TRUE(throws([&] { message.bytes(); }, needs_host_memory));
    EXPECT_TRUE(throws([&] { message.load<char>(); }, needs_host_memory));
}

// The small sizes are those that would be copied inline, and the large ones those that would be lent.
TEST_P(G1, NoPathTouchesItWhateverTheSizeAndTheOtherEnd) {
    connect();
    const auto make = [this](bool on_gpu, std::size_t length) {
        return on_gpu ? cuda::allocate(length) : client_worker->allocate(length);
    };
    for (const std::size_t length : {std::size_t{1}, std::size_t{64}, 3 * kib, 600 * kib}) {
        for (const auto& [near_on_gpu, far_on_gpu] : {std::pair(true, true), {true, false}, {false, true}}) {
            SCOPED_TRACE(testing::Message() << length << " bytes, on a GPU: " << near_on_gpu << far_on_gpu);
            const Buffer near = make(near_on_gpu, length), far = make(far_on_gpu, length);
            get(client_worker->prepare(near));
            for (const Path path : {Path::automatic, Path::checked}) {
                Loan loan = share(far, {.path = path});
                write_pattern(near, 1);
                get(client.write(near, loan.region, {.notify = 1}));
                get(loan.lease.notification());
                EXPECT_TRUE(has_pattern(far, length, 1));
                write_pattern(far, 2);
                get(client.read(near, loan.region));
                EXPECT_TRUE(has_pattern(near, length, 2));
                get(loan.lease.revoke());
            }
            write_pattern(near, 3);
            Operation<void> send = client.send(near);
            get(server.receive_into(far));
            EXPECT_TRUE(has_pattern(far, length, 3));
            get(std::move(send));
        }
    }
}

TEST_P(G1, AMessageOrALeaseMayMixHostMemoryAndSeveralGpus) {
    connect();
    const int last = static_cast<int>(cuda::devices().size()) - 1;
    const std::vector parts{cuda::allocate(4 * kib), cuda::allocate(4 * kib), server_worker->allocate(100),
                            cuda::allocate(70 * kib, last), adopted(3)};
    constexpr std::size_t length = (78 * kib) + 103;
    const Lease lease = get(server.lend_buffers(parts, {.path = Path::checked}));
    const RemoteRegion region = get(client.open(lease.token()));
    const Buffer copy = cuda::allocate(length);
    get(client.write(patterned(*client_worker, length, 1), region));
    get(client.read(copy, region));
    EXPECT_TRUE(has_pattern(copy, length, 1));
    EXPECT_TRUE(same(parts[2], copy.slice(8 * kib, 100)));

    Operation<void> send = server.send(parts);
    EXPECT_TRUE(has_pattern(get(client.receive()).buffer(), length, 1));
    get(std::move(send));
}

TEST_P(G1, AtomicsAreRefused) {
    connect();
    const Buffer word = cuda::allocate(8);
    const Loan loan = share(word, {.access = Access::all});
    EXPECT_TRUE(fails(client.fetch_add(loan.region, 1), needs_host_memory));
    EXPECT_TRUE(fails(client.compare_exchange(loan.region, 0, 1), {Errc::unsupported, Effect::none}));
    EXPECT_TRUE(still_connected());
    EXPECT_TRUE(filled_with(word, 0));
}

TEST_P(G1, AStreamSendsItButDoesNotReadIntoIt) {
    connect();
    Stream writer(client), reader(server);
    const Buffer memory = patterned(*client_worker, 100, 1), host = server_worker->allocate(100);
    get(writer.write(memory));
    EXPECT_TRUE(fails(reader.read_exactly(memory), needs_host_memory));
    get(reader.read_exactly(host));
    EXPECT_TRUE(has_pattern(host, 100, 1));
}

TEST_P(G1, PlainUcxRefusesIt) {
    if (variant.transport != "ucx") GTEST_SKIP() << "it needs the ucx module";
    start();
    ucx::Context context = ucx::open(*client_worker, {.devices = "lo"});
    const Buffer memory = cuda::allocate(64);
    EXPECT_TRUE(has_failed(context.tag_receive(memory, {}), needs_host_memory));
    EXPECT_TRUE(throws([&] { static_cast<void>(context.expose(memory)); }, needs_host_memory));
    context.abort();
}

Task<rpc::Reply> fill_attachment(rpc::Request&& request) {
    const Buffer source = cuda::allocate(request.regions.at(0).size());
    write_pattern(source, 1);
    co_await request.connection.write(source, request.regions.at(0));
    co_return rpc::Reply();
}

Task<rpc::Reply> reply_from_gpu(rpc::Request&& /*request*/) { co_return rpc::Reply(cuda::allocate(8)); }

TEST_P(G1, ACallLendsItButHasNoBodyThere) {
    connect();
    rpc::Server service(*server_worker);
    service.add("fill", fill_attachment);
    service.add("body", reply_from_gpu);
    service.serve(std::exchange(server, {}));
    rpc::Client caller(client);

    const Buffer memory = cuda::allocate(10 * kib);
    const std::array attachments{rpc::Attachment{memory, {.access = Access::write}}};
    get(caller.call("fill", "", {.lend = attachments}));
    get(client_worker->settled(memory));
    EXPECT_TRUE(has_pattern(memory, memory.size(), 1));
    EXPECT_TRUE(fails(caller.call("fill", memory), needs_host_memory));
    EXPECT_TRUE(fails(caller.call("body", ""), needs_host_memory));
}

}  // namespace
}  // namespace belay::test
