#include "base/random.hpp"

#include <belay/error.hpp>

#include <sodium/core.h>
#include <sodium/randombytes.h>

namespace belay::detail {

void fill_random(Bytes bytes) {
    static const bool usable = sodium_init() >= 0;
    if (!usable) raise(Errc::unsupported, "libsodium could not start, so there are no random numbers");
    randombytes_buf(bytes.data(), bytes.size());
}

}  // namespace belay::detail
