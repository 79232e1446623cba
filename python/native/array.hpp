#pragma once

#include "buffer.hpp"

#include <belay/cuda.hpp>

namespace belay::python {

/// Makes new memory known by its address, so that an array over it is adopted as that very memory.
Memory listed(Buffer buffer);

/// Reads the address of a CUDA stream.
CUstream_st* stream_at(nb::handle address);

}  // namespace belay::python
