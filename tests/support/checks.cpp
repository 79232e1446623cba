#include "support/checks.hpp"

#include "support/gpu.hpp"
#include "support/variant.hpp"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <stdexcept>

namespace belay::test {

void give_up(const std::string& why, Where where) {
    ADD_FAILURE_AT(where.file_name(), static_cast<int>(where.line())) << why;
    throw std::runtime_error("the test cannot go on");
}

void write_pattern(std::span<std::byte> bytes, std::uint64_t seed) {
    std::uint64_t state = (seed + 1) * 0x9e3779b97f4a7c15;
    const auto next = [&state] {
        state = state * 6364136223846793005 + 1442695040888963407;
        return (state ^ (state >> 32)) | 0x0101010101010101;
    };
    std::byte* out = bytes.data();
    std::size_t left = bytes.size();
    for (; left >= 8; left -= 8, out += 8) {
        const std::uint64_t word = next();
        std::memcpy(out, &word, 8);
    }
    const std::uint64_t word = next();
    if (left > 0) std::memcpy(out, &word, left);
}

std::vector<std::byte> pattern(std::size_t size, std::uint64_t seed) {
    std::vector<std::byte> bytes(size);
    write_pattern(bytes, seed);
    return bytes;
}

void write_pattern(const Buffer& buffer, std::uint64_t seed) {
    if (!cuda::device_of(buffer)) return write_pattern(buffer.mutable_bytes(), seed);
    overwrite(buffer, pattern(buffer.size(), seed));
}

Buffer zeroed(Worker& worker, std::size_t size) {
    return testing_gpu_memory() ? cuda::allocate(size) : worker.allocate(size);
}

Buffer patterned(Worker& worker, std::size_t size, std::uint64_t seed) {
    Buffer buffer = testing_gpu_memory() ? cuda::allocate(size) : worker.allocate_for_overwrite(size);
    write_pattern(buffer, seed);
    return buffer;
}

const void* address_of(const Buffer& buffer) {
    return cuda::device_of(buffer) ? cuda::data(buffer) : buffer.bytes().data();
}

void overwrite(const Buffer& buffer, Bytes contents) {
    const Buffer start = buffer.slice(0, contents.size());
    if (cuda::device_of(start))
        return copy_on_gpu(cuda::mutable_data(start), contents.data(), contents.size());
    std::ranges::copy(contents, start.mutable_bytes().begin());
}

void fill(const Buffer& buffer, std::uint8_t value) {
    if (cuda::device_of(buffer)) return overwrite(buffer, std::vector(buffer.size(), std::byte{value}));
    if (buffer.size() > 0) std::memset(buffer.mutable_bytes().data(), value, buffer.size());
}

Contents::Contents(const Buffer& buffer) : copy_(cuda::device_of(buffer) ? buffer.size() : 0) {
    if (cuda::device_of(buffer)) copy_on_gpu(copy_.data(), cuda::data(buffer), copy_.size());
    bytes_ = cuda::device_of(buffer) ? Bytes(copy_) : buffer.bytes();
}

Contents::Contents(const void* address, std::size_t size) : copy_(testing_gpu_memory() ? size : 0) {
    copy_on_gpu(copy_.data(), address, copy_.size());
    bytes_ = {testing_gpu_memory() ? copy_.data() : static_cast<const std::byte*>(address), size};
}

Check same(const Contents& actual_contents, const Contents& expected_contents) {
    const Bytes actual = actual_contents.bytes(), expected = expected_contents.bytes();
    if (actual.size() != expected.size()) {
        return testing::AssertionFailure() << actual.size() << " bytes, and not " << expected.size();
    }
    if (actual.empty() || std::memcmp(actual.data(), expected.data(), actual.size()) == 0) {
        return testing::AssertionSuccess();
    }
    const auto at = std::ranges::mismatch(actual, expected).in1 - actual.begin();
    return testing::AssertionFailure() << "byte " << at << " of " << actual.size() << " differs";
}

Check has_pattern(const Contents& actual, std::size_t size, std::uint64_t seed) {
    return same(actual, pattern(size, seed));
}

Check filled_with(const Contents& contents, std::uint8_t value) {
    const Bytes actual = contents.bytes();
    if (actual.empty()) return testing::AssertionSuccess();
    if (actual[0] != std::byte{value}) return testing::AssertionFailure() << "the first byte differs";
    return same(actual.subspan(1), actual.first(actual.size() - 1));
}

Buffer adopted(std::size_t size, std::weak_ptr<void>* owner) {
    if (testing_gpu_memory()) {
        const std::shared_ptr<void> segment = expandable_segment(size);
        if (owner != nullptr) *owner = segment;
        return cuda::adopt(segment.get(), size, segment);
    }
    std::shared_ptr<void> memory(std::aligned_alloc(64, size / 64 * 64 + 64), &std::free);
    std::memset(memory.get(), 0, size);
    if (owner != nullptr) *owner = memory;
    const std::span bytes(static_cast<std::byte*>(memory.get()), size);
    return Buffer::adopt(bytes, std::move(memory));
}

Check is_error(const Error* actual, const Expected& expected) {
    if (actual == nullptr) return testing::AssertionFailure() << "it succeeded";
    if (actual->code() != expected.code) {
        return testing::AssertionFailure()
               << "the error is \"" << actual->code().message() << "\": " << actual->message();
    }
    if (expected.effect && actual->effect() != *expected.effect) {
        return testing::AssertionFailure()
               << "the effect is " << (actual->effect() == Effect::none ? "none" : "unknown");
    }
    if (actual->message().empty()) return testing::AssertionFailure() << "the error has no message";
    return contains(actual->message(), expected.words);
}

Check contains(std::string_view text, std::string_view words) {
    if (text.find(words) != std::string_view::npos) return testing::AssertionSuccess();
    return testing::AssertionFailure() << '"' << text << "\" does not say \"" << words << '"';
}

Check throws(const std::function<void()>& call, const Expected& expected) {
    try {
        call();
    } catch (const Exception& exception) {
        return is_error(&exception.error(), expected);
    }
    return is_error(nullptr, expected);
}

Check holds_nothing(const Worker& worker) {
    const Stats stats = worker.stats();
    std::string left;
    const auto note = [&left](const char* name, std::size_t count) {
        if (count > 0) left += std::string(" ") + name + "=" + std::to_string(count);
    };
    note("connections", stats.connections);
    note("operations_in_flight", stats.operations_in_flight);
    note("operations_abandoned", stats.operations_abandoned);
    note("leases", stats.leases);
    note("bytes_allocated", stats.bytes_allocated);
    note("bytes_held", stats.bytes_held);
    note("bytes_for_peers", stats.bytes_for_peers);
    return left.empty() ? testing::AssertionSuccess() : testing::AssertionFailure() << "left over:" << left;
}

}  // namespace belay::test
