// belay._native holds the library's handles, and keeps Python code from misusing them. What users see of
// it, with its defaults and its documentation, is in the Python package.
#pragma once

#include "gil.hpp"

#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/vector.h>

namespace belay::python {

void bind_arrays(nb::module_& module);
void bind_buffers(nb::module_& module);
void bind_connections(nb::module_& module);
void bind_desks(nb::module_& module);
void bind_errors();
void bind_kv(nb::module_& module);
void bind_log(nb::module_& module);
void bind_rpc(nb::module_& module);
void bind_simulations(nb::module_& module);
void bind_workers(nb::module_& module);

}  // namespace belay::python
