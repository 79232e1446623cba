// A real Session over a fake link, with a script for its peer, its link and its user.
#include "connection/choices.hpp"
#include "connection/peer.hpp"
#include "connection/session.hpp"
#include "connection/user.hpp"

namespace belay::fuzz {

using namespace detail;

namespace {

Options small_limits(const Setup& setup) {
    return {.max_message_size = largest_message_size,
            .peer_memory_limit = memory_limit,
            .total_peer_memory_limit = memory_limit,
            .revoke_grace = (setup.flags & Setup::no_grace) != 0 ? Duration::zero() : Duration::max(),
            .message_window = 2 * kibibyte,
            .max_queued_operations = (setup.flags & Setup::few_operations) != 0 ? 4U : 32U,
            .max_queued_bytes = Ledger::block_size};
}

std::size_t credit_from(const Setup& setup) {
    return setup.peer_credit == 255 ? SIZE_MAX : setup.peer_credit * wire::item_cost;
}

class Scene {
public:
    explicit Scene(const Setup& setup)
        : transport_(Flavour(static_cast<unsigned>(setup.flavour) % static_cast<unsigned>(Flavour::count)),
                     ledger_),
          peer_(transport_, credit_from(setup)),
          host_(new Host(small_limits(setup))) {
        PeerLimits limits{Ledger::block_size, credit_from(setup)};
        if ((setup.flags & Setup::older_peer) == 0) limits.abilities = wire::our_abilities;
        user_.emplace(Session::start(*host_, transport_.make_link(), {}, limits), ledger_, peer_.tokens);
    }

    void perform(const Command& command) {
        user_->perform(command);
        peer_.perform(command);
        perform_on_link(command);
        if (command.act == Act::poll) {
            host_->poll();
            if (command.a % 2 == 0) user_->take_results();
        }
        ledger_.check_changes();
        transport_.check_reachable_memory();
        check_limits();
    }

    void end_with_the_link() {
        transport_.lose(false);
        host_->poll();
        check(!user_->waiting(), "no operation outlasts its connection");
        user_.reset();
        host_->poll();
        const Stats stats = host_->stats();
        check(stats.connections == 0 && stats.leases == 0, "no connection or lease is left");
        check(stats.operations_in_flight == 0 && stats.operations_abandoned == 0, "no operation is left");
        check(stats.bytes_allocated == 0 && stats.bytes_held == 0 && stats.bytes_for_peers == 0,
              "no memory is left");
        check(stats.unhandled_exceptions == 0, "no exception reaches the loop");
        host_->close();
        ledger_.check_all_released();
    }

    /// As ~Worker does when the peer does not answer, with the user's handles outliving it.
    void end_with_the_worker() {
        {
            const Operation<void> closes = host_->drain();
            host_->poll();
        }
        host_->close();
        check(!user_->waiting(), "no operation outlasts its worker");
        user_.reset();
        ledger_.check_all_released();
    }

private:
    void perform_on_link(const Command& command) {
        const auto [act, a, b, c] = command;
        switch (act) {
            case Act::arrive: return transport_.deliver_payload(size_from(a), 1 + (b % 4U));
            case Act::limit_room: return transport_.set_room(a == 0 ? SIZE_MAX : (a - 1U) % 8);
            case Act::complete: return transport_.complete_post(b, a);
            case Act::next_native:
                transport_.next_post =
                    std::array{Posted::done, Posted::revoked, Posted::declined, Posted::interrupted}.at(a %
                                                                                                        4U);
                transport_.fences_that_fail = b % 4U;
                transport_.refuses_keys = c % 2 == 1;
                return;
            case Act::lose_link: return transport_.lose(a % 2 == 1);
            default: return;
        }
    }

    void check_limits() {
        const Stats stats = host_->stats();
        // What an operation was given is the user's, and may be put back whatever the limit says.
        const std::size_t most = memory_limit + user_->most_bytes_untaken();
        check(stats.bytes_for_peers <= most, "a peer is held to its memory limit");
        const std::size_t uncounted = (wire::message_lanes.size() * initial_credit(host_->options())) +
                                      (3 * Ledger::block_size);  // copied sends
        check(stats.bytes_allocated <= (most + uncounted) * 5 / 4,
              "the pool holds little more than is counted");
    }

    Ledger ledger_;
    FakeTransport transport_;
    Peer peer_;
    Ref<Host> host_;
    std::optional<User> user_;
};

}  // namespace

void run(Input input) {
    const auto setup = input.take<Setup>();
    Scene scene(setup);
    for (std::size_t count = 0; count < most_commands && !input.empty(); ++count) {
        auto command = input.take<Command>();
        command.act = Act(static_cast<unsigned>(command.act) % static_cast<unsigned>(Act::count));
        scene.perform(command);
    }
    (setup.flags & Setup::worker_goes_first) != 0 ? scene.end_with_the_worker() : scene.end_with_the_link();
}

}  // namespace belay::fuzz
