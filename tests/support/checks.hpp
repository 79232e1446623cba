#pragma once

#include <belay/belay.hpp>

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <source_location>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace belay::test {

inline constexpr std::size_t kib = 1024, mib = 1024 * kib;

using Bytes = std::span<const std::byte>;
using Check = testing::AssertionResult;
using Where = std::source_location;

/// Fails the test and unwinds it, which ASSERT cannot do from inside a helper.
[[noreturn]] void give_up(const std::string& why, Where where = Where::current());

// Memory. With BELAY_TEST_MEMORY=cuda, what these three make is on a GPU.

Buffer zeroed(Worker& worker, std::size_t size);
Buffer patterned(Worker& worker, std::size_t size, std::uint64_t seed);
/// Zeroed memory that is not the library's, aligned to 64 bytes. `owner` expires when the library lets go of
/// it.
Buffer adopted(std::size_t size, std::weak_ptr<void>* owner = nullptr);
const void* address_of(const Buffer& buffer);

// Contents, of any kind of memory. A pattern has no zero byte and does not repeat, so missing or misplaced
// bytes show.

/// Bytes for the processor to read. Those on a GPU are copied.
class Contents {
public:
    Contents(const std::convertible_to<Bytes> auto& bytes) : bytes_(bytes) {}
    Contents(const Buffer& buffer);
    /// For an address_of() that was taken earlier, of memory from the three functions above.
    Contents(const void* address, std::size_t size);
    Contents(const Contents&) = delete;
    Contents& operator=(const Contents&) = delete;
    ~Contents() = default;

    Bytes bytes() const { return bytes_; }

private:
    std::vector<std::byte> copy_;
    Bytes bytes_;
};

void write_pattern(std::span<std::byte> bytes, std::uint64_t seed);
void write_pattern(const Buffer& buffer, std::uint64_t seed);
std::vector<std::byte> pattern(std::size_t size, std::uint64_t seed);
void overwrite(const Buffer& buffer, Bytes contents);
void fill(const Buffer& buffer, std::uint8_t value);

Check same(const Contents& actual, const Contents& expected);
Check has_pattern(const Contents& actual, std::size_t size, std::uint64_t seed);
Check filled_with(const Contents& actual, std::uint8_t value);

// Failures.

/// What a failure must be. The effect and the words of the message are checked only if given.
struct Expected {
    Expected(Errc code) : code(code) {}
    Expected(Errc code, Effect effect) : code(code), effect(effect) {}
    Expected(Errc code, std::string words) : code(code), words(std::move(words)) {}

    Errc code;
    std::optional<Effect> effect;
    std::string words;
};

Check is_error(const Error* actual, const Expected& expected);
Check contains(std::string_view text, std::string_view words);
Check throws(const std::function<void()>& call, const Expected& expected);

template <class T>
Check failed(const Result<T>& result, const Expected& expected) {
    return is_error(result ? nullptr : &result.error(), expected);
}

/// Without any polling.
template <class T>
Check has_failed(Operation<T> operation, const Expected& expected) {
    if (!operation.ready()) return testing::AssertionFailure() << "it is still pending";
    return failed(std::move(operation).take(), expected);
}

/// Whether the worker has no connection, operation, lease or pool memory left.
Check holds_nothing(const Worker& worker);

}  // namespace belay::test
