// CUDA's driver as a user's program calls it: the real one or the stand-in, whichever the loader finds.
#pragma once

#include "support/checks.hpp"

#include <belay/cuda.hpp>

namespace belay::test {

/// Gives up if the driver has no such function.
void* driver_function(const char* name);
/// Whether the driver is that of tests/gpu/stand_in.
bool is_stand_in();
/// Makes a GPU's primary context current on this thread, in the place of the last.
void use_gpu(int index);

/// The types of the arguments have to be those of the parameters.
template <class Result, class... Arguments>
Result call_driver(const char* name, Arguments... arguments) {
    return reinterpret_cast<Result (*)(Arguments...)>(driver_function(name))(arguments...);
}

/// Calls a function of CUDA's that has to succeed.
template <class... Arguments>
void cu(const char* name, Arguments... arguments) {
    if (const int status = call_driver<int>(name, arguments...))
        give_up(std::string(name) + " failed with " + std::to_string(status));
}

/// Copies between any two kinds of memory, and waits for that.
void copy_on_gpu(void* to, const void* from, std::size_t size);

enum class Sharing { by_descriptor, none };

/// Memory as in an expandable segment of PyTorch: a reserved range, with an allocation for each 2 MiB.
/// It is zeroed, and lasts as long as the result.
std::shared_ptr<void> expandable_segment(std::size_t size, Sharing sharing = Sharing::by_descriptor);

}  // namespace belay::test
