#pragma once

#include <dlfcn.h>

namespace belay::test {

/// Finds the function of libibverbs that a test's own stands in for.
template <auto Function>
auto genuine(const char* name, const char* library = "libibverbs.so.1") {
    static void* const address = dlsym(dlopen(library, RTLD_NOW), name);
    return reinterpret_cast<decltype(Function)>(address);
}

}  // namespace belay::test
