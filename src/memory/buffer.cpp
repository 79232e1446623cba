#include <belay/buffer.hpp>
#include <belay/message.hpp>

#include "base/failure.hpp"
#include "base/rare.hpp"
#include "memory/storage.hpp"

#include <cstdint>

namespace belay {

namespace detail {

namespace {

// As the first base, this makes the region before the Storage that refers to it, and destroys the owner last.
struct AdoptedMemory {
    std::shared_ptr<const void> owner;
    Region whole;
};

class Adoption final : AdoptedMemory, public Storage, public Recycled {
public:
    Adoption(MemoryRange memory, Gpu* gpu, bool writable, std::shared_ptr<const void> owner)
        : AdoptedMemory{std::move(owner), Region(memory, gpu, writable)}, Storage(whole, true) {}

private:
    void dispose() noexcept override { delete this; }
};

/// Another state, with one more owner or one more event.
class Wrapper final : public BufferState, public Recycled {
public:
    Wrapper(Ref<BufferState> inner, std::shared_ptr<void> owner,
            std::shared_ptr<const GpuEvent> event) noexcept
        : BufferState(inner->storage(), true),
          inner(std::move(inner)),
          event(std::move(event)),
          owner_(std::move(owner)) {}

    const Ref<BufferState> inner;
    const std::shared_ptr<const GpuEvent> event;

private:
    void dispose() noexcept override { delete this; }

    std::shared_ptr<void> owner_;
};

enum class Fault { empty, read_only, busy, truncated, on_gpu };

// The errors are never destroyed, so that static destructors can still use Buffers.
const Error* constant_error(Errc code, const char* cause) { return new Error(code, cause); }

BELAY_RARE const Error* error_for(Fault fault) noexcept {
    static const std::array errors{
        constant_error(Errc::invalid_argument, "the Buffer is empty"),
        constant_error(Errc::access_denied, "the Buffer was adopted read-only"),
        constant_error(
            Errc::buffer_busy,
            "abandoned work may still touch this memory; await Worker::not_busy(), or use another Buffer"),
        constant_error(Errc::out_of_bounds, "the Buffer is part of a mapped file that has shrunk"),
        constant_error(Errc::unsupported, "this needs host memory, and the Buffer is on a GPU")};
    return errors[static_cast<std::size_t>(fault)];
}

const Error* unusable(const Buffer& buffer, bool writes) noexcept {
    if (!buffer) return error_for(Fault::empty);
    return writes && !region_of(buffer).writable() ? error_for(Fault::read_only) : nullptr;
}

}  // namespace

const Error* refusal(const Buffer& buffer, bool writes) noexcept {
    const Range whole{0, buffer.size()};
    return refusal(buffer, writes, {&whole, 1});
}

const Error* refusal(const Buffer& buffer, bool writes, std::span<const Range> parts) noexcept {
    if (const Error* error = unusable(buffer, writes)) return error;
    Storage& storage = storage_of(buffer);
    if (!storage.has_abandoned_work()) return nullptr;
    for (const Range& part : parts) {
        if (storage.refuses(range_of(buffer).part(part.offset, part.size), writes))
            return error_for(Fault::busy);
    }
    return nullptr;
}

const Error* host_refusal(const Buffer& buffer, bool writes) noexcept {
    return buffer && is_on_gpu(buffer) ? error_for(Fault::on_gpu) : refusal(buffer, writes);
}

const Error& truncated_file() noexcept { return *error_for(Fault::truncated); }

Buffer adopt_memory(MemoryRange memory, Gpu* gpu, bool writable, std::shared_ptr<const void> owner) {
    if (memory.start == VirtualAddress{} && memory.size != 0)
        raise(Errc::invalid_argument, "cannot adopt memory at a null address");
    return Internals::make<Buffer>(new Adoption(memory, gpu, writable, std::move(owner)), memory);
}

Buffer with_event(const Buffer& buffer, std::shared_ptr<const GpuEvent> event) {
    return Internals::make<Buffer>(new Wrapper(Internals::state(buffer), nullptr, std::move(event)),
                                   range_of(buffer));
}

void collect_events(const Buffer& buffer, std::vector<std::shared_ptr<const GpuEvent>>& events) {
    for (const BufferState* state = Internals::state(buffer).get(); state != &state->storage();) {
        const auto& wrapper = static_cast<const Wrapper&>(*state);
        if (wrapper.event) events.push_back(wrapper.event);
        state = wrapper.inner.get();
    }
}

}  // namespace detail

Buffer Buffer::adopt(std::span<std::byte> memory, std::shared_ptr<void> owner) {
    return detail::adopt_memory(memory, nullptr, true, std::move(owner));
}

Buffer Buffer::adopt_read_only(std::span<const std::byte> memory, std::shared_ptr<const void> owner) {
    return detail::adopt_memory(memory, nullptr, false, std::move(owner));
}

Buffer Buffer::with_owner(std::shared_ptr<void> owner) const {
    if (const Error* error = detail::unusable(*this, false)) error->raise();
    return {new detail::Wrapper(state_, std::move(owner), nullptr), bytes_};
}

Buffer Buffer::slice(std::size_t offset, std::size_t size) const {
    if (const Error* error = detail::unusable(*this, false)) error->raise();
    detail::check_bounds("Buffer", offset, size, bytes_.size);
    return {state_.get(), bytes_.part(offset, size)};
}

bool Buffer::busy() const noexcept { return state_ && state_->storage().refuses(bytes_, true); }

std::span<std::byte> Buffer::access(std::size_t offset, std::size_t size, std::size_t alignment,
                                    bool writes) const {
    if (state_) detail::check_bounds("Buffer", offset, size, bytes_.size);
    const Range part{offset, size};
    if (const Error* error = detail::refusal(*this, writes, {&part, 1})) error->raise();
    const std::span<std::byte> range = detail::host_bytes(*this).subspan(offset, size);
    if ((reinterpret_cast<std::uintptr_t>(range.data()) & (alignment - 1)) != 0) {
        detail::raise(Errc::misaligned, "offset {} of this Buffer is not aligned to {} bytes", offset,
                      alignment);
    }
    return range;
}

Buffer Message::buffer() && {
    if (!*this) detail::empty_handle("Message").raise();
    if (!small()) {
        form_ = empty;
        return std::move(buffer_);
    }
    // No pool is at hand: a message may be on another thread, or have outlived its worker.
    using Padded = std::array<std::byte, small_capacity + detail::cache_line>;
    auto block = std::allocate_shared<Padded>(detail::RecyclingAllocator<Padded>());
    void* start = block->data();
    std::size_t room = block->size();
    std::align(detail::cache_line, small_capacity, start, room);
    std::memcpy(start, small_.data(), form_);
    return Buffer::adopt({static_cast<std::byte*>(start), std::exchange(form_, empty)}, std::move(block));
}

std::span<const std::byte> Message::large_bytes() const {
    if (form_ != large) detail::empty_handle("Message").raise();
    return detail::host_bytes(buffer_);
}

void Message::too_short(std::size_t offset, std::size_t size) const {
    detail::out_of_bounds("Message", offset, size, this->size()).raise();
}

}  // namespace belay
