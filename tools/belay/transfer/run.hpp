#pragma once

#include <belay/belay.hpp>

#include <cstdint>

namespace belay::cli {

enum class Role { sender, receiver };

/// What a finished transfer moved.
struct Receipt {
    std::uint64_t size, checksum;
};

/// Runs one end of a transfer, and prints its receipt. Whichever end fails, both throw the cause.
void run_transfer(Worker& worker, Connection peer, Role role, Task<Receipt> transfer);

}  // namespace belay::cli
