#include "perf/peer_protocol.hpp"

#include "perf/allocations.hpp"
#include "support/console.hpp"
#include "support/failure.hpp"

#include <belay/cuda.hpp>

#include <fmt/core.h>

#include <span>
#include <string_view>

namespace belay::cli {
namespace {

constexpr std::string_view greeting = "belay perf, protocol 1";
constexpr Duration greeting_timeout = std::chrono::seconds(10);

// Starting a GPU can take many seconds. A peer of version 0.1 never answers.
constexpr Duration gpu_timeout = std::chrono::seconds(60);

struct GpuRegionRequest {
    std::uint64_t size, path;
};

// The answer is why it could not be done, or is empty and follows an offer.
Task<> offer_gpu_region(Connection client, GpuRegionRequest wanted) {
    std::string refusal;
    try {
        const std::size_t limit = Options().peer_memory_limit;
        if (wanted.size > limit)
            Error(Errc::too_large, fmt::format("a peer gets at most {} bytes", limit)).raise();
        co_await client.offer(cuda::allocate(wanted.size), {.path = static_cast<Path>(wanted.path)});
    } catch (const Exception& exception) {
        refusal = exception.error().message();
    }
    co_await client.send(refusal);
}

Operation<void> echo(Connection& client, Message& message) {
    if (message.size() <= Message::small_capacity) return client.send(message.bytes());
    return client.send(std::move(message).buffer());
}

Task<> serve(Connection client) {
    try {
        co_await greet(client);
        co_await answer_requests(client);
    } catch (const Exception& exception) {
        if (exception.code() != Errc::closed) print_error(exception.error().message());
    } catch (const Failure& failure) {
        print_error(failure.what());
    }
}

}  // namespace

Task<> greet(Connection peer) {
    co_await peer.send(greeting);
    const Result<Message> reply = co_await peer.receive().timeout(greeting_timeout).result();
    if (!reply && reply.error().code() != Errc::timed_out) reply.error().raise();
    if (!reply || reply->text() != greeting) {
        throw Failure(ExitCode::peer, fmt::format("the peer at {} is not `belay perf`", peer.info().peer));
    }
}

Task<std::uint64_t> peer_allocations(Connection peer) {
    co_await peer.send(std::string_view(), request::count_allocations);
    const Message count = co_await peer.receive();
    co_return count.load<std::uint64_t>();
}

Task<RemoteRegion> request_gpu_region(Connection peer, std::size_t size, Path path) {
    const GpuRegionRequest wanted{size, static_cast<std::uint64_t>(path)};
    co_await peer.send(std::as_bytes(std::span(&wanted, 1)), request::gpu_region);
    const Result<Message> refusal = co_await peer.receive().timeout(gpu_timeout).result();
    if (!refusal && refusal.error().code() != Errc::timed_out) refusal.error().raise();
    if (!refusal || refusal->size() != 0) {
        throw Failure(ExitCode::peer, fmt::format("the peer lends no GPU memory: {}",
                                                  refusal ? refusal->text() : "it may be of version 0.1"));
    }
    co_return co_await peer.receive_region();
}

Task<> answer_requests(Connection client) {
    for (;;) {
        Message message = co_await client.receive();
        if (message.tag() == request::echo.value) {
            co_await echo(client, message);
        } else if (message.tag() == request::count_allocations.value) {
            const std::uint64_t count = heap_allocations();
            co_await client.send(std::as_bytes(std::span(&count, 1)));
        } else if (message.tag() == request::gpu_region.value) {
            co_await offer_gpu_region(client, message.load<GpuRegionRequest>());
        }
    }
}

Task<> serve_clients(Worker& worker, Listener listener) {
    TaskGroup clients(worker);
    for (;;) {
        Connection client = co_await listener.accept();
        clients.spawn(serve(std::move(client)));
    }
}

}  // namespace belay::cli
