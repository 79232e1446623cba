#include "transfer/protocol.hpp"

#include "files/names.hpp"
#include "support/failure.hpp"

#include <fmt/core.h>

namespace belay::cli {
namespace {

constexpr std::size_t longest_cause = 1000;

/// Announces a file or a folder. Its name follows.
struct Announcement {
    std::uint64_t size;  // which is all that Belay 0.1 reads
    std::int64_t seconds;
    std::uint32_t nanoseconds;
    std::uint16_t mode;
    std::uint16_t name_size;
};

}  // namespace

void tell_failure(Connection& peer, std::string cause) {
    // The middle goes, because a long cause is a long path between an action and a reason.
    if (cause.size() > longest_cause)
        cause.replace(longest_cause / 2, cause.size() - longest_cause + 3, "...");
    tell(peer, Step::failed, std::as_bytes(std::span(cause))).detach();
}

void throw_if_failure(const Message& message) {
    if (Step{message.tag()} != Step::failed) return;
    throw PeerFailed{std::string(message.text().substr(0, longest_cause))};
}

Operation<void> tell_description(Connection& receiver, const Description& description) {
    if (description.kind == Description::Kind::stream) return tell(receiver, Step::stream);
    const auto [mode, modified] = description.attributes.value();
    const Announcement fixed{.size = description.size,
                             .seconds = modified.tv_sec,
                             .nanoseconds = static_cast<std::uint32_t>(modified.tv_nsec),
                             .mode = static_cast<std::uint16_t>(mode),
                             .name_size = static_cast<std::uint16_t>(description.name.size())};
    const std::string body =
        std::string(reinterpret_cast<const char*>(&fixed), sizeof fixed) + description.name;
    const Step step = description.kind == Description::Kind::file ? Step::file : Step::folder;
    return tell(receiver, step, std::as_bytes(std::span(body)));
}

std::optional<Description> parse_description(const Message& message) {
    const Step step{message.tag()};
    if (step == Step::stream) return Description{.kind = Description::Kind::stream};
    if (step == Step::file && message.size() == sizeof(std::uint64_t)) {
        return Description{.kind = Description::Kind::file, .size = message.load<std::uint64_t>()};
    }
    if ((step != Step::file && step != Step::folder) || message.size() < sizeof(Announcement))
        return std::nullopt;

    const auto fixed = message.load<Announcement>();
    const Attributes attributes{fixed.mode, {.tv_sec = fixed.seconds, .tv_nsec = fixed.nanoseconds}};
    const std::string_view name = message.text().substr(sizeof fixed, fixed.name_size);
    if (!attributes.are_valid() || name.size() != fixed.name_size || !(name.empty() || is_plain_name(name))) {
        return std::nullopt;
    }
    const auto kind = step == Step::file ? Description::Kind::file : Description::Kind::folder;
    return Description{kind, fixed.size, attributes, std::string(name)};
}

void verify_checksums(std::uint64_t sent, std::uint64_t received) {
    if (sent == received) return;
    throw Failure(ExitCode::corrupt,
                  fmt::format("checksum mismatch: {:016x} was sent and {:016x} arrived", sent, received));
}

}  // namespace belay::cli
