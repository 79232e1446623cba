// What the fuzzers share.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <span>
#include <vector>

namespace belay::fuzz {

using Blob = std::vector<std::byte>;
using View = std::span<const std::byte>;

/// Stops the fuzzer, which saves the input.
inline void check(bool holds, const char* rule) {
    if (holds) return;
    std::fprintf(stderr, "Broken rule: %s\n", rule);
    std::abort();
}

inline bool same(View first, View second) {
    return first.size() == second.size() &&
           (first.empty() || std::memcmp(first.data(), second.data(), first.size()) == 0);
}

inline void append(Blob& blob, View bytes) {
    blob.resize(blob.size() + bytes.size());
    if (!bytes.empty()) std::memcpy(&blob[blob.size() - bytes.size()], bytes.data(), bytes.size());
}

/// The bytes of plain values, end to end.
template <class... Values>
Blob blob_of(const Values&... values) {
    Blob blob;
    (append(blob, std::as_bytes(std::span(&values, 1))), ...);
    return blob;
}

/// An input, read from the front. Values beyond its end are zero.
class Input {
public:
    explicit Input(View bytes) : rest_(bytes) {}

    bool empty() const { return rest_.empty(); }
    View rest() const { return rest_; }
    View bytes(std::size_t most) {
        const View taken = rest_.first(std::min(most, rest_.size()));
        rest_ = rest_.subspan(taken.size());
        return taken;
    }
    template <class T = std::uint8_t>
    T take() {
        T value{};
        const View taken = bytes(sizeof value);
        if (!taken.empty()) std::memcpy(&value, taken.data(), taken.size());
        return value;
    }

private:
    View rest_;
};

// Each fuzzer defines these.

/// Inputs to start from. It is called once, while the process has one thread.
std::vector<Blob> make_seeds();
void run(Input input);

}  // namespace belay::fuzz
