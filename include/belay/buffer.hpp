#pragma once

#include <belay/detail/buffer_state.hpp>
#include <belay/detail/copy.hpp>
#include <belay/detail/internals.hpp>
#include <belay/detail/memory_range.hpp>
#include <belay/error.hpp>

#include <cstddef>
#include <cstring>
#include <memory>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

namespace belay {

/// A part of a Buffer.
struct Range {
    std::size_t offset, size;  ///< In bytes.
};

/// A type that means the same in another process: trivially copyable, and neither a pointer nor a view.
template <class T>
concept PlainData = std::is_trivially_copyable_v<T> && !std::is_pointer_v<std::remove_all_extents_t<T>> &&
                    !std::is_member_pointer_v<T> && !std::ranges::enable_borrowed_range<std::remove_cv_t<T>>;

/// A handle to a range of memory that transports can reach. Copies and slices keep the whole storage alive,
/// as do operations and leases. It may be used on any thread and with any worker.
class BELAY_API Buffer {
public:
    /// An empty handle. A copy refers to the same memory, and a move leaves its source empty.
    Buffer() noexcept = default;
    Buffer(const Buffer&) noexcept = default;
    Buffer& operator=(const Buffer&) noexcept = default;
    Buffer(Buffer&& other) noexcept
        : state_(std::move(other.state_)), bytes_(std::exchange(other.bytes_, {})) {}
    Buffer& operator=(Buffer&& other) noexcept {
        bytes_ = std::exchange(other.bytes_, {});
        state_ = std::move(other.state_);
        return *this;
    }
    /// Safe at any moment: the memory stays until no operation or lease can touch it.
    ~Buffer() = default;
    /// False for an empty handle, and true for a Buffer of zero bytes.
    explicit operator bool() const noexcept { return static_cast<bool>(state_); }

    /// Wraps the caller's memory, without a copy. `owner` is released once nothing can touch it.
    /// Adopt memory once and slice it: separate adoptions do not know each other's busy ranges.
    /// Errors: invalid_argument for bytes at a null address.
    static Buffer adopt(std::span<std::byte> memory, std::shared_ptr<void> owner);
    /// As adopt(), for memory that is only sent, written from or lent for reading. Any other use of it is
    /// `access_denied`.
    static Buffer adopt_read_only(std::span<const std::byte> memory, std::shared_ptr<const void> owner);
    /// Returns this range with one more owner, which is released once every handle, operation and lease made
    /// from the result is gone and fenced. A page pool can take its pages back safely that way.
    Buffer with_owner(std::shared_ptr<void> owner) const;

    /// The size in bytes, or zero for an empty handle.
    std::size_t size() const noexcept { return bytes_.size; }
    /// A part of the same memory, without a copy.
    /// Errors: out_of_bounds.
    Buffer slice(std::size_t offset, std::size_t size) const;

    /// The contents. A span is checked when it is taken, and not afterwards. It does not keep the memory
    /// alive, so that of a temporary dangles unless another handle does. Errors: buffer_busy if abandoned
    /// work may write them; unsupported for the memory of a GPU.
    std::span<const std::byte> bytes() const { return access(0, size(), 1, false); }
    /// As bytes(), for writing.
    /// Errors: buffer_busy if abandoned work may touch them at all; access_denied for read-only memory.
    std::span<std::byte> mutable_bytes() const { return access(0, size(), 1, true); }
    /// As bytes(), but gives characters.
    std::string_view text() const { return {reinterpret_cast<const char*>(bytes().data()), size()}; }

    /// Copies out the value at `offset`.
    /// Errors: out_of_bounds, misaligned, and those of bytes().
    template <PlainData T>
    T load(std::size_t offset = 0) const {
        return detail::load_unaligned<T>(access(offset, sizeof(T), alignof(T), false).data());
    }
    /// Copies `value` in at `offset`.
    /// Errors: out_of_bounds, misaligned, and those of mutable_bytes().
    template <PlainData T>
    void store(const T& value, std::size_t offset = 0) const {
        std::memcpy(access(offset, sizeof(T), alignof(T), true).data(), &value, sizeof(T));
    }
    /// The contents as elements: as bytes() if T is const, and otherwise as mutable_bytes().
    /// Errors: also out_of_bounds unless there is a whole number of them, and misaligned.
    template <PlainData T>
    std::span<T> as() const {
        const std::size_t count = (size() + sizeof(T) - 1) / sizeof(T);
        std::byte* first = access(0, count * sizeof(T), alignof(T), !std::is_const_v<T>).data();
        return {reinterpret_cast<T*>(first), count};
    }

    /// Whether abandoned work may still touch this range.
    bool busy() const noexcept;

private:
    friend struct detail::Internals;

    Buffer(detail::BufferState* state, detail::MemoryRange bytes) noexcept : state_(state), bytes_(bytes) {}
    std::span<std::byte> access(std::size_t offset, std::size_t size, std::size_t alignment,
                                bool writes) const;

    detail::Ref<detail::BufferState> state_;
    detail::MemoryRange bytes_;
};

}  // namespace belay
