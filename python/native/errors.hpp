#pragma once

#include "module.hpp"

#include <belay/error.hpp>

namespace belay::python {

/// Returns a belay.Error, without raising it.
nb::object exception_for(const Error& error);
[[noreturn]] void raise(const Error& error);
/// Reads the tuple (code, cause, effect, application_code).
Error error_from(const nb::tuple& fields);

}  // namespace belay::python
