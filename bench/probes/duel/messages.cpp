#include "bare_socket.hpp"
#include "contests.hpp"
#include "ucx_end.hpp"

#include <array>
#include <memory>

namespace belay::bench {

namespace {

constexpr std::size_t window = 32;
// Beyond this, UCX's active messages need a receive of their own, as its tags do.
constexpr std::size_t largest_active_message = 4096;

Operation<void> send(Connection& connection, const Buffer& message, std::span<const std::byte> bytes) {
    return bytes.size() <= Message::small_capacity ? connection.send(bytes) : connection.send(message);
}

template <bool Consumes>
Task<> ping_pong(Connection connection, Buffer payload, bool leads, std::size_t count) {
    const std::span<const std::byte> bytes = payload.bytes();
    for (std::size_t trip = 0; trip < count; ++trip) {
        if (leads) co_await send(connection, payload, bytes);
        const Message message = co_await connection.receive();
        if (message.size() != bytes.size()) throw std::runtime_error("a message has the wrong size");
        if (Consumes) consume(message.bytes());
        if (!leads) co_await send(connection, payload, bytes);
    }
}

Task<> send_windows(Connection connection, Buffer payload, std::size_t count) {
    const std::span<const std::byte> bytes = payload.bytes();
    std::array<Operation<void>, window> sends;
    for (std::size_t each = 0; each < count; ++each) {
        for (Operation<void>& sending : sends) sending = send(connection, payload, bytes);
        for (Operation<void>& sending : sends) co_await sending;
    }
    co_await connection.receive();
}

Task<> receive_windows(Connection connection, std::size_t count) {
    for (std::size_t each = 0; each < count * window; ++each) co_await connection.receive();
    co_await connection.send("all");
}

Buffer payload_for(BelayEnd& end, std::size_t size) {
    const Buffer payload = end.worker.allocate(size);
    std::ranges::fill(payload.mutable_bytes(), std::byte{1});
    return payload;
}

// A whole window goes in one call, straight from the message, and with no heads.
Entrant bare_stream(const Bout& bout) {
    if (bout.transport != "tcp") throw std::invalid_argument("a bare stream needs tcp");
    const std::vector messages(window, Segment{0, 0, bout.size});
    return {[socket = std::make_shared<BareSocket>(bout.arena, bout.size, messages)](std::size_t count) {
        socket->write(count);
    }};
}

template <bool Consumes>
[[noreturn]] void trade(const Bout& bout) {
    const bool leads = bout.arena.leads();
    UcxEnd ucx(bout.arena, bout.transport == "ucx" ? "tcp" : bout.transport, bout.size);
    ucx.consumes = Consumes;
    BelayEnd belay(bout);
    const Buffer payload = payload_for(belay, bout.size);
    const auto with_ucx = [&](auto send_one, auto receive_one) {
        const auto work = [=](std::size_t count) {
            for (std::size_t trip = 0; trip < count; ++trip) {
                if (leads) send_one();
                receive_one();
                if (!leads) send_one();
            }
        };
        return Entrant{work, [&] { ucx.progress(); }};
    };
    std::vector entrants{
        Entrant{[&](std::size_t count) {
                    belay.worker.run(ping_pong<Consumes>(belay.connection, payload, leads, count));
                },
                belay.poller()},
        with_ucx([&] { ucx.wait(ucx.send_tagged(bout.size)); },
                 [&] {
                     ucx.wait(ucx.receive_tagged(bout.size));
                     if (Consumes) consume(ucx.inbox(bout.size));
                 })};
    if (bout.size <= largest_active_message)
        entrants.push_back(with_ucx([&] { ucx.send_active(bout.size); }, [&] { ucx.receive_active(); }));
    const auto times = bout.arena.compete(entrants, bout.duration);
    if (leads) report_duel(bout, times, 2);
    bout.arena.leave();
}

}  // namespace

void latency(const Bout& bout) { trade<false>(bout); }

void consumed(const Bout& bout) { trade<true>(bout); }

void stream(const Bout& bout) {
    const bool leads = bout.arena.leads();
    UcxEnd ucx(bout.arena, bout.transport, std::max<std::size_t>(bout.size, 8));
    BelayEnd belay(bout);
    const Buffer payload = payload_for(belay, bout.size);
    const auto with_belay = [&](std::size_t count) {
        belay.worker.run(leads ? send_windows(belay.connection, payload, count)
                               : receive_windows(belay.connection, count));
    };
    const auto with_ucx = [&](std::size_t count) {
        std::array<ucs_status_ptr_t, window> requests{};
        for (std::size_t each = 0; each < count; ++each) {
            for (auto& request : requests)
                request = leads ? ucx.send_tagged(bout.size) : ucx.receive_tagged(bout.size);
            for (auto& request : requests) ucx.wait(request);
        }
        ucx.wait(leads ? ucx.receive_tagged(8) : ucx.send_tagged(8));
    };
    std::vector entrants{Entrant{with_belay, belay.poller()}, Entrant{with_ucx, [&] { ucx.progress(); }}};
    if (bout.with_bare) entrants.push_back(bare_stream(bout));
    const auto times = bout.arena.compete(entrants, bout.duration);
    if (leads) report_duel(bout, times, window);
    bout.arena.leave();
}

}  // namespace belay::bench
