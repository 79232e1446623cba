#include "sites/site.hpp"

#include <belay/testing.hpp>
#include <belay/verbs/named_options.hpp>

#include <map>

namespace belay::test {
namespace {

using namespace std::chrono_literals;

VerbsOptions with_option(std::string_view name, std::string_view value) {
    VerbsOptions options;
    verbs::set_option(options, name, value);
    return options;
}

TEST(NamedOptions, EachSetsItsOwnFieldAndReadsBackWhatItShows) {
    const VerbsOptions wanted{.device = "mlx5_1",
                              .port = 2,
                              .gid_index = 3,
                              .send_queue_depth = 64,
                              .receive_queue_depth = 8,
                              .completion_queue_depth = 999,
                              .scatter_entries = 5,
                              .inline_size = 2048,
                              .outstanding_reads = 9,
                              .memory_windows = false,
                              .ack_timeout = 4096ns * (1LL << 31),
                              .retry_count = 1,
                              .rnr_retry_count = 6,
                              .rnr_timer = 655'360us,
                              .mtu = 1024,
                              .partition_key = 0x8001,
                              .service_level = 4,
                              .traffic_class = 106,
                              .flow_label = 0xabcde,
                              .hop_limit = 7,
                              .first_sequence = 0x10,
                              .shared_keys = true,
                              .relaxed_ordering = true,
                              .queue_pairs = 8,
                              .bytes_in_flight = 3 * mib,
                              .shared_receives = 0,
                              .devices = {"mlx5_0", "mlx5_1:2"},
                              .rail_timeout = 40ms};
    std::string shown;
    for (const verbs::NamedOption& option : verbs::named_options(wanted)) {
        shown += option.name + "=" + option.value + " ";
        const Variable variable(option.variable, option.value);
        for (const verbs::NamedOption& found : verbs::named_options(verbs::with_environment({}))) {
            EXPECT_EQ(found.is_default, found.name != option.name) << option.name << " and " << found.name;
            EXPECT_TRUE(found.is_default || found.value == option.value) << option.name;
        }
    }
    EXPECT_EQ(
        shown,
        "device=mlx5_1 port=2 gid_index=3 send_queue_depth=64 receive_queue_depth=8 "
        "completion_queue_depth=999 scatter_entries=5 inline_size=2KiB outstanding_reads=9 "
        "memory_windows=no ack_timeout=8796.093022208s retry_count=1 rnr_retry_count=6 "
        "rnr_timer=655.36ms mtu=1024 partition_key=0x8001 service_level=4 traffic_class=106 "
        "flow_label=0xabcde hop_limit=7 first_sequence=0x10 shared_keys=yes relaxed_ordering=yes "
        "queue_pairs=8 bytes_in_flight=3MiB shared_receives=0 devices=mlx5_0,mlx5_1:2 rail_timeout=40ms ");
    VerbsOptions restored = wanted;
    for (const verbs::NamedOption& option : verbs::named_options())
        EXPECT_TRUE(verbs::set_option(restored, option.name, option.value).is_default) << option.name;
}

TEST(NamedOptions, ValuesAreReadAsPeopleWriteThem) {
    for (const char* text : {"106", "0106", "0x6a", "0X6A", " 106", "106\r\n"})
        EXPECT_EQ(with_option("Traffic-Class", text).traffic_class, 106U) << text;
    for (const char* text : {"1572864", "1536k", "1536 KiB", "1.5M", "1.5mib", "1572.864kB", "0x180000"})
        EXPECT_EQ(with_option("bytes_in_flight", text).bytes_in_flight, 1572864U) << text;
    for (const char* text : {"1.1ms", "1100us", "1100 µs", "1100000ns", "0.0011s", ".0011S"})
        EXPECT_EQ(with_option("ack_timeout", text).ack_timeout, 1100us) << text;
    for (const char* text : {"yes", "Y", "TRUE", "on", "1"})
        EXPECT_TRUE(with_option("shared_keys", text).shared_keys) << text;
    for (const char* text : {"no", "n", "False", "OFF", "0"})
        EXPECT_FALSE(with_option("memory_windows", text).memory_windows) << text;
    EXPECT_EQ(with_option("devices", " a , b:2").devices, (std::vector<std::string>{"a", "b:2"}));
    EXPECT_EQ(with_option("devices", "All").devices, std::vector<std::string>{"all"});
    EXPECT_EQ(with_option("mtu", "4k").mtu, 4096U);
    EXPECT_EQ(with_option("mtu", "AUTO").mtu, std::nullopt);
}

void expect_refusal(const verbs::NamedOption& option, const std::string& text) {
    const Variable variable(option.variable, text);
    const std::string complaint = option.variable + " is \"" + text + "\", but takes " + option.takes;
    EXPECT_TRUE(throws([] { const Worker worker; }, {Errc::invalid_argument, complaint}));
}

TEST(NamedOptions, JunkInAnyVariableIsNamedWithWhatItTakes) {
    for (const verbs::NamedOption& option : verbs::named_options()) {
        for (const char* text : {"", " ", "1 1", "\"1\""}) expect_refusal(option, text);
        if (option.name == "devices") continue;
        expect_refusal(option, "1,2");
        if (option.name == "device") continue;
        for (const char* text : {"-1",
                                 "-0",
                                 "-1ms",
                                 "+1",
                                 "1x",
                                 "1ms!",
                                 "0x",
                                 "0x-1",
                                 "0xg",
                                 "1e1",
                                 "nan",
                                 "inf",
                                 "infs",
                                 "k",
                                 ".",
                                 "1..0",
                                 "4294967297",
                                 "18446744073709551617",
                                 "0x10000000000000001",
                                 "99999999999999999999h",
                                 "17179869185G"})
            expect_refusal(option, text);
        expect_refusal(option, std::string(400, '9'));
    }
}

TEST(NamedOptions, WhatIsJustOutOfRangeIsRefused) {
    const std::multimap<std::string, std::string> refused{{"device", "mlx5_0:1"},
                                                          {"port", "0"},
                                                          {"port", "256"},
                                                          {"port", "1.0"},
                                                          {"send_queue_depth", "1k"},
                                                          {"retry_count", "8"},
                                                          {"retry_count", "auto"},
                                                          {"memory_windows", "2"},
                                                          {"ack_timeout", "14"},
                                                          {"ack_timeout", "0s"},
                                                          {"ack_timeout", "1.5ns"},
                                                          {"rnr_timer", "9us"},
                                                          {"rnr_timer", "655.37ms"},
                                                          {"mtu", "1500"},
                                                          {"mtu", "8k"},
                                                          {"partition_key", "0x8000"},
                                                          {"partition_key", "0"},
                                                          {"partition_key", "0x10001"},
                                                          {"partition_key", "ffff"},
                                                          {"inline_size", "0.5"},
                                                          {"queue_pairs", "9"},
                                                          {"bytes_in_flight", "65535"},
                                                          {"bytes_in_flight", "1025M"},
                                                          {"shared_receives", "4097"},
                                                          {"devices", "a,"},
                                                          {"devices", "a,,b"},
                                                          {"devices", "a,a"},
                                                          {"devices", "a,all"},
                                                          {"devices", "a:0"},
                                                          {"devices", "a:256"},
                                                          {"devices", "a:1:1"},
                                                          {"devices", ":1"},
                                                          {"rail_timeout", "999us"},
                                                          {"rail_timeout", "61s"}};
    std::size_t tried = 0;
    for (const verbs::NamedOption& option : verbs::named_options()) {
        for (auto [next, end] = refused.equal_range(option.name); next != end; ++next, ++tried)
            expect_refusal(option, next->second);
    }
    EXPECT_EQ(tried, refused.size());
}

TEST(NamedOptions, AnUnknownNameGetsTheList) {
    for (const char* name : {"BELAY_VERBS_TOS", "BELAY_VERBS_", "BELAY_VERBS_mtu", "BELAY_VERBS_ON_EVENT"}) {
        const Variable variable(name, "1024");
        EXPECT_TRUE(throws(
            [] { const Worker worker; },
            {Errc::invalid_argument,
             std::string(name) + "\" is no verbs option; those are BELAY_VERBS_DEVICE, BELAY_VERBS_PORT"}));
    }
    EXPECT_TRUE(throws([] { with_option("tos", "1"); },
                       {Errc::invalid_argument, "those are device, port, gid_index"}));
}

TEST(NamedOptions, AVariableAppliesOnlyWhereTheProgramLeftTheDefault) {
    const Variable traffic_class("BELAY_VERBS_TRAFFIC_CLASS", "106"), retries("BELAY_VERBS_RETRY_COUNT", "3");
    const VerbsOptions options = verbs::with_environment({.traffic_class = 0});
    EXPECT_EQ(options.traffic_class, 0U);
    EXPECT_EQ(options.retry_count, 3U);

    const Variable bad("BELAY_VERBS_MTU", "1500");
    EXPECT_TRUE(
        throws([] { verbs::with_environment({.mtu = 1024}); }, {Errc::invalid_argument, "BELAY_VERBS_MTU"}));
}

TEST(NamedOptions, AWorkerJudgesTheProgramsQueuesAndTheEnvironmentsTogether) {
    {
        const Variable depth("BELAY_VERBS_SEND_QUEUE_DEPTH", "16");
        EXPECT_NO_THROW(Worker({.verbs = {.completion_queue_depth = 48}}));
    }
    const Variable depth("BELAY_VERBS_SEND_QUEUE_DEPTH", "4096");
    EXPECT_TRUE(throws(
        [] { Worker({.verbs = {.completion_queue_depth = 1000}}); },
        {Errc::invalid_argument, "below 4128, the sum of both queues, given BELAY_VERBS_SEND_QUEUE_DEPTH"}));
}

TEST(NamedOptions, ASimulatedWorkerIgnoresTheEnvironment) {
    const Variable bad("BELAY_VERBS_MTU", "1500"), unknown("BELAY_VERBS_TOS", "1");
    Simulation simulation;
    EXPECT_NO_THROW(Worker({.simulation = &simulation}));
    EXPECT_TRUE(
        throws([&] { Worker({.simulation = &simulation, .verbs = {.mtu = 1500}}); }, Errc::invalid_argument));
}

}  // namespace
}  // namespace belay::test
