#pragma once

#include "connection/fake_link.hpp"
#include "connection/wire.hpp"

namespace belay::fuzz {

/// The other end. It remembers what the session has said, so that its frames are nearly always well formed
/// and the script gets far; Act::garble and extreme arguments then break the rules.
class Peer {
public:
    Peer(FakeTransport& transport, std::size_t initial_credit);

    /// Ignores what is not for the peer to do.
    void perform(const Command& command);

    /// Of the user's leases, as if they had come by another channel.
    std::vector<Token> tokens;

private:
    struct Question {
        detail::wire::Kind kind;
        detail::wire::LeaseId lease = 0;
        std::size_t size = 0;
    };

    void hear(View head);
    void say(Blob head, std::size_t payload_size = 0);
    detail::wire::Grant lease(std::uint8_t choice);

    void start_message(const Command& command);
    void continue_message(std::size_t most);
    void talk_of_credit(const Command& command);
    void write(const Command& command);
    void end_lease(const Command& command);
    void answer(const Command& command);
    void grant(detail::wire::Grant grant, std::uint8_t shape);
    void count_sent(detail::wire::Lane lane, std::size_t cost) {
        sent_.at(static_cast<std::size_t>(lane)) += cost;
    }

    FakeTransport& transport_;
    std::vector<detail::wire::Grant> leases_;
    std::deque<Question> questions_;
    // For each lane.
    std::array<std::uint64_t, detail::wire::lane_count> sent_{}, needed_{}, granted_{};
    std::size_t message_left_ = 0;
    std::optional<Command> garble_;
    bool trickle_ = false;
};

}  // namespace belay::fuzz
