#pragma once

#include <functional>
#include <string_view>

using Main = std::function<int(int, char**)>;

/// Has `belay_docs NAME` call `main`. It returns a value so that a static initialiser can call it.
bool add_program(std::string_view name, Main main);

inline bool add_program(std::string_view name, int (*main)()) {
    return add_program(name, [main](int /*argc*/, char** /*argv*/) { return main(); });
}
