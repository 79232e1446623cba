#include "perf/names.hpp"
#include "perf/report.hpp"
#include "support/console.hpp"
#include "support/units.hpp"

#include <fmt/core.h>

#include <utility>

namespace belay::cli {
namespace {

template <class... Cell>
void print_row(const Cell&... cells) {
    print_line(fmt::format("{:<9} {:<16} {:>8} {:>8} {:>8} {:>8} {:>9} {:>10} {:>10} {:>9}", cells...));
}

class TableReport final : public Report {
public:
    void add(const Measurement& row) override {
        if (!std::exchange(has_heading_, true)) {
            print_row("transport", "operation", "size", "p50", "p99", "p99.9", "rate", "bandwidth", "memcpy",
                      "allocs/op");
        }
        print_row(row.transport, name_of(row.verb), format_size(row.size), format_time(row.latency.p50),
                  format_time(row.latency.p99), format_time(row.latency.p999),
                  format_rate(row.operations_per_second), format_bandwidth(row.bytes_per_second()),
                  format_bandwidth(row.memcpy_bytes_per_second()),
                  fmt::format("{:.2g}", row.allocations_per_operation()));
    }

private:
    bool has_heading_ = false;
};

}  // namespace

std::unique_ptr<Report> make_table_report() { return std::make_unique<TableReport>(); }

}  // namespace belay::cli
