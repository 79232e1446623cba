// What a client says to a real Listener, what a server says to a real Worker::connect, or an address.
// An input is a Plan, and then those bytes.
#include "handshake/address.hpp"
#include "handshake/engine.hpp"
#include "handshake/messages.hpp"
#include "handshake/network.hpp"

#include <belay/worker.hpp>

#include <sys/socket.h>

#include <chrono>
#include <string>

namespace belay::fuzz {

namespace {

using namespace std::chrono_literals;

constexpr std::string_view secret = "the fuzzer's secret";

struct Plan {
    enum Flag : std::uint8_t {
        as_server = 1,
        with_secret = 2,
        knows_secret = 4,  ///< The body of the second message is replaced with a true proof.
        only_tcp = 8,
        hangs_up = 16,       ///< In order, before the reset that ends every input.
        in_a_crowd = 32,     ///< More silent clients than Options::max_connections come first.
        accepted_late = 64,  ///< Only once the socket has gone.
        is_address = 128,
    };

    bool has(Flag flag) const { return (flags & flag) != 0; }

    std::uint8_t flags = 0;
    std::uint8_t chunk_size = 0;  ///< 0 sends all at once.
};

/// Loopback may be late on a busy machine. Only a proper handshake is sure to get answers worth waiting for.
enum class Speech { arbitrary, proper };

/// A worker that serves many inputs, so that whatever one leaves behind adds up.
struct Target {
    Target(std::string_view its_secret, bool may_use_shm)
        : worker({.secret = std::string(its_secret),
                  .peer_memory_limit = 1 << 20,
                  .max_connections = 2,
                  .handshake_timeout = Duration::max(),
                  .shm = {.ring_size = 64 << 10, .cross_memory = false}}),
          tcp_listener(worker.listen("tcp://127.0.0.1:0")),
          any_listener(may_use_shm ? worker.listen("127.0.0.1:0") : Listener()) {}

    template <class Condition>
    void poll_until(const char* rule, Condition condition) {
        const auto deadline = std::chrono::steady_clock::now() + 30s;
        for (worker.poll(); !condition(); worker.poll())
            check(std::chrono::steady_clock::now() < deadline, rule);
    }
    void poll_until_idle() {
        poll_until("the worker comes to rest", [this] { return worker.poll() == 0; });
    }
    /// Also drops connections that came too late for their input.
    bool holds_nothing() {
        for (Listener* listener : {&tcp_listener, &any_listener}) {
            if (Operation<Connection> late = listener->accept(); late.ready())
                static_cast<void>(std::move(late).take());
        }
        const Stats stats = worker.stats();
        check(stats.unhandled_exceptions == 0, "no exception reaches the loop");
        const detail::Engine& engine = *detail::Internals::state(worker);
        return stats.connections == 0 && stats.bytes_allocated == 0 && stats.bytes_for_peers == 0 &&
               stats.leases == 0 && engine.slots_reserved == 0 && engine.unaccepted.empty();
    }

    Worker worker;
    Listener tcp_listener;
    Listener any_listener;
};

/// A proposal for shm names a socket for the server to reach, so only tcp is allowed in the host's network.
struct Stage {
    bool alone = unsetenv("BELAY_TRANSPORT") == 0 && leave_the_hosts_network();
    Descriptor listener = listen_on_loopback();
    Descriptor shm_listener = alone ? listen_for_shm_server() : Descriptor();
    Target open{"", alone};
    Target guarded{secret, alone};
};

Stage& stage() {
    static auto* const instance = new Stage;
    return *instance;
}

void insert_proof(const Plan& plan, Blob& speech, View heard) {
    const View ours = hello_in(speech), theirs = hello_in(heard);
    if (theirs.empty()) return;
    const Proof proof = plan.has(Plan::as_server) ? prove(secret, Prover::server, theirs, ours)
                                                  : prove(secret, Prover::client, ours, theirs);
    std::memcpy(&speech[ours.size() + (2 * preamble_size)], proof.data(), proof.size());
}

void speak(const Plan& plan, Target& target, const Descriptor& socket, Blob speech, Speech kind) {
    Blob heard;
    Input unsaid(speech);
    const std::size_t hello = hello_in(speech).size();
    if (plan.has(Plan::knows_secret) && hello > 0 &&
        speech.size() >= hello + (2 * preamble_size) + sizeof(Proof)) {
        send_some(socket, unsaid.bytes(preamble_size + hello));
        target.poll_until_idle();
        target.poll_until("a hello is answered", [&] {
            return !receive_some(socket, heard) || !hello_in(heard).empty() || kind != Speech::proper;
        });
        insert_proof(plan, speech, heard);
    }
    for (int count = 0; !unsaid.empty(); ++count) {
        send_some(socket, unsaid.bytes(plan.chunk_size == 0 || count == 32 ? SIZE_MAX : plan.chunk_size));
        target.poll_until_idle();
        if (!receive_some(socket, heard)) return;
    }
    // This leaves a port in TIME_WAIT, which the host should not have to spare.
    if (!plan.has(Plan::hangs_up) || !stage().alone) return;
    shutdown(socket.get(), SHUT_WR);
    target.poll_until("a hang-up is answered with one", [&] { return !receive_some(socket, heard); });
}

void converse(const Plan& plan, View speech, Speech kind) {
    Target& target = plan.has(Plan::with_secret) ? stage().guarded : stage().open;
    const bool only_tcp = plan.has(Plan::only_tcp) || !stage().alone;
    Listener& listener = only_tcp ? target.tcp_listener : target.any_listener;
    const std::uint16_t port = detail::Address::parse(listener.address()).port;
    const bool late = plan.has(Plan::accepted_late) && !plan.has(Plan::as_server);
    std::vector<Descriptor> crowd(plan.has(Plan::in_a_crowd) ? 3 : 0);
    for (Descriptor& silent : crowd) silent = connect_on_loopback(port);

    Operation<Connection> outcome;
    Descriptor socket;
    if (plan.has(Plan::as_server)) {
        const std::string address = "127.0.0.1:" + std::to_string(port_of(stage().listener));
        outcome = target.worker.connect(only_tcp ? "tcp://" + address : address);
        target.poll_until("the client connects",
                          [&] { return bool(socket = accept_waiting(stage().listener)); });
    } else {
        if (!late) outcome = listener.accept();
        socket = connect_on_loopback(port);
    }

    speak(plan, target, socket, Blob(speech.begin(), speech.end()), kind);
    if (kind == Speech::proper) target.poll_until("a proper handshake ends", [&] { return outcome.ready(); });
    const std::string own_address = "127.0.0.1:" + std::to_string(port_of(socket));
    socket = {};
    crowd.clear();
    target.poll_until_idle();
    if (late) outcome = listener.accept();
    if (plan.has(Plan::as_server))
        target.poll_until("a connect ends with its socket", [&] { return outcome.ready(); });
    const bool connected =
        outcome.ready() && std::move(outcome).take().value_or(Connection()).info().peer == own_address;
    check(connected || kind != Speech::proper, "a proper handshake succeeds");
    check(!connected || !plan.has(Plan::with_secret) || plan.has(Plan::knows_secret),
          "nobody gets in without the secret");

    outcome = {};
    while (accept_waiting(stage().shm_listener)) {
    }
    target.poll_until("nothing outlasts the socket", [&] { return target.holds_nothing(); });
}

void parse_address(std::string_view text) {
    try {
        const auto address = detail::Address::parse(text);
        check(!address.host.empty() && text.find(address.host) != std::string_view::npos &&
                  address.host.find('\0') == std::string::npos,
              "the host is a part of the address, which a C function sees whole");
    } catch (const Exception& exception) {
        check(exception.code() == Errc::invalid_argument, "a malformed address is an invalid argument");
    }
}

/// The start of a handshake, and then `messages`.
Blob seed_of(Plan plan, std::initializer_list<Blob> messages, View tail = {}) {
    Blob seed = blob_of(plan);
    append(seed, hello_message(plan.has(Plan::with_secret), tail));
    if (plan.has(Plan::with_secret)) append(seed, message(Step::proof, blob_of(Proof{})));
    for (const Blob& next : messages) append(seed, next);
    return seed;
}

}  // namespace

std::vector<Blob> make_seeds() {
    if (!stage().alone) std::fputs("There is no network namespace to be had, so shm is left out.\n", stderr);
    const Blob tcp = message(Step::propose, blob_of("tcp\0\0\0\0"));
    const Blob shm = message(Step::propose, blob_of("shm\0\0\0\0", std::array<std::uint64_t, 8>{}));
    const Blob verbs = message(Step::propose, blob_of("verbs\0\0"));
    const Blob confirm = message(Step::confirm, blob_of("why"));
    const Blob answer = message(Step::answer, blob_of(std::array<std::uint64_t, 4>{}));
    const Blob decline = message(Step::decline, blob_of("no"));
    const Blob refusal = message(Step::refusal, blob_of(Errc::unauthorized, "no"));
    const Blob frame = blob_of(24U, 3U, 1U, 0U, std::uint64_t{0}, std::uint64_t{3}, "hi");
    const Blob probe = blob_of(64U, 0U, 7U, std::array<std::uint32_t, 15>{});
    // It has every ability, and speaks of a relay in either role.
    const Blob tail = blob_of(~std::uint64_t{0}, std::uint64_t{0}, std::uint64_t{1});

    std::vector<Blob> seeds;
    for (const std::uint8_t client : {0, Plan::with_secret | Plan::knows_secret}) {
        const auto server = static_cast<std::uint8_t>(client | Plan::as_server);
        std::vector<Blob> proper{
            seed_of({client}, {verbs, tcp, confirm, frame}), seed_of({client}, {tcp, confirm, frame}, tail),
            seed_of({static_cast<std::uint8_t>(server | Plan::only_tcp)}, {answer, frame}, tail),
            seed_of({static_cast<std::uint8_t>(server | Plan::only_tcp), 9}, {answer, frame})};
        proper.push_back(
            seed_of({static_cast<std::uint8_t>(client | Plan::in_a_crowd)}, {tcp, confirm, probe, frame}));
        proper.push_back(
            seed_of({client}, {message(Step::greeting, blob_of("hi")), tcp, confirm, frame}, tail));
        if (stage().alone) proper.push_back(seed_of({client}, {shm, confirm}));
        // Or else a change to the handshake would leave the fuzzer stuck at its start, unnoticed.
        for (const Blob& seed : proper) {
            Input input(seed);
            const auto plan = input.take<Plan>();
            converse(plan, input.rest(), Speech::proper);
            seeds.push_back(seed);
        }
        seeds.push_back(
            seed_of({static_cast<std::uint8_t>(client | Plan::accepted_late)}, {tcp, confirm, frame}));
        seeds.push_back(seed_of({server}, {answer, answer, frame}));
        seeds.push_back(seed_of({server}, {decline, refusal}));
    }
    for (const std::string_view address : {"tcp://[::1]:7471", "node2:0"}) {
        append(seeds.emplace_back(blob_of(Plan{Plan::is_address})), std::as_bytes(std::span(address)));
    }
    return seeds;
}

void run(Input input) {
    const auto plan = input.take<Plan>();
    const View rest = input.rest();
    if (plan.has(Plan::is_address))
        return parse_address({reinterpret_cast<const char*>(rest.data()), rest.size()});
    converse(plan, rest, Speech::arbitrary);
}

}  // namespace belay::fuzz
