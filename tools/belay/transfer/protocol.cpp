#include "transfer/protocol.hpp"

#include "support/failure.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cctype>

namespace belay::cli {

void throw_if_failure(const Message& message) {
    if (Step{message.tag()} != Step::failed) return;
    std::string cause(message.text().substr(0, 1000));
    // It is headed for a terminal.
    std::ranges::replace_if(cause, [](unsigned char letter) { return std::iscntrl(letter) != 0; }, '?');
    throw PeerFailed{cause};
}

Task<Message> expect(Connection& peer, Step step) {
    Message message = co_await peer.receive();
    throw_if_failure(message);
    if (Step{message.tag()} != step) {
        throw Failure(ExitCode::peer, fmt::format("the peer at {} does not speak this file transfer protocol",
                                                  peer.info().peer));
    }
    co_return message;
}

void verify_checksums(std::uint64_t sent, std::uint64_t received) {
    if (sent == received) return;
    throw Failure(ExitCode::corrupt,
                  fmt::format("checksum mismatch: {:016x} was sent and {:016x} arrived", sent, received));
}

}  // namespace belay::cli
