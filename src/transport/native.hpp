// One-sided operations that a transport performs itself, with no work from the memory's owner.
#pragma once

#include <belay/detail/recycler.hpp>
#include <belay/detail/ref.hpp>

#include "base/bytes.hpp"

#include <array>
#include <atomic>
#include <cstdint>
#include <optional>

namespace belay::detail {

class Region;

/// What lets the peer's transport reach exposed memory. The connection layer carries it, unread.
using NativeKey = std::array<std::byte, 48>;

/// Memory that the peer can reach natively. It may outlive its link.
class BELAY_API Exposure : public Recycled, Pinned {
public:
    enum class Peer {
        holds_key,  ///< It may use the key at any moment.
        let_go,     ///< It never had the key, or has promised not to use it again.
        overdue,    ///< It did not answer the recall in time, or the link has stopped.
    };

    virtual ~Exposure() = default;

    /// The key, to be sent next; none if the peer has to use the checked path after all.
    /// Needs Link::has_room().
    virtual std::optional<NativeKey> hand_out() = 0;
    /// Tries to shut the peer out. It is called until it returns true, after which nothing touches the
    /// memory. Unless the peer is overdue it must not put the connection at risk.
    virtual bool fence(Peer peer) noexcept = 0;

    virtual bool has_atomics() const noexcept = 0;
    /// The device whose atomics these are, or null if they are atomic against the processor's.
    virtual const void* atomic_domain() const noexcept { return nullptr; }
};

/// The peer's exposed memory, as this end reaches it. It may outlive its link.
class BELAY_API Import : public Recycled, Pinned {
public:
    virtual ~Import() = default;
    virtual bool has_atomics() const noexcept = 0;
};

enum class Verb : std::uint32_t { write, read, fetch_add, compare_exchange };

constexpr bool is_atomic(Verb verb) noexcept { return verb >= Verb::fetch_add; }

/// Performs an atomic with the processor, on an aligned word, and returns the previous value.
inline std::uint64_t apply_atomic(Verb verb, std::byte* address, std::uint64_t operand,
                                  std::uint64_t desired) noexcept {
    const std::atomic_ref word(*reinterpret_cast<std::uint64_t*>(address));
    if (verb == Verb::fetch_add) return word.fetch_add(operand);
    word.compare_exchange_strong(operand, desired);
    return operand;
}

/// `remote` counts from the start of the exposed memory, and has been checked against its size.
struct Extent {
    std::byte* local;
    std::size_t remote, size;
};

struct NativeRequest {
    Verb verb;
    Import* target;
    Region* local;                    ///< Holds every local address; null for atomics.
    std::span<const Extent> extents;  ///< Never empty, and within the link's limits.
    std::uint64_t operand = 0;        ///< To add, or to compare with.
    std::uint64_t desired = 0;
    std::optional<std::uint32_t> immediate{};  ///< For LinkEvents::on_immediate; needs Link::has_room().
};

struct Posted {
    enum Status {
        done,
        pending,   ///< LinkEvents::on_native_done follows.
        revoked,   ///< The lease is fenced, and nothing moved.
        declined,  ///< This import does not work; the checked path will.
        later,     ///< Only from Link::try_post: there is no room now.
    };

    Status status;
    std::uint64_t previous = 0;  ///< Of an atomic that is done.
};

/// The most extents that any link takes in one request.
constexpr std::size_t max_native_extents = 256;

}  // namespace belay::detail
