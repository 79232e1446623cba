// The public Connection checks its handle, and leaves the rest to RawConnection.
#include "interop/verbs/raw_connection.hpp"

namespace belay::verbs {

namespace {

using detail::verbs::Opcode;
using detail::verbs::RawConnection;

// Calls that return an Operation report through it, and never throw.
template <class T, class Function>
Operation<T> attempt(const Connection& connection, Function function) {
    RawConnection* raw = nullptr;
    try {
        raw = &RawConnection::of(connection);
        return function(*raw);
    } catch (const Exception& exception) {
        return detail::failed<T>(raw != nullptr ? &raw->engine() : nullptr, exception.error());
    }
}

template <class T = void>
Operation<T> submit(const Connection& connection, const detail::verbs::WorkRequest& request,
                    std::span<const Buffer> buffers = {}) {
    return attempt<T>(connection, [&](RawConnection& raw) { return raw.submit<T>(request, buffers); });
}

const detail::verbs::CmId* cm_id_of(const Connection& connection) noexcept {
    const RawConnection* raw = RawConnection::find(connection);
    return raw != nullptr ? raw->cm_id() : nullptr;
}

}  // namespace

Operation<void> Connection::connect(std::span<const std::byte> private_data) {
    return attempt<void>(*this, [&](RawConnection& raw) { return raw.connect(private_data); });
}

Operation<void> Connection::accept(std::span<const std::byte> private_data) {
    return attempt<void>(*this, [&](RawConnection& raw) { return raw.accept(private_data); });
}

void Connection::reject(std::span<const std::byte> private_data) {
    RawConnection::of(*this).reject(private_data);
}

void Connection::connect_to(const Endpoint& peer) { RawConnection::of(*this).connect_to(peer); }

Endpoint Connection::endpoint() const { return RawConnection::of(*this).endpoint(); }

std::span<const std::byte> Connection::private_data() const noexcept {
    const auto* cm_id = cm_id_of(*this);
    return cm_id != nullptr ? cm_id->peer_private_data : std::span<const std::byte>();
}

std::string Connection::peer_address() const {
    const auto* cm_id = cm_id_of(*this);
    return cm_id != nullptr ? cm_id->peer.to_string() : std::string();
}

void Connection::post_receive(const Buffer& buffer) { RawConnection::of(*this).post_receive(buffer); }

Operation<Received> Connection::receive() {
    return attempt<Received>(*this, [](RawConnection& raw) { return raw.receive(); });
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
    return RawConnection::of(*this).expose(std::move(memory), access);
}

QueuePairState Connection::state() const { return RawConnection::of(*this).state(); }

Operation<void> Connection::close() {
    return attempt<void>(*this, [](RawConnection& raw) { return raw.close(); });
}

void Connection::abort() noexcept {
    // This is a reference of its own, since a buffer's owner may destroy this handle.
    const detail::Ref<RawConnection> raw(RawConnection::find(*this));
    if (!raw) return;
    raw->end(Error(Errc::closed, "the connection was aborted at this end"));
    raw->engine().release_owners();
}

}  // namespace belay::verbs
