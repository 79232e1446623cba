#pragma once

#include "support/fixture.hpp"
#include "support/gpu.hpp"

#include <atomic>

namespace belay::test {

/// A kernel of the user's that is still to fill some memory. It runs when the test says so.
class SlowProducer {
public:
    SlowProducer(const Buffer& memory, std::uint8_t value);
    SlowProducer(const SlowProducer&) = delete;
    SlowProducer& operator=(const SlowProducer&) = delete;
    ~SlowProducer();

    CUstream_st* stream() const { return stream_; }
    void let_it_run() { may_run_ = true; }

private:
    Buffer memory_;
    CUstream_st* stream_ = nullptr;
    std::atomic<bool> may_run_ = false;
};

/// For tests of GPU memory itself. They run with BELAY_TEST_MEMORY=cuda.
class OnGpu : public Conformance {
protected:
    static constexpr std::size_t size = 100 * kib;

    void TearDown() override;

    /// As let_run(), for workers that never come to rest, because they wait for a GPU.
    void let_time_pass(Duration duration = 15ms) { get(client_worker->sleep(duration)); }
    /// Moves some bytes each way, so that what the two ends set up on first use is out of the way.
    void warm_up(const Buffer& local, const RemoteRegion& region);

    // These need the stand-in.

    /// From now on, no queued copy starts. A test that ends releases them.
    static void hold_copies() { call_driver<void>("stand_in_hold", true); }
    static void release_copies() { call_driver<void>("stand_in_hold", false); }
    static std::size_t calls_of(const char* function) {
        return call_driver<std::size_t>("stand_in_calls", function);
    }
    static std::size_t copies_started() { return calls_of("cuMemcpyAsync") + calls_of("cuLaunchKernel"); }
    static void fail_call(const char* function, std::size_t skipped = 0) {
        constexpr int unknown_error = 999;
        call_driver<void>("stand_in_fail", function, skipped, unknown_error);
    }
};

}  // namespace belay::test

#define BELAY_SKIP_UNLESS_STAND_IN() \
    if (!is_stand_in()) GTEST_SKIP() << "a real driver cannot be held up, counted or made to fail"

// NOLINTBEGIN(bugprone-macro-parentheses): the argument names a type.
#define BELAY_GPU_SUITE(Suite) \
    using Suite = OnGpu;       \
    BELAY_ON_EVERY_VARIANT(Suite)
// NOLINTEND(bugprone-macro-parentheses)
