// A stand-in for CUDA's driver library, for tests. It shows logic, and never speed.
//
// Its device memory faults if the processor touches it. Its streams are threads that are late by chance, so
// they finish out of order. It is stricter than the driver wherever that would hide a fault: README.md has
// the list.
#pragma once

#include "drivers/cuda/api.hpp"

#include <functional>
#include <string_view>

namespace belay::stand_in {

using namespace detail::cuda;

/// The first has a NIC's writes in order, as a Hopper does. The second needs a flush, as an Ampere does.
constexpr int gpu_count = 2;

/// Counts a call, and returns what it has to fail with, if anything.
Status enter(std::string_view function);
/// The GPU whose context is current on this thread, or -1.
int current_gpu();
/// Fails every call from now on, as a fault on a GPU does.
void break_context(Status status);
Status context_status();
[[noreturn]] void objection(const char* what);

void start_memory();
/// Whether all of it is one device allocation, one reserved range that is mapped, or one block of pinned
/// memory.
bool is_reachable(Address start, std::size_t size);
/// Calls `work` with pointers by which the processor can copy, or objects if either has gone.
void with_backing(Address to, Address from, std::size_t size,
                  const std::function<void(char*, const char*)>& work);

}  // namespace belay::stand_in

#define BELAY_ENTER() \
    if (const Status refused = enter(__func__); refused != Status::success) return refused
#define BELAY_ENTER_CONTEXT() \
    BELAY_ENTER();            \
    if (current_gpu() < 0) return Status::invalid_context

// This holds each definition to the signature that the library expects.
extern "C" {
#define BELAY_DECLARE(name, ...) belay::stand_in::Status name(__VA_ARGS__);
namespace belay::stand_in {
BELAY_CUDA_FUNCTIONS(BELAY_DECLARE)  // NOLINT(readability-identifier-naming): CUDA's names.
}  // namespace belay::stand_in
#undef BELAY_DECLARE
}
