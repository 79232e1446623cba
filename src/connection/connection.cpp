// The public face of a Session. It checks the handles, and turns failures into operations that have failed.
#include <belay/connection.hpp>

#include "base/failure.hpp"
#include "connection/messages/receives.hpp"
#include "connection/session.hpp"

namespace belay {

using detail::Session;
using detail::Verb;

namespace {

template <class T, class Call>
Operation<T> with_session(const Connection& connection, Call call) {
    Session* session = Session::of(connection);
    if (session == nullptr) return detail::failed<T>(nullptr, detail::empty_handle("Connection"));
    session->host().check_thread();
    try {
        return call(*session);
    } catch (const Exception& exception) {
        return session->refuse<T>(exception.error());
    }
}

// For the calls that need the connection to be open.
template <class T, class Call>
Operation<T> submit(const Connection& connection, Call call) {
    return with_session<T>(connection, [&](Session& session) {
        if (const Error* error = session.refusal()) return session.refuse<T>(*error);
        return call(session);
    });
}

template <class T, class Call>
Operation<T> submit(const Connection& connection, const RemoteRegion& region, Call call) {
    return submit<T>(connection, [&](Session& session) {
        if (!region) detail::empty_handle("RemoteRegion").raise();
        if (&detail::remote_lease_of(region)->context() != &session)
            detail::raise(Errc::invalid_argument, "the RemoteRegion belongs to another connection");
        return call(session);
    });
}

[[gnu::noinline, gnu::flatten]] Operation<void> transfer(const Connection& connection, Verb verb,
                                                         Buffer& local, const RemoteRegion& remote,
                                                         std::span<const Segment> segments,
                                                         std::optional<std::uint32_t> notification) {
    return submit<void>(connection, remote, [&](Session& session) {
        return session.transfers.copy(verb, std::move(local), remote, segments, notification);
    });
}

[[gnu::noinline]] Operation<void> transfer_whole(const Connection& connection, Verb verb, Buffer& local,
                                                 const RemoteRegion& remote,
                                                 std::optional<std::uint32_t> notification) {
    const Segment whole{0, 0, local.size()};
    return transfer(connection, verb, local, remote, {&whole, 1}, notification);
}

[[gnu::noinline, gnu::flatten]] Operation<void> send_bytes(const Connection& connection,
                                                           std::span<const std::byte> message, Tag tag) {
    return submit<void>(connection,
                        [&](Session& session) { return session.messages.sender.send(message, tag); });
}

[[gnu::noinline, gnu::flatten]] Operation<void> send_buffer(const Connection& connection, Buffer& message,
                                                            Tag tag) {
    return submit<void>(connection,
                        [&](Session& session) { return session.messages.sender.send(message, tag); });
}

[[gnu::noinline]] Operation<void> send_held(const Connection& connection, const Buffer& message, Tag tag) {
    Buffer held = message;
    return send_buffer(connection, held, tag);
}

// Returns null unless a message could go to the link at once.
Session* ready_to_send(const Connection& connection) {
    if (!connection) return nullptr;
    Session& session = *Session::of(connection);
    session.host().check_thread();
    return session.accepts_work() && session.outbox.ready() ? &session : nullptr;
}

// The same for a Buffer, which also has to be ordinary memory that nothing makes busy.
Session* ready_to_send(const Connection& connection, const Buffer& message) {
    const bool usual =
        message && detail::region_of(message).ordinary() && !detail::storage_of(message).has_abandoned_work();
    return usual ? ready_to_send(connection) : nullptr;
}

detail::ConstBytes ordinary_bytes(const Buffer& buffer) noexcept {
    return {static_cast<std::byte*>(detail::opaque_pointer(detail::range_of(buffer).start)), buffer.size()};
}

[[gnu::noinline, gnu::flatten]] Operation<void> send_larger(const Connection& connection,
                                                            const Buffer& message, Tag tag) {
    Session& session = *Session::of(connection);
    return session.messages.sender.try_send_larger(ordinary_bytes(message), tag)
               ? detail::succeeded<void>(session.host())
               : send_held(connection, message, tag);
}

BELAY_RARE Operation<Message> receive_on_empty_handle() {
    return detail::failed<Message>(nullptr, detail::empty_handle("Connection"));
}

// Returns an empty handle if the operation has to be a transfer.
Operation<void> try_direct(const Connection& connection, Verb verb, Buffer& local, const RemoteRegion& remote,
                           Segment segment) {
    if (!connection) return {};
    Session& session = *Session::of(connection);
    session.host().check_thread();
    return session.transfers.try_direct(verb, local, remote, segment);
}

Operation<void> copy_segments(const Connection& connection, Verb verb, Buffer& local,
                              const RemoteRegion& remote, std::span<const Segment> segments,
                              std::optional<std::uint32_t> notification) {
    if (segments.size() == 1 && !notification) {
        Operation<void> direct = try_direct(connection, verb, local, remote, segments.front());
        if (detail::Internals::state(direct)) return direct;
    }
    return transfer(connection, verb, local, remote, segments, notification);
}

}  // namespace

[[gnu::flatten]] Operation<void> Connection::send(const Buffer& message, Tag tag) {
    Session* const session = ready_to_send(*this, message);
    if (session == nullptr) return send_held(*this, message, tag);
    if (!session->messages.sender.can_send_small(message.size())) return send_larger(*this, message, tag);
    session->messages.sender.send_small(ordinary_bytes(message), tag);
    return detail::succeeded<void>(session->host());
}

Operation<void> Connection::send(Buffer&& message, Tag tag) {
    Buffer taken = std::move(message);
    Session* const session = ready_to_send(*this, taken);
    if (session == nullptr) return send_buffer(*this, taken, tag);
    detail::MessageSender& sender = session->messages.sender;
    if (sender.can_send_small(taken.size())) {
        sender.send_small(ordinary_bytes(taken), tag);
    } else if (!sender.try_send_larger(ordinary_bytes(taken), tag)) {
        return send_buffer(*this, taken, tag);
    }
    session->host().discard_in_bulk(taken);
    return detail::succeeded<void>(session->host());
}

Operation<void> Connection::send(std::span<const Buffer> gather, Tag tag) {
    if (gather.size() == 1) return send(gather.front(), tag);
    detail::RecycledVector<Buffer> parts(gather.begin(), gather.end());
    return submit<void>(*this, [&](Session& session) { return session.messages.sender.send(parts, tag); });
}

[[gnu::flatten]] Operation<void> Connection::send(std::span<const std::byte> message, Tag tag) {
    Session* const session = ready_to_send(*this);
    if (session == nullptr || !session->messages.sender.can_send_small(message.size()))
        return send_bytes(*this, message, tag);
    session->messages.sender.send_small(message, tag);
    return detail::succeeded<void>(session->host());
}

[[gnu::flatten]] Operation<Message> Connection::receive() {
    if (!*this) return receive_on_empty_handle();
    Session& session = *Session::of(*this);
    session.host().check_thread();
    return session.messages.receiver.inbox.take();
}

[[gnu::flatten]] Operation<Message> Connection::receive(TagFilter filter) {
    return with_session<Message>(
        *this, [&](Session& session) { return session.messages.receiver.inbox.take(filter); });
}

Operation<Message> Connection::receive_into(Buffer destination) {
    return with_session<Message>(
        *this, [&](Session& session) { return detail::receive_into(session, std::move(destination), {}); });
}

Operation<Message> Connection::receive_into(Buffer destination, TagFilter filter) {
    return with_session<Message>(*this, [&](Session& session) {
        return detail::receive_into(session, std::move(destination), filter);
    });
}

Operation<std::vector<Message>> Connection::receive_batch(std::size_t most) {
    return with_session<std::vector<Message>>(
        *this, [&](Session& session) { return detail::receive_batch(session, most, {}); });
}

Operation<std::vector<Message>> Connection::receive_batch(std::size_t most, TagFilter filter) {
    return with_session<std::vector<Message>>(
        *this, [&](Session& session) { return detail::receive_batch(session, most, filter); });
}

std::optional<Message> Connection::try_receive() {
    Session* session = Session::of(*this);
    if (session == nullptr) detail::empty_handle("Connection").raise();
    session->host().check_thread();
    return session->messages.receiver.inbox.try_take();
}

constinit const WriteOptions Connection::plain_write{};

[[gnu::flatten]] Operation<void> Connection::write(Buffer local, RemoteRegion remote, WriteOptions options) {
    if (options.notify) return transfer_whole(*this, Verb::write, local, remote, options.notify);
    Operation<void> direct = try_direct(*this, Verb::write, local, remote, {0, 0, local.size()});
    return detail::Internals::state(direct) ? std::move(direct)
                                            : transfer_whole(*this, Verb::write, local, remote, {});
}

[[gnu::flatten]] Operation<void> Connection::read(Buffer local, RemoteRegion remote) {
    Operation<void> direct = try_direct(*this, Verb::read, local, remote, {0, 0, local.size()});
    return detail::Internals::state(direct) ? std::move(direct)
                                            : transfer_whole(*this, Verb::read, local, remote, {});
}

Operation<void> Connection::write_segments(Buffer local, RemoteRegion remote,
                                           std::span<const Segment> segments, WriteOptions options) {
    return copy_segments(*this, Verb::write, local, remote, segments, options.notify);
}

Operation<void> Connection::read_segments(Buffer local, RemoteRegion remote,
                                          std::span<const Segment> segments) {
    return copy_segments(*this, Verb::read, local, remote, segments, std::nullopt);
}

Operation<std::uint64_t> Connection::fetch_add(RemoteRegion word, std::uint64_t addend) {
    return submit<std::uint64_t>(*this, word, [&](Session& session) {
        return session.transfers.atomic(Verb::fetch_add, word, addend, 0);
    });
}

Operation<std::uint64_t> Connection::compare_exchange(RemoteRegion word, std::uint64_t expected,
                                                      std::uint64_t desired) {
    return submit<std::uint64_t>(*this, word, [&](Session& session) {
        return session.transfers.atomic(Verb::compare_exchange, word, expected, desired);
    });
}

Operation<void> Connection::flush() {
    return with_session<void>(*this, [](Session& session) { return session.flush(); });
}

Operation<Lease> Connection::lend(Buffer memory, LeaseOptions options) {
    const Range whole{0, memory.size()};
    return lend_pages(std::move(memory), {&whole, 1}, options);
}

Operation<Lease> Connection::lend_pages(Buffer memory, std::span<const Range> pages, LeaseOptions options) {
    return submit<Lease>(*this, [&](Session& session) {
        detail::Lender& lender = session.leases.lender;
        return lender.hand_out(
            lender.lend(std::move(memory), pages, options, detail::OwnedLease::Keeper::user));
    });
}

Operation<Lease> Connection::lend_buffers(std::span<const Buffer> buffers, LeaseOptions options) {
    return submit<Lease>(*this, [&](Session& session) {
        return session.leases.lender.hand_out(session.leases.lender.lend(buffers, options));
    });
}

Operation<RemoteRegion> Connection::open(Token token) {
    return submit<RemoteRegion>(*this, [&](Session& session) { return session.leases.borrower.open(token); });
}

Operation<void> Connection::offer(Buffer memory, LeaseOptions options) {
    return submit<void>(
        *this, [&](Session& session) { return session.leases.lender.offer(std::move(memory), options); });
}

Operation<RemoteRegion> Connection::receive_region() {
    return with_session<RemoteRegion>(*this,
                                      [](Session& session) { return session.leases.borrower.offers.take(); });
}

Operation<RemoteRegion> Connection::request_region(std::size_t size, LeaseOptions options) {
    return submit<RemoteRegion>(
        *this, [&](Session& session) { return session.leases.borrower.request(size, options); });
}

Operation<void> Connection::hand_back(RemoteRegion region) {
    return submit<void>(*this, region, [&](Session& session) {
        return session.leases.borrower.hand_back(*detail::remote_lease_of(region));
    });
}

Operation<Buffer> Connection::receive_buffer() {
    return with_session<Buffer>(*this,
                                [](Session& session) { return session.leases.lender.returned.take(); });
}

Operation<std::uint32_t> Connection::notification() {
    return with_session<std::uint32_t>(
        *this, [](Session& session) { return session.leases.lender.notifications.take(); });
}

Operation<void> Connection::close() {
    return with_session<void>(*this, [](Session& session) { return session.close(); });
}

void Connection::abort() noexcept {
    if (Session* session = Session::of(*this)) session->abort();
}

Connection::State Connection::state() const noexcept {
    const Session* session = Session::of(*this);
    if (session == nullptr || session->over()) return State::ended;
    return session->open() ? State::open : State::closing;
}

Operation<Error> Connection::ended() {
    return with_session<Error>(*this, [](Session& session) { return session.when_over(); });
}

const ConnectionInfo& Connection::info() const noexcept {
    static const ConnectionInfo none;
    const Session* session = Session::of(*this);
    return session != nullptr ? session->info() : none;
}

Counters Connection::counters() const noexcept {
    const Session* session = Session::of(*this);
    return session != nullptr ? session->counters : Counters{};
}

ConnectionStats Connection::stats() const noexcept {
    Session* session = Session::of(*this);
    return session != nullptr ? session->stats() : ConnectionStats{};
}

std::vector<RailStats> Connection::rails() const {
    const Session* session = Session::of(*this);
    return session != nullptr ? session->rail_stats() : std::vector<RailStats>();
}

}  // namespace belay
