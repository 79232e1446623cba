// An input of the connection fuzzer is a Setup, then Commands. All have one size, so that an edit to one
// leaves the meaning of the others alone.
#pragma once

#include <cstddef>
#include <cstdint>

namespace belay::fuzz {

constexpr std::size_t most_commands = 128;
constexpr std::size_t memory_limit = 16384;
constexpr std::size_t largest_message_size = 4096;

enum class Flavour : std::uint8_t {
    checked,  ///< As tcp: no native operations, and large payloads are borrowed.
    direct,   ///< As shm: native operations that are over when they are posted.
    device,   ///< As verbs: native operations that complete later, and immediates.
    count,
};

struct Setup {
    enum Flag : std::uint8_t { no_grace = 1, worker_goes_first = 2, few_operations = 4, older_peer = 8 };

    Flavour flavour{};
    std::uint8_t flags = 0;
    std::uint8_t peer_credit = 16;  ///< In items; 255 is all that there can be.
    std::uint8_t unused = 0;
};

/// The comments name the arguments. Of a lease, region or operation, 0 is the newest.
enum class Act : std::uint8_t {
    // The user.
    send,            // size, form and lane, tag
    receive,         // what, tag
    lend,            // shape, options
    offer,           // -, options
    end_lease,       // lease, how
    await_notice,    // lease
    open,            // token
    request_region,  // size, options
    write,           // region, shape, notification
    read,            // region, shape
    atomic,          // region, offset, which
    give_up_region,  // region, whether to hand it back
    flush,
    abandon,  // operation, how
    poll,     // whether to leave results untaken
    finish,   // how

    // The peer.
    peer_message,         // size, size of the first part, tag and lane
    peer_part,            // size
    peer_credit,          // kind, lane, amount
    peer_write,           // lease, shape, flags
    peer_read,            // lease, shape
    peer_atomic,          // lease, offset, which
    peer_open,            // token
    peer_request_region,  // size, options
    peer_end_lease,       // lease, how
    peer_immediate,       // lease, whether to name it first
    peer_answer,          // right, mistaken or an error; shape of a grant, size
    peer_offer,           // id, shape, size
    peer_recall,          // id, cause
    peer_close,           // how
    garble,               // offset in the next head, value, how
    trickle,              // the next payload arrives only as Act::arrive says

    // The link.
    arrive,       // size, pieces
    limit_room,   // frames; 0 for any number
    complete,     // result of the oldest native request
    next_native,  // result of the next post, fences that fail, whether keys are refused
    lose_link,    // why
    count,
};

struct Command {
    Act act{};
    std::uint8_t a = 0, b = 0, c = 0;
};

}  // namespace belay::fuzz
