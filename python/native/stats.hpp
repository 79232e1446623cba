// The library's counters as dicts, whose keys are the names of the fields.
#pragma once

#include "module.hpp"

#include <belay/stats.hpp>

#define BELAY_FIGURE(field) figures[#field] = stats.field

namespace belay::python {

nb::dict dict_of(const Counters& stats);
nb::dict dict_of(const ConnectionStats& stats);
nb::dict dict_of(const RailStats& stats);
nb::dict dict_of(const Stats& stats);

}  // namespace belay::python
