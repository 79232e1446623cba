// What only a run shows of <belay/belay.hpp>: the values of default arguments, and what inline code does.
#include <belay/belay.hpp>

#include "check.hpp"

#include <algorithm>
#include <thread>

namespace api {

using namespace belay;
using namespace std::chrono_literals;

void check_errors() {
    CHECK(!Error().code());
    CHECK(Error(Errc::closed).effect() == Effect::none);
    CHECK(Error(Errc::closed, "cause").effect() == Effect::none);
    CHECK(Error(Errc::closed, "cause").message().ends_with("cause"));
    CHECK(std::string_view(make_error_code(Errc::closed).category().name()) == "belay");
    CHECK(make_error_code(Errc::cancelled) == std::errc::operation_canceled);
    CHECK(make_error_code(Errc::timed_out) == std::errc::timed_out);
    CHECK(make_error_code(Errc::invalid_argument) == std::errc::invalid_argument);
    CHECK(std::ranges::count(version(), '.') == 2);
    CHECK(to_string(LogLevel::warning) == "warning");
}

void check_buffers(Worker& worker) {
    std::vector<Buffer> kept;
    for (int count = 0; count < 8; ++count) {
        kept.push_back(worker.allocate(8));
        kept.push_back(worker.allocate_for_overwrite(8));
    }
    for (const Buffer& buffer : kept)
        CHECK(reinterpret_cast<std::uintptr_t>(buffer.bytes().data()) % 64 == 0);
    kept[0].store<std::uint32_t>(7);
    CHECK(kept[0].as<const std::uint32_t>()[0] == 7 && kept[0].load<std::uint32_t>() == 7);
}

Task<> check_connection(Worker& worker) {
    Listener listener = worker.listen("tcp://127.0.0.1:0");
    Connection client = co_await worker.connect(listener.address());
    Connection server = co_await listener.accept();

    const std::vector<Buffer> parts{worker.copy("a")};
    co_await client.send(parts[0]);
    co_await client.send(parts);
    co_await client.send(parts[0].bytes());
    co_await client.send("a");
    for (int count = 0; count < 4; ++count) {
        const Message message = co_await server.receive();
        CHECK(message.tag() == 0 && message.load<char>() == 'a');
    }

    const Range page{0, 8};
    const Lease whole = co_await server.lend(worker.allocate(8));
    const Lease paged = co_await server.lend_pages(worker.allocate(8), {&page, 1});
    co_await server.offer(worker.allocate(8));
    std::vector<RemoteRegion> regions;
    regions.push_back(co_await client.open(whole.token()));
    regions.push_back(co_await client.open(paged.token()));
    regions.push_back(co_await client.receive_region());
    regions.push_back(co_await client.request_region(8));
    for (const RemoteRegion& region : regions) CHECK(region.access() == Access::read_write);
    co_await client.close();
}

Task<> check_operations(Worker& worker) {
    Promise<int> promise = worker.promise<int>();
    Operation<int> promised = promise.operation();
    Operation<void> never = worker.sleep(Duration::max());
    const std::jthread setter([promise]() mutable { promise.set(3); });
    const std::size_t first = co_await first_of(never, promised);
    CHECK(first == 1 && std::move(promised).take().value() == 3);
    const Result<void> late = co_await std::move(never).timeout(1ms).result();
    CHECK(late.error().code() == Errc::timed_out);
}

void check_behaviour() {
    check_errors();
    LogLevel most_detailed = LogLevel::off;
    set_log_sink([&](LogLevel level, std::string_view) { most_detailed = std::max(most_detailed, level); });
    Worker worker;
    check_buffers(worker);
    worker.run(check_connection(worker));
    worker.run(check_operations(worker));
    set_log_sink({});
    CHECK(most_detailed == LogLevel::info);
}

}  // namespace api
