// The raw Connection, which checks its handle and leaves the rest to the Channel.
#include "interop/verbs/channel.hpp"

namespace belay::verbs {

namespace {

using detail::verbs::Channel;
using detail::verbs::Opcode;

// Calls that return an Operation report through it, and never throw.
template <class T, class Function>
Operation<T> attempt(const Connection& connection, Function function) {
    Channel* channel = nullptr;
    try {
        channel = &Channel::of(connection);
        return function(*channel);
    } catch (const Exception& exception) {
        return detail::failed<T>(channel != nullptr ? &channel->engine() : nullptr, exception.error());
    }
}

template <class T = void>
Operation<T> submit(const Connection& connection, const detail::verbs::Order& order,
                    std::span<const Buffer> buffers = {}) {
    return attempt<T>(connection, [&](Channel& channel) { return channel.submit<T>(order, buffers); });
}

const detail::verbs::Rendezvous* rendezvous_of(const Connection& connection) noexcept {
    const Channel* channel = Channel::find(connection);
    return channel != nullptr ? channel->rendezvous() : nullptr;
}

}  // namespace

Operation<void> Connection::connect(std::span<const std::byte> private_data) {
    return attempt<void>(*this, [&](Channel& channel) { return channel.connect(private_data); });
}

Operation<void> Connection::accept(std::span<const std::byte> private_data) {
    return attempt<void>(*this, [&](Channel& channel) { return channel.accept(private_data); });
}

void Connection::reject(std::span<const std::byte> private_data) { Channel::of(*this).reject(private_data); }

void Connection::connect_to(const Endpoint& peer) { Channel::of(*this).connect_to(peer); }

Endpoint Connection::endpoint() const { return Channel::of(*this).endpoint(); }

std::span<const std::byte> Connection::private_data() const noexcept {
    const auto* rendezvous = rendezvous_of(*this);
    return rendezvous != nullptr ? rendezvous->private_data() : std::span<const std::byte>();
}

std::string Connection::peer_address() const {
    const auto* rendezvous = rendezvous_of(*this);
    return rendezvous != nullptr ? rendezvous->peer().to_string() : std::string();
}

void Connection::post_receive(const Buffer& buffer) { Channel::of(*this).post_receive(buffer); }

Operation<Received> Connection::receive() {
    return attempt<Received>(*this, [](Channel& channel) { return channel.receive(); });
}

Operation<void> Connection::send(const Buffer& message, Immediate immediate) {
    return send(std::span(&message, 1), immediate);
}

Operation<void> Connection::send(std::span<const Buffer> message, Immediate immediate) {
    return submit(*this, {.opcode = Opcode::send, .immediate = immediate}, message);
}

Operation<void> Connection::write(const Buffer& local, RemoteAddress remote, Immediate immediate) {
    return write(std::span(&local, 1), remote, immediate);
}

Operation<void> Connection::write(std::span<const Buffer> local, RemoteAddress remote, Immediate immediate) {
    return submit(*this, {Opcode::write, remote, immediate}, local);
}

Operation<void> Connection::read(const Buffer& local, RemoteAddress remote) {
    return read(std::span(&local, 1), remote);
}

Operation<void> Connection::read(std::span<const Buffer> local, RemoteAddress remote) {
    return submit(*this, {Opcode::read, remote}, local);
}

Operation<std::uint64_t> Connection::fetch_add(RemoteAddress word, std::uint64_t addend) {
    return submit<std::uint64_t>(*this, {.opcode = Opcode::fetch_add, .remote = word, .operand = addend});
}

Operation<std::uint64_t> Connection::compare_exchange(RemoteAddress word, std::uint64_t expected,
                                                      std::uint64_t desired) {
    return submit<std::uint64_t>(
        *this, {.opcode = Opcode::compare_exchange, .remote = word, .operand = expected, .desired = desired});
}

Exposure Connection::expose(Buffer memory, Access access) {
    return Channel::of(*this).expose(std::move(memory), access);
}

QueuePairState Connection::state() const { return Channel::of(*this).state(); }

Operation<void> Connection::close() {
    return attempt<void>(*this, [](Channel& channel) { return channel.close(); });
}

void Connection::abort() noexcept {
    const detail::Ref<Channel> channel(Channel::find(*this));  // an owner may destroy this handle
    if (!channel) return;
    channel->end(Error(Errc::closed, "the connection was aborted at this end"));
    channel->engine().release_owners();
}

}  // namespace belay::verbs
