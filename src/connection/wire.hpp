// The heads of frames. docs/wire.md tells how they are used.
#pragma once

#include <belay/buffer.hpp>
#include <belay/lease.hpp>

#include "transport/link.hpp"

#include <bit>
#include <cstdint>

namespace belay::detail::wire {

static_assert(std::endian::native == std::endian::little && sizeof(std::size_t) == sizeof(std::uint64_t),
              "frames are sent as they lie in the memory of a 64-bit little-endian machine");

enum class Kind : std::uint32_t {
    message = 1,
    message_part,
    credit,
    need,
    no_credit,
    reclaim,
    waive,
    write,
    read,
    atomic,
    notify_target,
    open,
    request_region,
    hand_back,
    reply,
    read_data,
    pages,
    grant,
    recall,
    release,
    close,
    close_ack,
    whole_message,
    full,  ///< It needs Ability::rpc_lanes.
};

/// What an end can do beyond version 1. Each is used only if both ends announce it in the handshake.
enum Ability : std::uint64_t {
    pulses = 1,          ///< Through a relay, it sends pings whether or not its worker is polled.
    rpc_lanes = 2,       ///< Calls and answers have credit of their own, and pass messages that find no room.
    lease_ends = 4,      ///< Grants and recalls say what may end a lease, and what did.
    rpc_extras = 16,     ///< A reply can lend memory, and a failure carries the application's code.
    greetings = 32,      ///< The client may send a greeting before its first proposal.
    lent_messages = 64,  ///< A message may be lent to its receiver, which reads it.
    gpu_memory = 128,    ///< A grant may be of memory on a GPU, and have a key to it.
    rails = 256,         ///< The client may list its ports, and a connection may have several rails.
};
constexpr std::uint64_t our_abilities =
    pulses | rpc_lanes | lease_ends | rpc_extras | greetings | lent_messages | gpu_memory | rails;

using LeaseId = std::uint64_t;

inline LeaseId id_of(const Token& token) noexcept { return load_unaligned<LeaseId>(token.bytes.data()); }

/// The most ranges after a head, and the most bytes of text after a reply.
constexpr std::size_t max_ranges = 128;
constexpr std::size_t max_text = 512;
/// The most requests that may await a reply.
constexpr std::size_t max_requests = 1024;
/// The most runs of pages in a grant.
constexpr std::size_t max_page_runs = std::size_t{1} << 20;

/// Each lane has its own credit.
enum class Lane : std::uint16_t { messages, notifications, offers, calls, answers };
constexpr std::size_t lane_count = 5;

/// Those that carry messages.
inline constexpr std::array message_lanes{Lane::messages, Lane::calls, Lane::answers};
constexpr bool carries_messages(Lane lane) noexcept {
    return lane == Lane::messages || lane == Lane::calls || lane == Lane::answers;
}
constexpr std::size_t message_lane_index(Lane lane) noexcept {
    return lane == Lane::messages ? 0
                                  : static_cast<std::size_t>(lane) - static_cast<std::size_t>(Lane::offers);
}

// Messages. The payload is the start of the message, and parts bring the rest.

struct Message {
    /// With `lent`, which needs Ability::lent_messages, there is no payload, and a grant follows.
    enum Flag : std::uint16_t { lent = 1 };

    Kind kind = Kind::message;
    Lane lane{};
    std::uint16_t flags = 0;
    std::uint64_t tag = 0, size = 0;
};

/// A message in one frame.
struct WholeMessage {
    /// Whether a head of this size is that of one in the lane of the user's own messages.
    static bool is_usual(const std::byte* head) noexcept {
        return load_unaligned<std::uint64_t>(head) == static_cast<std::uint64_t>(Kind::whole_message);
    }

    Kind kind = Kind::whole_message;
    Lane lane{};
    std::uint16_t unused = 0;
    std::uint64_t tag = 0;
};

static_assert(sizeof(WholeMessage) == usual_head_size);

struct MessagePart {
    Kind kind = Kind::message_part;
};

// Flow control. Amounts are running totals of cost.

/// What a notification, an offer or a small message costs: about the memory that keeping it takes.
constexpr std::size_t item_cost = 256;
constexpr std::size_t message_cost(std::size_t size) noexcept { return size < item_cost ? item_cost : size; }

/// `credit`: send up to `amount`. `need`: I am waiting to send up to `amount`. `no_credit`: the answer to a
/// closing need that the limits have no room for. `reclaim`: waive what you are not about to use.
/// `waive`: count `amount` more as sent and read. `full`: the need of `amount` has to wait.
struct Credit {
    Kind kind{};
    Lane lane{};
    std::uint16_t closing = 0;
    std::uint64_t amount = 0;
};

// Requests. Each gets one reply, in order, except a write that does not ask for it.

/// Followed by ranges of the lease, which the payload fills.
struct Write {
    enum Flag : std::uint32_t { wants_reply = 1, notifies = 2 };

    Kind kind = Kind::write;
    std::uint32_t flags = 0;
    LeaseId lease = 0;
    std::uint32_t notification = 0, unused = 0;
};

/// `read` is followed by ranges, and answered by `read_data`. `notify_target` names the lease that the
/// immediate values of native writes belong to. `hand_back`, `recall` and `release` end a lease.
struct AboutLease {
    /// A release has `unopened` if the user never got the region. The lease then goes on.
    /// A recall has the others, which need Ability::lease_ends.
    enum Flag : std::uint32_t { unopened = 1, expired = 2, truncated = 4 };

    Kind kind{};
    std::uint32_t flags = 0;
    LeaseId lease = 0;
};

struct Atomic {
    Kind kind = Kind::atomic;
    Verb verb{};
    LeaseId lease = 0;
    std::uint64_t offset = 0, operand = 0, desired = 0;
};

struct Open {
    Kind kind = Kind::open;
    Token token{};
};

struct RequestRegion {
    Kind kind = Kind::request_region;
    std::uint16_t access = 0, path = 0;
    std::uint64_t size = 0;
    std::int64_t lifetime_ns = 0;
};

// Replies.

/// `status` is zero or an Errc, which may be followed by its cause as text. `value` is the previous value
/// of an atomic; for a write that failed, it is zero if none of that frame landed.
struct Reply {
    Kind kind = Kind::reply;
    std::uint32_t status = 0;
    std::uint64_t value = 0;
};

/// The frame that completes a read's bytes is its reply.
struct ReadData {
    Kind kind = Kind::read_data;
};

/// Followed by runs of the exposed memory, which belong to the next grant.
struct Pages {
    Kind kind = Kind::pages;
};

/// An offer, the contents of a lent message, or the reply to `open` or `request_region`.
struct Grant {
    enum Flag : std::uint32_t {
        offered = 1,
        has_key = 2,
        scattered = 4,
        has_lifetime = 8,
        of_message = 16,
        on_gpu = 32,       ///< This and the next need Ability::gpu_memory.
        needs_flush = 64,  ///< A native write is over only once an empty checked one has been answered.
    };

    Kind kind = Kind::grant;
    std::uint32_t flags = 0;
    LeaseId lease = 0;
    std::uint64_t size = 0;
    std::uint64_t exposed_size = 0;  ///< From the first byte lent to the last.
    std::uint32_t access = 0;
    std::uint32_t misalignment = 0;  ///< The address of the exposed memory, modulo 8.
    PackedKey key{};
};

/// `close` and `close_ack`.
struct Close {
    /// A close has `withdrawn` if the connect was cancelled. Nobody then need accept the connection.
    enum Flag : std::uint32_t { withdrawn = 1 };

    Kind kind{};
    std::uint32_t flags = 0;
};

static_assert(sizeof(Write) + (max_ranges * sizeof(Range)) <= max_head_size && max_ranges <= max_pieces);

/// Throws protocol_error, which ends the connection, unless the peer has kept to `rule`.
inline void require(bool kept, const char* rule) {
    if (!kept) [[unlikely]] {
        raise(Errc::protocol_error, rule);
    }
}

/// Copies the head out, so that a peer cannot change it once it is checked.
template <class Head>
Head parse(ConstBytes head) {
    require(head.size() >= sizeof(Head), "a frame is shorter than its kind needs");
    return load_unaligned<Head>(head.data());
}

template <class Head>
void parse_ranges(ConstBytes head, RecycledVector<Range>& ranges) {
    const ConstBytes rest = head.subspan(sizeof(Head));
    require(rest.size() % sizeof(Range) == 0 && rest.size() <= max_ranges * sizeof(Range),
            "a frame has a malformed list of ranges");
    ranges.resize(rest.size() / sizeof(Range));
    if (!rest.empty()) std::memcpy(ranges.data(), rest.data(), rest.size());
}

/// A head that is being followed by ranges.
template <class Head>
class WithRanges {
public:
    bool full() const noexcept { return count_ == max_ranges; }
    void add(Range range) noexcept {
        std::memcpy(&bytes_[sizeof(Head) + (count_++ * sizeof(Range))], &range, sizeof range);
    }
    ConstBytes finish(const Head& head) noexcept {
        std::memcpy(bytes_.data(), bytes_of(head).data(), sizeof head);
        return {bytes_.data(), sizeof head + (count_ * sizeof(Range))};
    }

private:
    std::array<std::byte, sizeof(Head) + (max_ranges * sizeof(Range))> bytes_;
    std::size_t count_ = 0;
};

}  // namespace belay::detail::wire
