#pragma once

#include "check/protocol.hpp"
#include "check/side.hpp"

#include <string>
#include <vector>

namespace belay::cli::check {

enum class Verdict { held, failed, not_tried };

struct Outcome {
    Verdict verdict = Verdict::held;
    std::string remark{};
    std::vector<std::string> causes{};
    std::optional<Measurement> measurement{};
};

/// The connecting end of a check.
class Client {
public:
    /// Connects, hears the listener's description and gauges the link, all within `limit`.
    Client(std::string address, const std::string& secret, Path path, Duration limit);

    const ConnectionInfo& info() const noexcept { return control_.info(); }
    const std::string& listener_description() const noexcept { return description_; }
    std::size_t bulk() const noexcept { return greeting_.bulk; }

    /// Whatever happens, it returns within `limit`, and the next trial starts afresh.
    Outcome run(const Trial& trial, Duration limit);

private:
    Task<> begin_session();
    Task<Duration> time_message(std::size_t size);
    Task<> play(const Trial& trial, ClientSide& side);
    HalfResult hear_verdict(Clock::time_point deadline);

    std::string address_;
    Worker control_worker_, trial_worker_;
    Greeting greeting_;
    Connection control_;
    std::string description_;
};

}  // namespace belay::cli::check
