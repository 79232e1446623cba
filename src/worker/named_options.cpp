#include <belay/verbs/named_options.hpp>

#include "base/failure.hpp"
#include "base/text.hpp"
#include "worker/notation.hpp"
#include "worker/options.hpp"

#include <unistd.h>

#include <algorithm>

namespace belay::detail {

namespace {

/// A field of VerbsOptions, and how it is written.
template <class Field, class Notation>
struct VerbsRow {
    static constexpr bool may_be_unset = requires(Field field) { field.has_value(); };

    std::string_view name;
    Field VerbsOptions::* field;
    Notation notation;

    bool is_default(const VerbsOptions& options) const { return options.*field == VerbsOptions().*field; }
    std::string takes() const { return notation.takes() + (may_be_unset ? ", or auto" : ""); }

    std::string fault(const VerbsOptions& options) const {
        if constexpr (may_be_unset) {
            return options.*field ? notation.fault(*(options.*field)) : "";
        } else {
            return notation.fault(options.*field);
        }
    }

    std::string show(const VerbsOptions& options) const {
        if constexpr (may_be_unset) {
            return options.*field ? notation.show(*(options.*field)) : "auto";
        } else {
            return notation.show(options.*field);
        }
    }

    /// A failure calls the option `label`.
    void set(VerbsOptions& options, std::string_view label, std::string_view text) const {
        const std::string_view word = notation::trimmed(text);
        const auto value = notation.read(word);
        if (value && notation.fault(*value).empty()) {
            const auto& in_range = *value;
            options.*field = static_cast<Field>(in_range);
        } else if (may_be_unset && notation::same_word(word, "auto")) {
            options.*field = Field();
        } else {
            raise(Errc::invalid_argument, "{} is \"{}\", but takes {}", label, printable(text), takes());
        }
    }
};

// This is the one table of the options. A line here gives a field its range, its variable and its flag.
template <class Visit>
void for_each_verbs_row(Visit visit) {
    using namespace std::chrono_literals;
    using notation::DeviceList, notation::DeviceName, notation::Number, notation::Switch, notation::Time;
    const auto row = [&]<class Field, class Notation>(const char* name, Field VerbsOptions::* field,
                                                      Notation how) {
        visit(VerbsRow<Field, Notation>{name, field, how});
    };
    row("device", &VerbsOptions::device, DeviceName{});
    row("port", &VerbsOptions::port, Number{1, 255});
    row("gid_index", &VerbsOptions::gid_index, Number{0, 255});
    row("send_queue_depth", &VerbsOptions::send_queue_depth, Number{16, 4096});
    row("receive_queue_depth", &VerbsOptions::receive_queue_depth, Number{4, 1024});
    row("completion_queue_depth", &VerbsOptions::completion_queue_depth, Number{16 + 4, INT32_MAX});
    row("scatter_entries", &VerbsOptions::scatter_entries, Number{1, 32});
    row("inline_size", &VerbsOptions::inline_size, Number{0, 64 << 10, Number::size});
    row("outstanding_reads", &VerbsOptions::outstanding_reads, Number{1, 255});
    row("memory_windows", &VerbsOptions::memory_windows, Switch{});
    row("ack_timeout", &VerbsOptions::ack_timeout, Time{1ns, 4096ns * (1LL << 31)});
    row("retry_count", &VerbsOptions::retry_count, Number{0, 7});
    row("rnr_retry_count", &VerbsOptions::rnr_retry_count, Number{0, 7});
    row("rnr_timer", &VerbsOptions::rnr_timer, Time{10us, 655'360us});
    row("mtu", &VerbsOptions::mtu, Number{256, 4096, Number::power_of_two});
    row("partition_key", &VerbsOptions::partition_key, Number{1, 0xffff, Number::partition_key});
    row("service_level", &VerbsOptions::service_level, Number{0, 15});
    row("traffic_class", &VerbsOptions::traffic_class, Number{0, 255});
    row("flow_label", &VerbsOptions::flow_label, Number{0, 0xfffff, Number::hexadecimal});
    row("hop_limit", &VerbsOptions::hop_limit, Number{1, 255});
    row("first_sequence", &VerbsOptions::first_sequence, Number{0, 0xffffff, Number::hexadecimal});
    row("shared_keys", &VerbsOptions::shared_keys, Switch{});
    row("relaxed_ordering", &VerbsOptions::relaxed_ordering, Switch{});
    row("queue_pairs", &VerbsOptions::queue_pairs, Number{1, 8});
    row("bytes_in_flight", &VerbsOptions::bytes_in_flight, Number{64 << 10, 1 << 30, Number::size});
    row("shared_receives", &VerbsOptions::shared_receives, Number{0, 4096});
    row("devices", &VerbsOptions::devices, DeviceList{});
    row("rail_timeout", &VerbsOptions::rail_timeout, Time{1ms, 60s});
}

constexpr std::string_view verbs_variable_prefix = "BELAY_VERBS_";

std::string variable_for(std::string_view name) {
    std::string variable(verbs_variable_prefix);
    for (const char letter : name)
        variable += letter >= 'a' && letter <= 'z' ? static_cast<char>(letter - 'a' + 'A') : letter;
    return variable;
}

template <class Row>
belay::verbs::NamedOption named_option(const Row& row, const VerbsOptions& options) {
    return {std::string(row.name), variable_for(row.name), row.takes(), row.show(options),
            row.is_default(options)};
}

[[noreturn]] void raise_unknown_option(std::string_view unknown,
                                       std::string belay::verbs::NamedOption::* spelling) {
    std::string known;
    for (const belay::verbs::NamedOption& option : belay::verbs::named_options())
        known.append(known.empty() ? "" : ", ").append(option.*spelling);
    raise(Errc::invalid_argument, "\"{}\" is no verbs option; those are {}", printable(unknown), known);
}

// Each field is in range by now, so `origin` says where else than in the program to look.
void check_queues_fit(const VerbsOptions& options, std::string_view origin) {
    const std::size_t needed = options.send_queue_depth + options.receive_queue_depth;
    if (options.completion_queue_depth.value_or(needed) >= needed) return;
    raise(Errc::invalid_argument,
          "Options::verbs.completion_queue_depth is {}, below {}, the sum of both queues{}",
          *options.completion_queue_depth, needed, origin);
}

void check_ranges(const VerbsOptions& options) {
    for_each_verbs_row([&](const auto& row) {
        if (const std::string fault = row.fault(options); !fault.empty())
            raise(Errc::invalid_argument, "Options::verbs.{} is {}", row.name, fault);
    });
}

}  // namespace

void validate(const VerbsOptions& options) {
    check_ranges(options);
    check_queues_fit(options, "");
}

}  // namespace belay::detail

namespace belay::verbs {

std::vector<NamedOption> named_options(const VerbsOptions& options) {
    std::vector<NamedOption> list;
    detail::for_each_verbs_row([&](const auto& row) { list.push_back(detail::named_option(row, options)); });
    return list;
}

NamedOption set_option(VerbsOptions& options, std::string_view name, std::string_view value) {
    NamedOption result;
    detail::for_each_verbs_row([&](const auto& row) {
        if (!detail::notation::same_word(name, row.name)) return;
        row.set(options, row.name, value);
        result = detail::named_option(row, options);
    });
    if (result.name.empty()) detail::raise_unknown_option(name, &NamedOption::name);
    return result;
}

VerbsOptions with_environment(VerbsOptions options) {
    detail::check_ranges(options);
    std::string origin;
    for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
        const std::string_view setting = *entry;
        if (!setting.starts_with(detail::verbs_variable_prefix)) continue;
        const std::string_view variable = setting.substr(0, setting.find('='));
        const std::string_view value = setting.substr(std::min(setting.size(), variable.size() + 1));
        bool known = false;
        detail::for_each_verbs_row([&](const auto& row) {
            if (variable != detail::variable_for(row.name)) return;
            known = true;
            VerbsOptions overruled;  // A bad value is an error even where the program has its own.
            row.set(row.is_default(options) ? options : overruled, variable, value);
        });
        if (!known) detail::raise_unknown_option(variable, &NamedOption::variable);
        if (variable.ends_with("_QUEUE_DEPTH"))
            origin.append(origin.empty() ? ", given " : " and ").append(variable);
    }
    detail::check_queues_fit(options, origin);
    return options;
}

}  // namespace belay::verbs
