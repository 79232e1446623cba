#pragma once

#include "transfer/peer.hpp"

#include <belay/belay.hpp>

#include <cstdint>
#include <string_view>

namespace belay::cli {

/// What a finished transfer moved.
struct Receipt {
    std::uint64_t size, checksum;
};

/// Runs one end of a transfer, and prints its receipt, which starts with `verb`. Whichever end fails, both
/// throw the cause. `conclusion` follows `transfer`, and a signal does not cut it short.
void run_transfer(Peer& peer, std::string_view verb, Task<Receipt> transfer, Task<> conclusion = {});

}  // namespace belay::cli
