// The steady state makes no heap allocation. This file replaces the program's operator new to count them.

#include "support/fixture.hpp"

#include <cstdlib>
#include <new>

// A sanitizer needs its own operator new.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define BELAY_SANITIZED
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define BELAY_SANITIZED
#endif
#endif

namespace {
thread_local std::size_t allocations = 0;
}  // namespace

#ifndef BELAY_SANITIZED
// The array and nothrow forms call these. Inlined, they would look to g++ like free() of what new gave.
[[gnu::noinline]] void* operator new(std::size_t size, std::align_val_t alignment) {
    ++allocations;
    void* block = nullptr;
    const std::size_t boundary = std::max(static_cast<std::size_t>(alignment), alignof(std::max_align_t));
    if (::posix_memalign(&block, boundary, std::max<std::size_t>(size, 1)) != 0) throw std::bad_alloc();
    return block;
}
[[gnu::noinline]] void* operator new(std::size_t size) { return operator new(size, std::align_val_t{1}); }
[[gnu::noinline]] void operator delete(void* block) noexcept { std::free(block); }
[[gnu::noinline]] void operator delete(void* block, std::size_t /*size*/) noexcept { std::free(block); }
[[gnu::noinline]] void operator delete(void* block, std::align_val_t /*alignment*/) noexcept {
    std::free(block);
}
[[gnu::noinline]] void operator delete(void* block, std::size_t /*size*/,
                                       std::align_val_t /*alignment*/) noexcept {
    std::free(block);
}
#endif

namespace belay::test {
namespace {

class SteadyState : public Conformance {
protected:
    void SetUp() override {
#ifdef BELAY_SANITIZED
        GTEST_SKIP() << "allocations cannot be counted under a sanitizer";
#endif
        BELAY_SKIP_IF_SIMULATED("steady state: its packets and events are on the heap");
        const std::size_t before = allocations;
        use_small_window();  // so that credits are returned along the way
        connect();
        ASSERT_GT(allocations, before) << "operator new is not being counted";
    }

    std::size_t allocations_in(const std::function<void()>& round) {
        const int rounds = variant.rdma ? 40 : 300;
        for (int i = 0; i < rounds; ++i) round();
        const std::size_t before = allocations;
        for (int i = 0; i < rounds; ++i) round();
        return allocations - before;
    }
};
BELAY_ON_EVERY_VARIANT(SteadyState);

TEST_P(SteadyState, MessagesAllocateNothing) {
    for (const std::size_t size : {std::size_t{8}, 20 * kib}) {
        const Buffer source = client_worker->allocate(size);
        EXPECT_EQ(allocations_in([&] {
                      Operation<Message> receive = server.receive().timeout(patience);
                      get(client.send(source).timeout(patience));
                      get(client.send(source.bytes()).timeout(patience));
                      get(std::move(receive));
                      get(server.receive().timeout(patience));
                  }),
                  0U)
            << size << " bytes";
    }
}

TEST_P(SteadyState, WritesAndReadsAllocateNothing) {
    Loan loan = share(server_worker->allocate(20 * kib));
    for (const std::size_t size : {std::size_t{8}, 20 * kib}) {
        const Buffer local = client_worker->allocate(size);
        EXPECT_EQ(allocations_in([&] {
                      get(client.write(local, loan.region).timeout(patience));
                      get(client.read(local, loan.region).timeout(patience));
                      get(client.write(local, loan.region, {.notify = 1}).timeout(patience));
                      get(loan.lease.notification().timeout(patience));
                  }),
                  0U)
            << size << " bytes";
    }
}

Task<> count_twice(Connection connection, RemoteRegion word) {
    const std::uint64_t before = co_await connection.fetch_add(word, 1).timeout(patience);
    co_await connection.compare_exchange(word, before + 1, before + 2).timeout(patience);
}

TEST_P(SteadyState, AtomicsAwaitedInTasksAllocateNothing) {
    const Loan loan = share(server_worker->allocate(8), {.access = Access::all});
    EXPECT_EQ(allocations_in([&] { get(client_worker->spawn(count_twice(client, loan.region))); }), 0U);
}

TEST_P(SteadyState, TimingOutAndCancellingAllocateNothing) {
    const Loan loan = share(server_worker->allocate(64));
    const Buffer local = client_worker->allocate(64);
    EXPECT_EQ(allocations_in([&] {
                  static_cast<void>(finish(server.receive().timeout(1us)));
                  client.read(local, loan.region).cancel();
                  get(client.flush());
              }),
              0U);
}

}  // namespace
}  // namespace belay::test
