#pragma once

#include "deferred.hpp"
#include "module.hpp"

#include <belay/message.hpp>

namespace belay::python {

/// A belay.Buffer.
struct Memory {
    explicit Memory(Buffer buffer, std::shared_ptr<void> listing = {}) noexcept
        : buffer(std::move(buffer)), listing(std::move(listing)) {}

    SweepLast sweep_last;
    Buffer buffer;
    std::shared_ptr<void> listing;  ///< While this lasts, an array over the memory is recognised as it.
};

/// A belay.Message.
struct Received : Memory {
    explicit Received(Message message) : Received(message.tag(), std::move(message)) {}

    std::uint64_t tag;

private:
    Received(std::uint64_t tag, Message&& message) : Memory(std::move(message).buffer()), tag(tag) {}
};

bool is_read_only(const Buffer& buffer);

inline std::span<const std::byte> bytes_of(const nb::bytes& bytes) noexcept {
    return std::as_bytes(std::span(bytes.c_str(), bytes.size()));
}

}  // namespace belay::python
