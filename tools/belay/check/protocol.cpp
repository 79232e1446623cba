#include "check/protocol.hpp"

#include <fmt/core.h>

#include <sstream>

namespace belay::cli::check {
namespace {

// Raise the number whenever the halves of a trial change. A trial that is only added needs no new one.
constexpr std::string_view greeting_start = "belay check, protocol 1: ";

}  // namespace

std::string to_text(const Greeting& greeting) {
    return fmt::format("{}{} {} {} {} {}", greeting_start, greeting.session, greeting.step, greeting.bulk,
                       static_cast<int>(greeting.path), greeting.claim);
}

std::optional<Greeting> parse_greeting(const std::string& text) {
    if (!text.starts_with(greeting_start)) return std::nullopt;
    std::istringstream words(text.substr(greeting_start.size()));
    Greeting greeting;
    unsigned path = 0;
    if (!(words >> greeting.session >> greeting.step >> greeting.bulk >> path)) return std::nullopt;
    if (greeting.bulk < smallest_bulk || greeting.bulk > largest_bulk || greeting.bulk % smallest_bulk != 0 ||
        path > static_cast<unsigned>(Path::native))
        return std::nullopt;
    greeting.path = static_cast<Path>(path);
    std::getline(words >> std::ws, greeting.claim);
    return greeting;
}

HalfResult result_of_failure(const Error& error, std::string_view waiting_for) {
    if (error.code() == Errc::timed_out) {
        return {Ending::failed,
                waiting_for.empty()
                    ? "the step's time ran out"
                    : fmt::format("the step's time ran out while it waited for {}", waiting_for)};
    }
    if (error.code() == Errc::unsupported) return {Ending::unsupported, error.message()};
    if (error.code() == Errc::peer_lost || error.code() == Errc::closed)
        return {Ending::deserted, error.message()};
    try {
        error.raise();
    } catch (const std::exception& exception) {
        return {Ending::failed, exception.what()};
    }
}

std::string to_text(const HalfResult& result) { return static_cast<char>(result.ending) + result.text; }

HalfResult parse_half_result(std::string_view text) {
    if (text.empty() || text[0] < static_cast<char>(Ending::finished) ||
        text[0] > static_cast<char>(Ending::failed))
        return {Ending::failed, "its verdict is malformed"};
    return {static_cast<Ending>(text[0]), std::string(text.substr(1))};
}

}  // namespace belay::cli::check
