// What `belay check` and its listener say to each other, apart from what each trial says.
//
// The client makes a control connection, on which the listener first describes its host. Each step then makes
// a connection of its own, whose greeting names the session and the trial. The listener's verdict on its half
// comes by the control connection.
#pragma once

#include <belay/belay.hpp>

#include <cstdint>
#include <exception>
#include <optional>
#include <string>

namespace belay::cli::check {

constexpr std::size_t smallest_bulk = std::size_t{64} << 10, largest_bulk = std::size_t{4} << 20;
/// The listener's Options::peer_memory_limit.
constexpr std::size_t listener_memory_limit = std::size_t{64} << 20;

// These are far from the tags of a trial's own messages, and from those of `belay perf`.
constexpr std::uint64_t first_check_tag = 0x63686563'00000000;
constexpr Tag cue_tag{first_check_tag}, token_tag{first_check_tag + 1}, finished_tag{first_check_tag + 2};
constexpr Tag description_tag{first_check_tag + 3}, refusal_tag{first_check_tag + 4};
/// The listener answers a message with this tag with an empty one, so that the client can time the link.
constexpr Tag gauge_tag{first_check_tag + 5};
constexpr Tag signal_tag(std::uint64_t step) { return {first_check_tag + 16 + (2 * step)}; }
constexpr Tag verdict_tag(std::uint64_t step) { return {signal_tag(step).value + 1}; }

struct Greeting {
    std::uint64_t session = 0;
    std::uint64_t step = 0;  ///< Zero for the control connection, which has none of the rest.
    std::size_t bulk = smallest_bulk;
    Path path = Path::automatic;
    std::string claim{};
};

std::string to_text(const Greeting& greeting);
std::optional<Greeting> parse_greeting(const std::string& text);

/// How one half of a trial ended. A later one says more about the cause than an earlier one.
enum class Ending : char {
    finished = '0',
    deserted,     ///< Its connection ended, as it does when the other half fails.
    unsupported,  ///< The transport refused, as the guarantees allow.
    failed,
};

struct HalfResult {
    Ending ending = Ending::finished;
    std::string text{};  ///< The remark or the cause.
};

HalfResult result_of_failure(const Error& error, std::string_view waiting_for);
std::string to_text(const HalfResult& result);
HalfResult parse_half_result(std::string_view text);

}  // namespace belay::cli::check
