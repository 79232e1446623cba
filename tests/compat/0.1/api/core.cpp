// Every declaration that <belay/belay.hpp> brings.
#include <belay/belay.hpp>

#include "check.hpp"

namespace api {

using namespace belay;
using namespace std::chrono_literals;
using std::size_t, std::string, std::string_view, std::uint16_t, std::uint32_t, std::uint64_t;
using Bytes = std::span<std::byte>;
using ConstBytes = std::span<const std::byte>;

static_assert(numbered_from(0, {Access::read, Access::write, Access::read_write, Access::all}));
static_assert(numbered_from(0, {Path::automatic, Path::checked, Path::native}));
static_assert(numbered_from(0, {Effect::none, Effect::unknown}));
static_assert(numbered_from(0, {Polling::adaptive, Polling::busy, Polling::blocking}));
static_assert(numbered_from(0, {LeaseEnd::released, LeaseEnd::revoked, LeaseEnd::expired,
                                LeaseEnd::disconnected}));
static_assert(numbered_from(0, {LogLevel::off, LogLevel::error, LogLevel::warning, LogLevel::info,
                                LogLevel::debug}));
static_assert(numbered_from(1, {Errc::cancelled,         Errc::timed_out,      Errc::closed,
                                Errc::peer_lost,         Errc::refused,        Errc::unauthorized,
                                Errc::incompatible_peer, Errc::protocol_error, Errc::revoked,
                                Errc::access_denied,     Errc::out_of_bounds,  Errc::misaligned,
                                Errc::buffer_busy,       Errc::too_large,      Errc::queue_full,
                                Errc::out_of_memory,     Errc::unsupported,    Errc::invalid_argument,
                                Errc::device_error,      Errc::task_failed}));

static_assert(std::is_same_v<Duration, std::chrono::nanoseconds>);
static_assert(std::is_same_v<LogSink, std::function<void(LogLevel, string_view)>>);
static_assert(std::is_same_v<Result<int>::value_type, int> && std::is_same_v<Result<int>::error_type, Error>);
static_assert(std::is_same_v<Task<>, Task<void>>);
static_assert(std::is_error_code_enum_v<Errc> && std::is_convertible_v<Exception*, std::system_error*>);
static_assert(PlainData<int> && PlainData<const Token> && PlainData<Range[2]> && PlainData<Segment>);
static_assert(!PlainData<int*> && !PlainData<string_view> && !PlainData<string>);
static_assert(Message::small_capacity == 64 && sizeof(Token) == 16);
static_assert(Copyable<Error> && std::is_copy_constructible_v<Exception> && std::copyable<Result<int>>);
// g++ 12 destroys other aggregates twice inside a co_await.
static_assert(std::is_trivially_copyable_v<LeaseOptions> && std::is_trivially_copyable_v<WriteOptions> &&
              std::is_trivially_copyable_v<ListenOptions> && std::is_trivially_copyable_v<Tag> &&
              std::is_trivially_copyable_v<TagFilter>);

void buffer_calls(const Buffer& buffer) {
    GIVES(Buffer::adopt(some<Bytes>(), some<std::shared_ptr<void>>()), Buffer);
    GIVES(Buffer::adopt_read_only(some<ConstBytes>(), some<std::shared_ptr<const void>>()), Buffer);
    GIVES(buffer.with_owner(some<std::shared_ptr<void>>()), Buffer);
    GIVES_NOEXCEPT(buffer.size(), size_t);
    GIVES(buffer.slice(some<size_t>(), some<size_t>()), Buffer);
    GIVES(buffer.bytes(), ConstBytes);
    GIVES(buffer.mutable_bytes(), Bytes);
    GIVES(buffer.text(), string_view);
    GIVES(buffer.load<int>(), int);
    GIVES(buffer.load<int>(4), int);
    GIVES(buffer.store(1), void);
    GIVES(buffer.store<int>(1, 4), void);
    GIVES(buffer.as<int>(), std::span<int>);
    GIVES(buffer.as<const int>(), std::span<const int>);
    GIVES_NOEXCEPT(buffer.busy(), bool);
}

void message_calls(const Message& message) {
    GIVES(message.bytes(), ConstBytes);
    GIVES(message.text(), string_view);
    GIVES(message.load<int>(), int);
    GIVES(message.load<int>(4), int);
    GIVES_NOEXCEPT(message.size(), size_t);
    GIVES_NOEXCEPT(message.tag(), uint64_t);
    GIVES(some<Message>().buffer(), Buffer);
}

void connection_calls(Connection& connection, const Buffer& buffer, const RemoteRegion& region,
                      ConstBytes bytes, std::span<const Buffer> gather, std::span<const Segment> segments,
                      std::span<const Range> pages, const LeaseOptions& terms, const WriteOptions& notify,
                      const Token& token) {
    GIVES(connection.send(buffer), Operation<void>);
    GIVES(connection.send(buffer, Tag{}), Operation<void>);
    GIVES(connection.send(gather), Operation<void>);
    GIVES(connection.send(gather, Tag{}), Operation<void>);
    GIVES(connection.send(some<std::vector<Buffer>&>(), {1}), Operation<void>);
    GIVES(connection.send(bytes), Operation<void>);
    GIVES(connection.send(bytes, Tag{}), Operation<void>);
    GIVES(connection.send(some<Bytes>()), Operation<void>);
    GIVES(connection.send("text"), Operation<void>);
    GIVES(connection.send(string(), Tag{}), Operation<void>);
    GIVES(connection.receive(), Operation<Message>);
    GIVES(connection.receive(TagFilter{}), Operation<Message>);
    GIVES(connection.receive({1, 1}), Operation<Message>);
    GIVES(connection.try_receive(), std::optional<Message>);
    GIVES(connection.write(buffer, region), Operation<void>);
    GIVES(connection.write(buffer, region, notify), Operation<void>);
    GIVES(connection.write(buffer, region, {.notify = 1}), Operation<void>);
    GIVES(connection.read(buffer, region), Operation<void>);
    GIVES(connection.write_segments(buffer, region, segments), Operation<void>);
    GIVES(connection.write_segments(buffer, region, segments, notify), Operation<void>);
    GIVES(connection.read_segments(buffer, region, segments), Operation<void>);
    GIVES(connection.fetch_add(region, 1), Operation<uint64_t>);
    GIVES(connection.compare_exchange(region, 1, 2), Operation<uint64_t>);
    GIVES(connection.flush(), Operation<void>);
    GIVES(connection.lend(buffer), Operation<Lease>);
    GIVES(connection.lend(buffer, terms), Operation<Lease>);
    GIVES(connection.lend(buffer, {Access::read}), Operation<Lease>);
    GIVES(connection.lend_pages(buffer, pages), Operation<Lease>);
    GIVES(connection.lend_pages(buffer, pages, terms), Operation<Lease>);
    GIVES(connection.open(token), Operation<RemoteRegion>);
    GIVES(connection.offer(buffer), Operation<void>);
    GIVES(connection.offer(buffer, terms), Operation<void>);
    GIVES(connection.receive_region(), Operation<RemoteRegion>);
    GIVES(connection.request_region(1), Operation<RemoteRegion>);
    GIVES(connection.request_region(1, terms), Operation<RemoteRegion>);
    GIVES(connection.hand_back(region), Operation<void>);
    GIVES(connection.receive_buffer(), Operation<Buffer>);
    GIVES(connection.notification(), Operation<uint32_t>);
    GIVES(connection.close(), Operation<void>);
    GIVES_NOEXCEPT(connection.abort(), void);
    GIVES_NOEXCEPT(std::as_const(connection).info(), const ConnectionInfo&);
    GIVES_NOEXCEPT(std::as_const(connection).counters(), Counters);
    GIVES_NOEXCEPT(std::as_const(connection).stats(), ConnectionStats);
}

void lease_calls(Lease& lease, const RemoteRegion& region, const Token& token) {
    GIVES_NOEXCEPT(std::as_const(lease).token(), Token);
    GIVES_NOEXCEPT(std::as_const(lease).native(), bool);
    GIVES(lease.notification(), Operation<uint32_t>);
    GIVES(lease.revoke(), Operation<void>);
    GIVES(lease.ended(), Operation<LeaseEnd>);
    GIVES_NOEXCEPT(region.size(), size_t);
    GIVES_NOEXCEPT(region.access(), Access);
    GIVES(region.slice(0, 1), RemoteRegion);
    GIVES(token == token, bool);
    GIVES(token != token, bool);
}

void error_calls(const Error& error, const Exception& exception) {
    GIVES_NOEXCEPT(make_error_code(Errc::closed), std::error_code);
    GIVES_NOEXCEPT(Error(), Error);
    GIVES_NOEXCEPT(Error(Errc::closed), Error);
    GIVES_NOEXCEPT(Error(Errc::closed, Effect::unknown), Error);
    GIVES(some<std::vector<Error>&>().push_back({Errc::closed, "cause"}), void);
    GIVES(Error(Errc::closed, string(), Effect::unknown), Error);
    GIVES(Error(std::current_exception()), Error);
    GIVES_NOEXCEPT(error.code(), std::error_code);
    GIVES_NOEXCEPT(error.effect(), Effect);
    GIVES(error.message(), string);
    GIVES_NOEXCEPT(error.with(Effect::none), Error);
    GIVES_NOEXCEPT(error.with(Errc::closed), Error);
    GIVES(Exception(error), Exception);
    GIVES_NOEXCEPT(exception.error(), const Error&);
    GIVES_NOEXCEPT(exception.what(), const char*);
    GIVES(error.raise(), void);
}

static_assert(std::is_convertible_v<int, Result<int>> && std::is_convertible_v<const int&, Result<int>> &&
              std::is_convertible_v<Lease, Result<Lease>> &&
              std::is_nothrow_convertible_v<Error, Result<void>>);

void result_calls(Result<int>& result, const Result<int>& constant, Result<void>& nothing) {
    GIVES(Result<int>(), Result<int>);
    GIVES(Result<void>(), Result<void>);
    GIVES(Result<int>(1), Result<int>);
    GIVES(Result<int>(some<const int&>()), Result<int>);
    GIVES_NOEXCEPT(Result<int>(Error()), Result<int>);
    GIVES_NOEXCEPT(Result<Error>(std::nullopt, Error()), Result<Error>);
    GIVES_NOEXCEPT(constant.has_value(), bool);
    GIVES_NOEXCEPT(static_cast<bool>(constant), bool);
    GIVES(result.value(), int);
    GIVES(constant.value(), int);
    GIVES(std::move(result).value(), int);
    GIVES(nothing.value(), void);
    GIVES(some<Result<Lease>&>().value(), Lease);
    GIVES(some<Result<std::vector<Lease>>&>().value(), std::vector<Lease>);
    GIVES(constant.value_or(1), int);
    GIVES(std::move(result).value_or(1), int);
    GIVES(*result, int&);
    GIVES(*constant, const int&);
    GIVES(*nothing, void);
    GIVES(result.operator->(), int*);
    GIVES(constant.operator->(), const int*);
    GIVES(constant.error(), const Error&);
}

template <class T>
Task<> operation_calls(Operation<T>& operation, std::vector<Operation<T>>& several,
                       Operation<Buffer>& other) {
    GIVES(std::move(operation).timeout(1s), Operation<T>);
    GIVES(std::move(operation).stop_on(std::stop_token()), Operation<T>);
    GIVES_NOEXCEPT(operation.cancel(), void);
    GIVES_NOEXCEPT(std::as_const(operation).ready(), bool);
    GIVES(std::move(operation).take(), Result<T>);
    const auto callback = [](Result<T>) {};
    GIVES(std::move(operation).then(callback), void);
    std::move(operation).then([move_only = Lease()](Result<T>) mutable {});
    GIVES(std::move(operation).detach(), void);
    GIVES(operation.operator co_await().await_resume(), T);
    GIVES(operation.result().await_resume(), Result<T>);
    GIVES(first_of(operation, other).await_resume(), size_t);
    GIVES(first_of(several).await_resume(), size_t);
    GIVES(some<Task<T>>().operator co_await().await_resume(), T);
    GIVES_NOEXCEPT(some<typename Task<T>::promise_type&>().get_return_object(), Task<T>);
    co_await operation;
    co_await std::move(operation);
    static_cast<void>(co_await operation.result());
    co_await first_of(operation, other);
    co_await first_of(several);
    co_await some<Task<T>>();
}
template Task<> operation_calls(Operation<void>&, std::vector<Operation<void>>&, Operation<Buffer>&);
template Task<> operation_calls(Operation<Message>&, std::vector<Operation<Message>>&, Operation<Buffer>&);

void worker_calls(Worker& worker, Listener& listener, TaskGroup& group, Promise<int>& promise,
                  const WorkerRef& ref) {
    GIVES(Worker(), Worker);
    GIVES(Worker(Options{}), Worker);
    GIVES(Worker({.polling = Polling::busy, .secret = "text"}), Worker);
    GIVES(worker.listen(string_view()), Listener);
    GIVES(worker.listen("address", ListenOptions{}), Listener);
    GIVES(worker.connect(string_view()), Operation<Connection>);
    GIVES(worker.allocate(1), Buffer);
    GIVES(worker.allocate(1, std::align_val_t{8}), Buffer);
    GIVES(worker.allocate_for_overwrite(1), Buffer);
    GIVES(worker.allocate_for_overwrite(1, std::align_val_t{8}), Buffer);
    GIVES(worker.copy(some<ConstBytes>()), Buffer);
    GIVES(worker.copy("text"), Buffer);
    GIVES(worker.prepare(some<const Buffer&>()), Operation<void>);
    GIVES(worker.settled(some<const Buffer&>()), Operation<void>);
    GIVES(worker.run(some<Task<int>>()), int);
    GIVES(worker.run(some<Task<>>()), void);
    GIVES(worker.run(some<Operation<int>>()), int);
    GIVES(worker.spawn(some<Task<int>>()), Operation<int>);
    GIVES(worker.promise<int>(), Promise<int>);
    GIVES(worker.sleep(1s), Operation<void>);
    GIVES(worker.shutdown(), Operation<void>);
    GIVES(worker.ref(), WorkerRef);
    GIVES(worker.poll(), size_t);
    GIVES(worker.arm(), bool);
    GIVES_NOEXCEPT(std::as_const(worker).fd(), int);
    GIVES(std::as_const(worker).stats(), Stats);

    GIVES(listener.accept(), Operation<Connection>);
    GIVES(std::as_const(listener).address(), string);

    GIVES(TaskGroup(worker), TaskGroup);
    GIVES(group.spawn(some<Task<>>()), void);
    GIVES_NOEXCEPT(std::as_const(group).size(), size_t);
    GIVES(group.join(), Operation<void>);

    GIVES(promise.operation(), Operation<int>);
    GIVES(promise.set(1), void);
    GIVES(some<Promise<void>>().set(), void);
    GIVES(some<Promise<string>>().set(size_t{3}, 'x'), void);
    GIVES(promise.fail(Error()), void);

    auto function = [move_only = Lease()]() mutable {};
    GIVES(ref.post(std::move(function)), bool);

    GIVES_NOEXCEPT(version(), string_view);
    GIVES_NOEXCEPT(to_string(LogLevel::info), string_view);
    GIVES(set_log_sink(LogSink()), void);
    GIVES(set_log_sink(nullptr, LogLevel::debug), void);
}

void check_options() {
    using Settings = std::map<string, string>;
    aggregate(field<size_t>(&ShmOptions::ring_size, 256 << 10), field<bool>(&ShmOptions::cross_memory, true));
    aggregate(field<size_t>(&TcpOptions::piece_size, 1 << 20));
    aggregate(field<string>(&UcxOptions::devices), field<Settings>(&UcxOptions::settings));
    aggregate(field<string>(&OfiOptions::provider), field<string>(&OfiOptions::domain),
              field<Settings>(&OfiOptions::settings));
    aggregate(
        field<Polling>(&Options::polling, Polling::adaptive), field<string>(&Options::secret),
        field<Path>(&Options::path, Path::automatic), field<size_t>(&Options::max_message_size, 1 << 30),
        field<size_t>(&Options::peer_memory_limit, 1 << 30),
        field<size_t>(&Options::total_peer_memory_limit, size_t{4} << 30),
        field<Duration>(&Options::peer_timeout, 10s), field<Duration>(&Options::revoke_grace, 1s),
        field<Duration>(&Options::linger, 1s), field<size_t>(&Options::message_window, 4 << 20),
        field<size_t>(&Options::max_queued_operations, 1 << 17),
        field<size_t>(&Options::max_queued_bytes, 1 << 30), field<size_t>(&Options::max_connections, 16384),
        field<size_t>(&Options::max_handshakes, 128), field<Duration>(&Options::handshake_timeout, 5s),
        field<Duration>(&Options::spin_time, 100us), field<Duration>(&Options::pool_idle_time, 10s),
        field<std::function<void(std::exception_ptr)>>(&Options::on_unhandled_exception),
        field<Simulation*>(&Options::simulation), field<ShmOptions>(&Options::shm),
        field<TcpOptions>(&Options::tcp), field<VerbsOptions>(&Options::verbs),
        field<UcxOptions>(&Options::ucx), field<OfiOptions>(&Options::ofi));
    aggregate(field<bool>(&ListenOptions::share_port, false));
    aggregate(field<std::optional<uint32_t>>(&WriteOptions::notify));
    aggregate(field<Access>(&LeaseOptions::access, Access::read_write),
              field<Duration>(&LeaseOptions::lifetime, Duration::max()),
              field<Path>(&LeaseOptions::path, Path::automatic));
}

void check_statistics() {
    aggregate(field<uint64_t>(&Counters::messages_sent), field<uint64_t>(&Counters::messages_received),
              field<uint64_t>(&Counters::bytes_sent), field<uint64_t>(&Counters::bytes_received),
              field<uint64_t>(&Counters::writes), field<uint64_t>(&Counters::reads),
              field<uint64_t>(&Counters::atomics), field<uint64_t>(&Counters::bytes_written),
              field<uint64_t>(&Counters::bytes_read), field<uint64_t>(&Counters::credit_stalls),
              field<uint64_t>(&Counters::failed), field<uint64_t>(&Counters::cancelled),
              field<uint64_t>(&Counters::abandoned), field<uint64_t>(&Counters::forced_fences));
    aggregate(field<size_t>(&ConnectionStats::operations_in_flight),
              field<size_t>(&ConnectionStats::operations_abandoned), field<size_t>(&ConnectionStats::leases),
              field<size_t>(&ConnectionStats::bytes_held), field<size_t>(&ConnectionStats::bytes_for_peer),
              field<Counters>(&ConnectionStats::totals));
    aggregate(field<size_t>(&Stats::connections), field<size_t>(&Stats::operations_in_flight),
              field<size_t>(&Stats::operations_abandoned), field<size_t>(&Stats::leases),
              field<size_t>(&Stats::bytes_allocated), field<size_t>(&Stats::bytes_held),
              field<size_t>(&Stats::bytes_mapped), field<size_t>(&Stats::bytes_for_peers),
              field<uint64_t>(&Stats::unhandled_exceptions), field<Counters>(&Stats::totals));
}

void check_core() {
    shared_handle<Buffer>();
    shared_handle<Connection>();
    shared_handle<RemoteRegion>();
    shared_handle<Promise<int>>();
    shared_handle<WorkerRef>();
    handle<Lease>();
    handle<Listener>();
    handle<Message>();
    handle<Operation<void>>();
    handle<Operation<Message>>();
    handle<Task<>>();

    aggregate(field<size_t>(&Range::offset), field<size_t>(&Range::size));
    aggregate(field<size_t>(&Segment::local_offset), field<size_t>(&Segment::remote_offset),
              field<size_t>(&Segment::size));
    aggregate(field<std::array<std::byte, 16>>(&Token::bytes));
    aggregate(field<uint64_t>(&Tag::value));
    aggregate(field<uint64_t>(&TagFilter::value), field<uint64_t>(&TagFilter::mask, ~uint64_t{0}));
    aggregate(field<string>(&ConnectionInfo::transport), field<string>(&ConnectionInfo::peer),
              field<std::vector<string>>(&ConnectionInfo::devices), field<string>(&ConnectionInfo::reason));
    check_options();
    check_statistics();

    // Programs take these apart with structured bindings, so they cannot gain a field.
    [[maybe_unused]] const auto [offset, size] = Range{};
    [[maybe_unused]] const auto [local_offset, remote_offset, length] = Segment{};
}

}  // namespace api
