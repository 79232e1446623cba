#include "perf/names.hpp"
#include "perf/report.hpp"
#include "support/console.hpp"

#include <belay/version.hpp>

#include <nlohmann/json.hpp>

#include <cmath>

namespace belay::cli {
namespace {

using Json = nlohmann::ordered_json;

double nanoseconds(Seconds time) { return std::round(time.count() * 1e10) / 10; }

Json describe(const Latency& latency) {
    return {{"mean", nanoseconds(latency.mean)}, {"p50", nanoseconds(latency.p50)},
            {"p90", nanoseconds(latency.p90)},   {"p99", nanoseconds(latency.p99)},
            {"p999", nanoseconds(latency.p999)}, {"max", nanoseconds(latency.max)}};
}

Json describe(const Measurement& row) {
    return {{"transport", row.transport},
            {"operation", name_of(row.verb)},
            {"size", row.size},
            {"latency_ns", describe(row.latency)},
            {"latency_samples", row.latency.samples},
            {"operations_per_sample", row.latency.operations_per_sample},
            {"operations_per_second", row.operations_per_second},
            {"bytes_per_second", row.bytes_per_second()},
            {"memcpy_bytes_per_second", row.memcpy_bytes_per_second()},
            {"operations", row.operations},
            {"allocations", {{"own", row.own_allocations}, {"peer", row.peer_allocations}}},
            {"allocations_per_operation", row.allocations_per_operation()}};
}

class JsonReport final : public Report {
public:
    JsonReport(const Method& method, Polling polling)
        : document_{{"version", version()},
                    {"duration_seconds", Seconds(method.duration).count()},
                    {"in_flight", method.in_flight},
                    {"path", name_of(method.path)},
                    {"memory", name_of(method.memory)},
                    {"polling", name_of(polling)},
                    {"results", Json::array()}} {}

    void add(const Measurement& row) override { document_["results"].push_back(describe(row)); }
    void finish() override { print_line(document_.dump(2)); }

private:
    Json document_;
};

}  // namespace

std::unique_ptr<Report> make_json_report(const Method& method, Polling polling) {
    return std::make_unique<JsonReport>(method, polling);
}

}  // namespace belay::cli
