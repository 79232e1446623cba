#include "thrown.hpp"

#include <belay/metrics.hpp>
#include <belay/rpc/server.hpp>

#include <gtest/gtest.h>

namespace belay::test {
namespace {

bool has(const Metrics& metrics, std::string_view lines) {
    return metrics.text().find(lines) != std::string::npos;
}

TEST(Metrics, AFamilyIsDescribedOnceWithAllItsSamples) {
    Stats stats{.connections = 2, .totals = {.bytes_sent = UINT64_MAX / 2, .atomics_by_peer = 3}};
    Metrics metrics;
    metrics.add(stats, {{"worker", "0"}, {"host", "a"}});
    metrics.add(rpc::ServerStats{.refused = 5});
    metrics.add(ConnectionStats{.leases = 7}, {{"peer", "b"}});
    metrics.add(stats += stats, {{"worker", "sum"}});

    EXPECT_TRUE(has(metrics,
                    "# HELP belay_connections Connections that are open or closing.\n"
                    "# TYPE belay_connections gauge\n"
                    "belay_connections{host=\"a\",worker=\"0\"} 2\n"
                    "belay_connections{worker=\"sum\"} 4\n#"));
    EXPECT_TRUE(has(metrics, "\nbelay_sent_bytes_total{worker=\"sum\"} 18446744073709551614\n"));
    EXPECT_TRUE(has(metrics, "\nbelay_peer_atomics_total{worker=\"sum\"} 6\n"));
    EXPECT_TRUE(has(metrics, "# TYPE belay_rpc_refused_total counter\nbelay_rpc_refused_total 5\n"));
    EXPECT_TRUE(has(metrics, "\nbelay_connection_leases{peer=\"b\"} 7\n"));
}

TEST(Metrics, ARailIsLabelledWithItsDevices) {
    Metrics metrics;
    metrics.add(RailStats{"a", "b", RailState::up, 5}, {{"peer", "p"}});
    metrics.add(
        RailStats{.device = "c", .peer_device = "d", .state = RailState::failing_over, .failures = 2});
    EXPECT_TRUE(has(metrics,
                    "\nbelay_rail_up{device=\"a\",peer=\"p\",peer_device=\"b\"} 1\n"
                    "belay_rail_up{device=\"c\",peer_device=\"d\"} 0\n"));
    EXPECT_TRUE(
        has(metrics, "\nbelay_rail_written_bytes_total{device=\"a\",peer=\"p\",peer_device=\"b\"} 5\n"));
    EXPECT_TRUE(has(metrics, "\nbelay_rail_failures_total{device=\"c\",peer_device=\"d\"} 2\n"));
}

TEST(Metrics, ALabelsValueIsEscaped) {
    Metrics metrics;
    metrics.add(Stats{}, {{"name", "a\"b\\c\nd} é"}});
    EXPECT_TRUE(has(metrics, "\nbelay_leases{name=\"a\\\"b\\\\c\\nd} é\"} 0\n"));
}

TEST(Metrics, ABadNameOrARepeatedSourceAddsNothing) {
    Metrics metrics;
    metrics.add(Stats{});
    const std::string before = metrics.text();
    for (const char* name : {"", "1st", "__own", "a-b", "a\"b"})
        EXPECT_EQ(thrown_by([&] { metrics.add(Stats{}, {{name, "x"}}); }), Errc::invalid_argument) << name;
    EXPECT_EQ(thrown_by([&] { metrics.add(Stats{.leases = 1}); }), Errc::invalid_argument);
    EXPECT_EQ(metrics.text(), before);
}

}  // namespace
}  // namespace belay::test
