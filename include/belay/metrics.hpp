#pragma once

#include <belay/detail/export.hpp>
#include <belay/stats.hpp>

#include <cstdint>
#include <map>
#include <string>
#include <string_view>

namespace belay {

namespace rpc {
struct ServerStats;
}  // namespace rpc

/// Gathers figures, and gives them in Prometheus's text format. It may be used on any one thread.
class BELAY_API Metrics {
public:
    /// Values by name. A value may be any UTF-8 text.
    using Labels = std::map<std::string, std::string>;

    /// Adds a worker's figures, or a sum of them, as `belay_*`. Labels tell it from others.
    /// Errors: invalid_argument for a name that Prometheus does not allow, or for labels that such figures
    /// were added with before. Nothing is added then.
    void add(const Stats& stats, const Labels& labels = {});
    /// As add(const Stats&), as `belay_connection_*`.
    void add(const ConnectionStats& stats, const Labels& labels = {});
    /// As add(const Stats&), as `belay_rail_*`, and with the labels `device` and `peer_device` besides.
    void add(const RailStats& stats, const Labels& labels = {});
    /// As add(const Stats&), as `belay_rpc_*`.
    void add(const rpc::ServerStats& stats, const Labels& labels = {});

    /// The page to serve, with the content type `text/plain; version=0.0.4`.
    std::string text() const;

private:
    class Adder;
    struct Family {
        std::string_view type, meaning;
        std::map<std::string, std::uint64_t> samples;
    };

    std::map<std::string, Family> families_;
};

}  // namespace belay
