#include <belay/metrics.hpp>
#include <belay/rpc/server.hpp>

#include "base/failure.hpp"
#include "base/figures.hpp"

namespace belay {

namespace {

void check_label_name(std::string_view name) {
    constexpr std::string_view digits = "0123456789";
    constexpr std::string_view allowed = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_0123456789";
    if (name.empty() || name.find_first_not_of(allowed) != std::string_view::npos ||
        name.find_first_of(digits) == 0 || name.starts_with("__")) {
        detail::raise(Errc::invalid_argument,
                      "a label cannot be named \"{}\": use letters, digits and _, and start with neither a "
                      "digit nor __",
                      name);
    }
}

std::string label_text(const Metrics::Labels& labels) {
    std::string text;
    for (const auto& [name, value] : labels) {
        check_label_name(name);
        text.append(text.empty() ? "{" : ",").append(name).append("=\"");
        for (const char character : value) {
            if (character == '\\' || character == '"' || character == '\n') text += '\\';
            text += character == '\n' ? 'n' : character;
        }
        text += '"';
    }
    return text.empty() ? text : text + '}';
}

}  // namespace

/// Adds the samples of one source.
class Metrics::Adder {
public:
    Adder(Metrics& metrics, std::string_view prefix, const Labels& labels)
        : metrics_(metrics), prefix_(prefix), labels_(label_text(labels)) {}

    void gauge(std::string_view name, std::string_view meaning, std::uint64_t value) {
        add(fmt::format("{}{}", prefix_, name), "gauge", meaning, value);
    }
    void counter(std::string_view name, std::string_view meaning, std::uint64_t value) {
        add(fmt::format("{}{}_total", prefix_, name), "counter", meaning, value);
    }
    void counters(const Counters& totals) {
        for (const auto& [field, name, meaning] : detail::counter_figures)
            counter(name, meaning, totals.*field);
    }

private:
    // A source that was added before is caught by its first sample.
    void add(const std::string& name, std::string_view type, std::string_view meaning, std::uint64_t value) {
        Family& family = metrics_.families_.try_emplace(name, Family{type, meaning, {}}).first->second;
        if (!family.samples.emplace(labels_, value).second)
            detail::raise(Errc::invalid_argument,
                          "{}{} has been added already; give each source its own labels", name, labels_);
    }

    Metrics& metrics_;
    std::string_view prefix_;
    std::string labels_;
};

void Metrics::add(const Stats& stats, const Labels& labels) {
    Adder adder(*this, "belay_", labels);
    for (const auto& [field, name, meaning] : detail::worker_figures)
        adder.gauge(name, meaning, stats.*field);
    adder.counter("unhandled_exceptions", "Exceptions that nobody took.", stats.unhandled_exceptions);
    adder.counters(stats.totals);
}

void Metrics::add(const ConnectionStats& stats, const Labels& labels) {
    Adder adder(*this, "belay_connection_", labels);
    for (const auto& [field, name, meaning] : detail::connection_figures)
        adder.gauge(name, meaning, stats.*field);
    adder.counters(stats.totals);
}

void Metrics::add(const RailStats& stats, const Labels& labels) {
    Labels all = labels;
    all.insert({{"device", stats.device}, {"peer_device", stats.peer_device}});
    Adder adder(*this, "belay_rail_", all);
    adder.gauge("up", "Whether the rail takes work.", stats.state == RailState::up ? 1 : 0);
    adder.counter("written_bytes", "Bytes that native writes carried.", stats.bytes_written);
    adder.counter("read_bytes", "Bytes that native reads carried.", stats.bytes_read);
    adder.counter("sent_bytes", "Bytes sent in frames.", stats.bytes_sent);
    adder.counter("repeated_bytes", "Bytes that had to be posted again after it failed.",
                  stats.bytes_repeated);
    adder.counter("failures", "Times that it was given up.", stats.failures);
}

void Metrics::add(const rpc::ServerStats& stats, const Labels& labels) {
    Adder adder(*this, "belay_rpc_", labels);
    adder.gauge("connections", "Connections that are being served.", stats.connections);
    adder.gauge("calls", "Calls that are under way.", stats.calls);
    adder.gauge("call_bytes", "Bytes that those calls hold.", stats.bytes);
    adder.counter("answered", "Calls whose handler returned bytes.", stats.answered);
    adder.counter("failed", "Calls that failed after they were admitted.", stats.failed);
    adder.counter("refused", "Calls that were not admitted.", stats.refused);
    adder.counter("cancelled", "Calls that ended before their answer.", stats.cancelled);
}

std::string Metrics::text() const {
    std::string text;
    for (const auto& [name, family] : families_) {
        text += fmt::format("# HELP {0} {1}\n# TYPE {0} {2}\n", name, family.meaning, family.type);
        for (const auto& [labels, value] : family.samples)
            text += fmt::format("{}{} {}\n", name, labels, value);
    }
    return text;
}

}  // namespace belay
