// Typed access compiles only for what means the same in another process.

#include "faults/peer.hpp"

#include <array>
#include <span>
#include <string_view>

namespace belay::test {
namespace {

struct Reading {
    std::uint32_t sensor;
    std::array<float, 3> values;

    bool operator==(const Reading&) const = default;
};

struct OwnsHeapMemory {
    std::string text;
};

template <class T>
concept LoadsFromMessage = requires(Message message) { message.load<T>(); };
template <class T>
concept LoadsFromBuffer = requires(Buffer buffer) { buffer.load<T>(); };
template <class T>
concept StoresInBuffer = requires(Buffer buffer, const T& value) { buffer.store<T>(value); };
template <class T>
concept ViewsBuffer = requires(Buffer buffer) { buffer.as<T>(); };

template <class T>
constexpr int calls_that_accept =
    LoadsFromMessage<T> + LoadsFromBuffer<T> + StoresInBuffer<T> + ViewsBuffer<T>;

template <class T>
constexpr bool sendable_as_it_is = requires(Connection connection, T value) { connection.send(value); };

TEST(TypedAccess, PointersViewsAndOwnersAreRejected) {
    EXPECT_EQ(calls_that_accept<std::uint64_t>, 4);
    EXPECT_EQ(calls_that_accept<Reading>, 4);
    EXPECT_EQ(calls_that_accept<Token>, 4);

    EXPECT_EQ(calls_that_accept<int*>, 0);
    EXPECT_EQ(calls_that_accept<const char* const>, 0);
    EXPECT_EQ(calls_that_accept<int* [2]>, 0);
    EXPECT_EQ(calls_that_accept<void (*)()>, 0);
    EXPECT_EQ(calls_that_accept<std::uint32_t Reading::*>, 0);
    EXPECT_EQ(calls_that_accept<std::string_view>, 0);
    EXPECT_EQ(calls_that_accept<std::span<const int>>, 0);
    EXPECT_EQ(calls_that_accept<std::unique_ptr<int>>, 0);
    EXPECT_EQ(calls_that_accept<std::vector<int>>, 0);
    EXPECT_EQ(calls_that_accept<OwnsHeapMemory>, 0);
    EXPECT_EQ(calls_that_accept<Buffer>, 0);
    EXPECT_EQ(calls_that_accept<RemoteRegion>, 0);
}

TEST(TypedAccess, SendTakesBytesAndNeverAnObject) {
    EXPECT_TRUE(sendable_as_it_is<std::span<const std::byte>>);
    EXPECT_FALSE(sendable_as_it_is<Reading*>);
    EXPECT_FALSE(sendable_as_it_is<OwnsHeapMemory>);
}

using PlainValue = Faults;
BELAY_ON_EVERY_VARIANT(PlainValue);

TEST_P(PlainValue, MeansTheSameInAnotherProcess) {
    static constexpr Reading reading{7, {0.5F, -1, 3e9F}};
    const auto child = connect_to_process([](Worker& worker, Connection& connection) {
        const Buffer message = worker.allocate(sizeof reading);
        message.store(reading);
        worker.run(connection.send(message));
        serve(worker);
    });
    EXPECT_EQ(get(client.receive()).load<Reading>(), reading);
}

}  // namespace
}  // namespace belay::test
