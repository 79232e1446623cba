#pragma once

#include <belay/detail/export.hpp>

#include <string_view>

namespace belay {

/// The version of the library that is loaded, as "MAJOR.MINOR.PATCH".
BELAY_API std::string_view version() noexcept;

}  // namespace belay
