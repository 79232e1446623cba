#pragma once

#include <string_view>

namespace belay::detail {

/// Loads belay/libbelay_NAME.so from beside the library, and returns its entry point. It is never unloaded,
/// because registrations may outlive every worker. Throws `unsupported`, with the reason.
void* load_module(std::string_view name);

}  // namespace belay::detail
