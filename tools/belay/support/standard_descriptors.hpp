#pragma once

namespace belay::cli {

/// Fills whichever of descriptors 0, 1 and 2 is closed, so that no file takes its number and gets the
/// command's messages. Reading or writing it still fails with EBADF. Call this before opening anything.
void occupy_closed_standard_descriptors();

}  // namespace belay::cli
