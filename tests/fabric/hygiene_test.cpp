// What the service must not do to the process that it is in.
#include "fabric/rig.hpp"
#include "support/process.hpp"

#include <dlfcn.h>

#include <csignal>
#include <ctime>
#include <filesystem>
#include <thread>

namespace belay::fabric::test {
namespace {

using belay::test::adopted;

using Handlers = std::array<void (*)(int), NSIG>;

Handlers signal_handlers() noexcept {
    Handlers handlers{};
    for (int number = 1; number < NSIG; ++number) {
        struct sigaction action{};
        if (sigaction(number, nullptr, &action) == 0) handlers[number] = action.sa_handler;
    }
    return handlers;
}

// Before main, and so before any test has had libfabric loaded.
const Handlers handlers_at_start = signal_handlers();
const bool libfabric_loaded_at_start = dlopen("libfabric.so.1", RTLD_LAZY | RTLD_NOLOAD) != nullptr;

std::ptrdiff_t open_descriptors() {
    return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

class Hygiene : public OnEachProvider {};
BELAY_ON_EACH_PROVIDER(Hygiene);

TEST_P(Hygiene, LibfabricIsLoadedOnFirstUseAndLeavesSignalHandlersAlone) {
    EXPECT_FALSE(libfabric_loaded_at_start);
    EXPECT_FALSE(domains().empty());
    EXPECT_TRUE(round_trip(connect(adopted(4 * kib))));
    EXPECT_EQ(signal_handlers(), handlers_at_start);
}

TEST_P(Hygiene, NothingIsPrintedAndNoDescriptorIsLeft) {
    const auto use_and_misuse = [] {
        Rig rig(GetParam());
        Remote client = rig.connect(adopted(4 * kib));
        EXPECT_TRUE(rig.round_trip(client));
        client.memory.key ^= 0x55;
        EXPECT_FALSE(finish(rig.write(client, Blob(8))).outcome);
    };
    testing::internal::CaptureStdout();
    testing::internal::CaptureStderr();
    use_and_misuse();  // libfabric keeps some descriptors from its first use on
    const std::ptrdiff_t before = open_descriptors();
    use_and_misuse();
    const std::ptrdiff_t after = open_descriptors();
    EXPECT_EQ(testing::internal::GetCapturedStderr() + testing::internal::GetCapturedStdout(), "");
    EXPECT_EQ(after, before);
}

// Spinning would take all of the time that the machine can spare, and sleeping takes about a hundredth.
TEST_P(Hygiene, NeitherEndSpinsWhenIdleOrWaitingForAStalledClient) {
    EXPECT_TRUE(round_trip(connect(adopted(4 * kib))));
    PlainClient process(options.endpoint);
    const Remote stalled = connect(process.memory());
    process.stop();
    const Transfer<Blob> waiting = read(stalled, Blob(8));

    const std::clock_t before = std::clock();
    std::this_thread::sleep_for(400ms);
    EXPECT_LT(std::clock() - before, CLOCKS_PER_SEC / 10);
}

TEST_P(Hygiene, AForkedChildMayDestroyWhatItInherited) {
    std::optional<Target> target(std::in_place, options.endpoint);
    const Remote client = connect(target->expose(adopted(4 * kib)));
    const belay::test::Process child([&] {
        EXPECT_TRUE(
            throws([&] { static_cast<void>(write(client, Blob(1))); }, {Errc::invalid_argument, "fork"}));
        destroy_service();
        target.reset();
    });
    await_that([&] { return child.status().has_value(); });
    EXPECT_EQ(child.status(), 0);
    EXPECT_TRUE(round_trip(client));
}

TEST_P(Hygiene, AForkedChildWithThreadsMayDestroyAServiceThatACallbackStopped) {
    std::optional<Target> target(std::in_place, options.endpoint);
    const Remote client = connect(target->expose(adopted(4 * kib)));
    std::atomic<pid_t> delivery_thread = 0;
    write(client, Blob(1)).then([&](auto) {
        service().stop();
        delivery_thread = gettid();
    });
    await_that([&] { return delivery_thread != 0 && tgkill(getpid(), delivery_thread, 0) != 0; });

    // The child's threads get the stacks, and so the ids, that its parent's had.
    const belay::test::Process child([&] {
        for (int count = 0; count < 8; ++count) std::thread(pause).detach();
        destroy_service();
    });
    await_that([&] { return child.status().has_value(); });
    EXPECT_EQ(child.status(), 0);
}

}  // namespace
}  // namespace belay::fabric::test
