// Conversations, most of them well behaved, each on every flavour of link.
#include "connection/script.hpp"
#include "fuzzer.hpp"

namespace belay::fuzz {

namespace {

std::vector<std::vector<Command>> conversations() {
    using enum Act;
    constexpr std::uint8_t all = 3, keyed = 2, scattered = 6, kilobyte = 135, closing = 129;
    constexpr std::uint8_t credit = 0, need = 1, no_credit = 2, reclaim = 3, waive = 4;
    // clang-format off
    return {
        // Messages in, whole and in parts, and put back by a dropped receive.
        {{receive}, {peer_message, 10}, {trickle}, {peer_message, 129, 50}, {arrive, 20}, {peer_part, 127},
         {abandon, 0, 2}, {receive, 1}, {receive, 5}, {poll}, {peer_credit, need, 0, 159},
         {peer_message, 159}, {receive}, {poll}, {peer_credit, waive, 0, 10}, {peer_close}},
        // Messages out, beyond their credit.
        {{send, kilobyte, 1}, {send, 20}, {send, 130, 2}, {limit_room}, {abandon, 2}, {send, kilobyte},
         {limit_room}, {flush}, {peer_credit, credit, 0, 140}, {limit_room}, {peer_credit, reclaim}, {poll}},
        // A scattered lease that is revoked in the middle of a write.
        {{lend, 10, all}, {peer_open}, {await_notice}, {peer_write, 0, 1, 3}, {peer_atomic, 0, 8},
         {peer_immediate, 0, 1}, {peer_read, 0, 2}, {limit_room}, {trickle}, {peer_write, 0, 0, 1},
         {arrive, 30}, {end_lease}, {arrive, 30}, {limit_room}, {peer_end_lease}, {poll}},
        // Leases that the library keeps.
        {{send, 129}, {peer_request_region, 129, all}, {peer_read}, {limit_room}, {peer_write, 0, 0, 3},
         {receive, 4}, {peer_end_lease, 0, 2}, {receive, 3}, {limit_room}, {offer, 0, all}, {peer_write},
         {peer_end_lease}, {peer_request_region, 253}, {poll}},
        // Transfers on the checked path.
        {{open, 1}, {peer_answer, 0, 0, kilobyte}, {poll}, {read}, {trickle}, {peer_answer, 0, 0, 100},
         {arrive, 9}, {abandon}, {peer_answer}, {peer_answer}, {peer_answer}, {write, 0, 65, 1},
         {limit_room}, {atomic}, {peer_answer}, {peer_answer}, {give_up_region, 0, 1}, {peer_answer}, {poll}},
        // Native transfers, and a recall.
        {{peer_offer, 1, scattered, kilobyte}, {receive, 2}, {poll}, {write, 0, 17, 1}, {complete}, {read, 0, 32},
         {complete}, {atomic}, {abandon}, {peer_recall, 1}, {complete}, {complete}, {complete}, {poll}},
        {{request_region, 64}, {peer_answer, 0, keyed, 1}, {poll}, {write}, {write, 0, 0, 1},
         {write, 0, 0, 1}, {write, 0, 0, 1}, {complete}, {complete}, {complete}, {complete},
         {peer_credit, credit, 1}, {read}, {peer_close}, {complete}, {lose_link}},
        // Frames that claim too much: a part beyond its message, and pages beyond their grant.
        {{peer_message, 129, 50}, {garble, 0, 100, 4}, {peer_part, 129}},
        {{garble, 4, 200}, {peer_offer, 1, scattered, 100}, {receive, 2}, {poll}, {write}},
        // A close at either end that finds no room.
        {{send, kilobyte}, {send, 1}, {abandon, 0, 1}, {offer}, {offer}, {offer}, {finish},
         {peer_credit, no_credit}, {peer_credit, no_credit, 2}, {peer_close, 1}, {poll}},
        {{peer_request_region, 250}, {peer_credit, need, 0, 159}, {peer_credit, need, closing, 159},
         {peer_end_lease}, {poll}, {garble, 4, 9}, {peer_credit}},
    };
    // clang-format on
}

}  // namespace

std::vector<Blob> make_seeds() {
    std::vector<Blob> seeds;
    for (const Flavour flavour : {Flavour::checked, Flavour::direct, Flavour::device}) {
        for (const std::vector<Command>& commands : conversations()) {
            for (const std::uint8_t peer_credit : {2, 16}) {
                append(seeds.emplace_back(blob_of(Setup{.flavour = flavour, .peer_credit = peer_credit})),
                       std::as_bytes(std::span(commands)));
            }
        }
    }
    return seeds;
}

}  // namespace belay::fuzz
