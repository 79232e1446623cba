// Every declaration of <belay/rpc.hpp>, <belay/stream.hpp>, <belay/testing.hpp> and <belay/diagnostics.hpp>.
#include <belay/diagnostics.hpp>
#include <belay/rpc.hpp>
#include <belay/stream.hpp>
#include <belay/testing.hpp>

#include "check.hpp"

namespace api::layers {

using namespace belay;
using namespace belay::rpc;
using namespace std::chrono_literals;
using std::size_t, std::string, std::string_view, std::uint64_t;
using ConstBytes = std::span<const std::byte>;

static_assert(std::is_same_v<Handler, std::function<Task<Reply>(Request&&)>>);
static_assert(std::is_same_v<ServerGroup::Setup, std::function<void(Worker&, Server&)>>);
static_assert(std::is_trivially_copyable_v<CallOptions> && std::copyable<Attachment>);
static_assert(std::movable<Request> && std::movable<Reply>);
static_assert(std::is_convertible_v<SimulationFailure*, std::runtime_error*>);

Task<Reply> every_reply(int choice) {
    if (choice == 0) co_return some<Buffer>();
    if (choice == 1) co_return some<Message>();
    if (choice == 2) co_return some<ConstBytes>();
    if (choice == 3) co_return "text";
    if (choice == 4) co_return string();
    if (choice == 5) co_return Error();
    co_return {};
}

void rpc_calls(Client& client, Server& server, ServerGroup& group, Worker& worker, Attachment& attachment,
               Request& request, const Connection& connection, const Buffer& buffer,
               const CallOptions& options) {
    GIVES_NOEXCEPT(Attachment(buffer, LeaseOptions{}), Attachment);
    GIVES_NOEXCEPT(Attachment(buffer, some<std::span<const Range>>(), LeaseOptions{}), Attachment);
    GIVES(some<std::vector<Attachment>&>().push_back({buffer, {Access::read}}), void);
    GIVES(attachment.memory, Buffer);
    GIVES(attachment.pages, std::optional<std::span<const Range>>);
    GIVES(attachment.options, LeaseOptions);

    GIVES(Client(connection), Client);
    GIVES(Client(connection, ClientOptions{}), Client);
    GIVES(client.call(string_view(), buffer), Operation<Message>);
    GIVES(client.call("method", buffer, options), Operation<Message>);
    GIVES(client.call("method", some<ConstBytes>()), Operation<Message>);
    GIVES(client.call("method", some<ConstBytes>(), options), Operation<Message>);
    GIVES(client.call("method"), Operation<Message>);
    GIVES(client.call("method", "text"), Operation<Message>);
    GIVES(client.call("method", string(), options), Operation<Message>);
    GIVES_NOEXCEPT(std::as_const(client).connection(), Connection);

    GIVES_NOEXCEPT(Request(), Request);
    GIVES_NOEXCEPT(Request(Message()), Request);
    GIVES_NOEXCEPT(Request(Message(), connection, some<Duration>()), Request);
    GIVES(request.body, Message);
    GIVES(request.regions, std::vector<RemoteRegion>);
    GIVES(request.connection, Connection);
    GIVES(request.timeout, Duration);
    GIVES_NOEXCEPT(Reply(), Reply);
    GIVES_NOEXCEPT(Reply(buffer), Reply);

    GIVES(Server(worker), Server);
    GIVES(Server(worker, ServerOptions{}), Server);
    GIVES(server.add(string(), Handler()), void);
    GIVES(server.serve(Listener()), void);
    GIVES(server.serve(connection), void);
    GIVES(server.shutdown(), Operation<void>);
    GIVES_NOEXCEPT(std::as_const(server).stats(), ServerStats);

    GIVES(ServerGroup(string_view(), ServerGroup::Setup()), ServerGroup);
    GIVES(ServerGroup("address", ServerGroup::Setup(), ServerGroupOptions{}), ServerGroup);
    GIVES_NOEXCEPT(std::as_const(group).address(), const string&);
    GIVES_NOEXCEPT(std::as_const(group).size(), size_t);
    GIVES_NOEXCEPT(group.stop(), bool);
}

void stream_calls(Stream& stream, const Buffer& buffer) {
    GIVES(Stream(some<const Connection&>()), Stream);
    GIVES(stream.read_some(buffer), Operation<size_t>);
    GIVES(stream.read_exactly(buffer), Operation<void>);
    GIVES(stream.write(buffer), Operation<void>);
    GIVES(stream.write(some<ConstBytes>()), Operation<void>);
    GIVES(stream.write("text"), Operation<void>);
    GIVES(stream.close_write(), void);
    GIVES(stream.close(), Operation<void>);
    GIVES_NOEXCEPT(std::as_const(stream).connection(), Connection);
}

void testing_calls(Simulation& simulation, Worker& worker) {
    GIVES(Simulation(), Simulation);
    GIVES(Simulation(SimulationOptions{}), Simulation);
    GIVES(simulation.step(), bool);
    GIVES(simulation.step(1s), bool);
    GIVES(simulation.run_for(1s), void);
    GIVES(simulation.run(Operation<int>()), int);
    GIVES(simulation.stall(worker), void);
    GIVES(simulation.resume(worker), void);
    GIVES(simulation.kill(worker), void);
    GIVES(simulation.partition(worker, worker), void);
    GIVES(simulation.heal(worker, worker), void);
    GIVES_NOEXCEPT(std::as_const(simulation).now(), Duration);
    GIVES(simulation.random(2), uint64_t);
    GIVES_NOEXCEPT(std::as_const(simulation).fingerprint(), uint64_t);
    GIVES(SimulationFailure("text"), SimulationFailure);

    GIVES(diagnose(), Diagnosis);
    GIVES(diagnose(Options{}), Diagnosis);
}

void check_structs() {
    aggregate(field<Duration>(&CallOptions::timeout, Duration::max()),
              field<std::span<const Attachment>>(&CallOptions::lend));
    aggregate(field<size_t>(&ClientOptions::inline_limit, 32 << 10),
              field<size_t>(&ClientOptions::max_reply_size, 1 << 30));
    aggregate(field<size_t>(&ServerOptions::max_calls, 65536),
              field<size_t>(&ServerOptions::max_calls_per_connection, 4096),
              field<size_t>(&ServerOptions::max_bytes, size_t{4} << 30),
              field<size_t>(&ServerOptions::max_bytes_per_connection, 1 << 30),
              field<size_t>(&ServerOptions::inline_limit, 32 << 10));
    aggregate(field<size_t>(&ServerStats::connections), field<size_t>(&ServerStats::calls),
              field<size_t>(&ServerStats::bytes), field<uint64_t>(&ServerStats::answered),
              field<uint64_t>(&ServerStats::failed), field<uint64_t>(&ServerStats::refused),
              field<uint64_t>(&ServerStats::cancelled));
    aggregate(field<size_t>(&ServerGroupOptions::threads), field<Duration>(&ServerGroupOptions::grace, 5s),
              field<Options>(&ServerGroupOptions::worker), field<ServerOptions>(&ServerGroupOptions::server));
    aggregate(field<uint64_t>(&SimulationOptions::seed, 1), field<bool>(&SimulationOptions::native, true),
              field<Duration>(&SimulationOptions::max_delay, 50us),
              field<size_t>(&SimulationOptions::piece_size, 4096),
              field<size_t>(&SimulationOptions::queue_depth, 16),
              field<double>(&SimulationOptions::registration_failures),
              field<Duration>(&SimulationOptions::time_limit, 1h));
    aggregate(field<string>(&Problem::cause), field<string>(&Problem::remedy));
    aggregate(field<string>(&TransportInfo::name), field<string>(&TransportInfo::library),
              field<string>(&TransportInfo::library_version),
              field<std::optional<Problem>>(&TransportInfo::problem));
    aggregate(field<std::vector<TransportInfo>>(&Diagnosis::transports),
              field<std::vector<verbs::DeviceInfo>>(&Diagnosis::devices),
              field<std::optional<size_t>>(&Diagnosis::locked_memory_limit),
              field<std::vector<Problem>>(&Diagnosis::warnings));
}

Task<Reply> report_request(Request&& request) {
    co_return request.body.size() == 0 && request.timeout == Duration::max() ? "empty, without a timeout"
                                                                             : "other";
}

void check_a_simulated_call() {
    Simulation simulation;
    Options options;
    options.simulation = &simulation;
    Worker worker(options);
    Server server(worker);
    server.add("report", report_request);
    server.serve(worker.listen("127.0.0.1:1"));
    Client client(simulation.run(worker.connect("127.0.0.1:1")));
    const Message reply = simulation.run(client.call("report"));
    CHECK(reply.text() == "empty, without a timeout");
    CHECK(client.connection().info().transport == "sim");
}

void check_that_a_step_has_no_horizon() {
    Simulation simulation;
    Options options;
    options.simulation = &simulation;
    Worker worker(options);
    const Operation<void> sleep = worker.sleep(24h * 365);
    for (int steps = 0; steps < 1000 && !sleep.ready(); ++steps) simulation.step();
    CHECK(sleep.ready());
}

}  // namespace api::layers

void api::check_layers() {
    shared_handle<belay::rpc::Client>();
    shared_handle<belay::Stream>();
    layers::check_structs();
    CHECK(belay::rpc::Request().timeout == belay::Duration::max());
    layers::check_a_simulated_call();
    layers::check_that_a_step_has_no_horizon();
}
