#include "check/side.hpp"

#include "check/protocol.hpp"

#include <fmt/core.h>

namespace belay::cli::check {
namespace {

Task<> either(Operation<Message>& first, Operation<Message>& second) { co_await first_of(first, second); }

}  // namespace

Operation<void> Side::cue(std::uint64_t value) {
    return peer.send(std::as_bytes(std::span(&value, 1)), cue_tag);
}

Task<std::uint64_t> Side::await_cue() {
    const Message message = co_await peer.receive(TagFilter{cue_tag.value});
    co_return message.load<std::uint64_t>();
}

Task<> Side::round_trip() {
    co_await cue();
    co_await await_cue();
}

Task<> Side::answer_round_trip() {
    co_await await_cue();
    co_await cue();
}

Task<Lease> Side::lend(Buffer memory, LeaseOptions options) {
    if (options.path == Path::automatic) options.path = path;
    return share(peer.lend(std::move(memory), options));
}

Task<Lease> Side::share(Operation<Lease> lending) {
    Lease lease = co_await lending;
    remark = lease.native() ? "native, by " + std::string(to_string(lease.fence())) : "checked";
    co_await send_token(lease.token());
    co_return lease;
}

Operation<void> Side::send_token(const Token& token) { return peer.send(token.bytes, token_tag); }

Task<Token> Side::receive_token() {
    const Message message = co_await peer.receive(TagFilter{token_tag.value});
    co_return message.load<Token>();
}

Task<RemoteRegion> Side::borrow() {
    const Token token = co_await receive_token();
    co_return co_await peer.open(token);
}

Task<> Side::until_free(Buffer memory) {
    waiting_for = "the library to let go of memory";
    co_await worker.not_busy(std::move(memory));
    waiting_for = {};
}

Operation<void> Side::linger() const { return worker.sleep(std::chrono::milliseconds(20)); }

Operation<void> ListenerSide::signal() { return control.send("", signal_tag(step)); }

Task<> ListenerSide::await_signal() {
    const Message signal = co_await control.receive(TagFilter{signal_tag(step).value});
    if (signal.size() != 0) throw Exception(Error(Errc::peer_lost, "the client has given up this step"));
}

void ClientSide::give_up() {
    peer.abort();
    control.send("given up", signal_tag(step)).detach();
}

void ClientSide::signal() {
    on_control(control.send("", signal_tag(step)));
    on_control(control.flush());
}

void ClientSide::stall_until_signal() {
    // A listener whose half has failed sends its verdict and no signal. That must stay there to be read.
    Operation<Message> signal = control.receive(TagFilter{signal_tag(step).value});
    Operation<Message> verdict = control.receive(TagFilter{verdict_tag(step).value});
    on_control(control_worker.spawn(either(signal, verdict)));
    if (!signal.ready()) throw Exception(Error(Errc::peer_lost, "the listener has given up this step"));
    std::move(signal).take().value();
}

void require(bool held, std::string_view otherwise) {
    if (!held) throw Violation(std::string(otherwise));
}

void throw_wrong_result(std::string_view what, const Error* error, Errc expected) {
    throw Violation(fmt::format("{} should fail with \"{}\", but {}", what,
                                make_error_code(expected).message(),
                                error != nullptr ? "gave: " + error->message() : "succeeded"));
}

}  // namespace belay::cli::check
