#pragma once

#include <string_view>

namespace belay::detail {

/// Loads belay/libbelay_NAME.so from beside the library, and returns its entry point. It is never unloaded,
/// because registrations may outlive every worker. Throws `unsupported`, with the reason.
/// A module with a second entry point adds `suffix` to its name.
void* load_module(std::string_view name, std::string_view suffix = {});

}  // namespace belay::detail
