#pragma once

#include <belay/buffer.hpp>
#include <belay/detail/bulk_release.hpp>
#include <belay/detail/copy.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <span>
#include <string_view>
#include <utility>

namespace belay {

/// A number that travels with a message, for receivers to select by.
struct Tag {
    std::uint64_t value = 0;  ///< RPC and streams reserve a few values on their connections.
};

/// Matches the tags that equal `value` in the bits of `mask`.
struct TagFilter {
    std::uint64_t value = 0, mask = ~std::uint64_t{0};  ///< By default, only the same tag matches.
};

/// A received message. A small one needs no Buffer unless one is asked for. It may be used on any thread.
class BELAY_API Message {
public:
    /// An empty handle, as is one that was moved from. Connection::receive gives the others.
    Message() noexcept : small_{} {}
    [[gnu::always_inline]] Message(Message&& other) noexcept { take_from(other); }
    Message& operator=(Message&& other) noexcept {
        Message moved(std::move(other));
        clear();
        take_from(moved);
        return *this;
    }
    [[gnu::always_inline]] ~Message() { clear(); }
    /// False for an empty handle, and true for a message of zero bytes.
    explicit operator bool() const noexcept { return form_ != empty; }

    /// The contents, valid until the message is moved or destroyed.
    std::span<const std::byte> bytes() const& {
        return small() ? std::span(small_.data(), form_) : large_bytes();
    }
    /// As bytes(), but gives characters.
    std::string_view text() const& {
        const auto contents = bytes();
        return {reinterpret_cast<const char*>(contents.data()), contents.size()};
    }
    /// A view of a temporary would dangle: name the Message first.
    std::span<const std::byte> bytes() const&& = delete;
    std::string_view text() const&& = delete;

    /// Copies a value out, from any offset.
    /// Errors: out_of_bounds.
    template <PlainData T>
    T load(std::size_t offset = 0) const {
        const auto contents = bytes();
        if (offset > contents.size() || sizeof(T) > contents.size() - offset) too_short(offset, sizeof(T));
        return detail::load_unaligned<T>(contents.data() + offset);
    }

    /// The size in bytes, or zero for an empty handle.
    std::size_t size() const noexcept { return small() ? form_ : form_ == large ? buffer_.size() : 0; }
    /// The Tag that it was sent with.
    std::uint64_t tag() const noexcept { return tag_; }
    /// The contents as a Buffer; only a small message is copied. The Message is empty afterwards.
    Buffer buffer() &&;

    /// The largest message that is held inline.
    static constexpr std::size_t small_capacity = 64;

private:
    friend struct detail::Internals;
    // Any other form is the size of a small message.
    static constexpr std::size_t large = small_capacity + 1, empty = small_capacity + 2;

    Message(std::span<const std::byte> contents, Tag tag) noexcept : tag_(tag.value), form_(contents.size()) {
        static_assert(small_capacity <= detail::few_bytes);
        detail::copy_few_bytes(small_.data(), contents.data(), contents.size());
    }
    Message(Buffer&& contents, Tag tag) noexcept : tag_(tag.value), form_(contents ? large : empty) {
        hold(contents);
        detail::Internals::bytes(contents) = {};
    }

    bool small() const noexcept { return form_ <= small_capacity; }
    [[gnu::always_inline]] void take_from(Message& other) noexcept {
        tag_ = other.tag_;
        form_ = std::exchange(other.form_, empty);
        if (form_ == large) {
            hold(other.buffer_);
        } else {
            new (&small_) Small(other.small_);
        }
    }
    // It leaves the range of `contents`. A move would load that as one vector, and stall on the two stores
    // that have just made it.
    [[gnu::always_inline]] void hold(Buffer& contents) noexcept {
        using detail::Internals;
        auto start = Internals::bytes(contents).start;
        auto size = Internals::bytes(contents).size;
        asm("" : "+r"(start), "+r"(size));
        new (&buffer_) Buffer;
        Internals::bytes(buffer_) = {start, size};
        std::construct_at(&Internals::state(buffer_), std::move(Internals::state(contents)));
    }
    [[gnu::always_inline]] void clear() noexcept {
        // That is all that the Buffer's destructor would do.
        if (form_ == large) detail::release_message(*detail::Internals::state(buffer_), buffer_.size());
    }
    std::span<const std::byte> large_bytes() const;
    [[noreturn]] void too_short(std::size_t offset, std::size_t size) const;

    using Small = std::array<std::byte, small_capacity>;
    std::uint64_t tag_ = 0;
    std::size_t form_ = empty;
    union {
        Small small_;  // Zeroing it would take a fifth of a receive's time.
        Buffer buffer_;
    };
};

}  // namespace belay
