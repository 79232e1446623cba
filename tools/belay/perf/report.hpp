#pragma once

#include "perf/measurement.hpp"

#include <belay/options.hpp>

#include <memory>

namespace belay::cli {

/// Puts measurements on standard output.
class Report {
public:
    virtual ~Report() = default;
    virtual void add(const Measurement& measurement) = 0;
    virtual void finish() {}
};

/// For people: a row as soon as it is measured.
std::unique_ptr<Report> make_table_report();
/// For programs: one document at the end, or nothing.
std::unique_ptr<Report> make_json_report(const Method& method, Polling polling);

}  // namespace belay::cli
