#include "transfer/run.hpp"

#include "support/console.hpp"
#include "support/failure.hpp"
#include "support/interrupt.hpp"
#include "support/units.hpp"
#include "transfer/protocol.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace belay::cli {
namespace {

constexpr Duration last_words_timeout = std::chrono::seconds(2);

/// A failing peer takes its lease and its connection with it, which may show before its explanation is read.
Task<> throw_last_words(Connection peer) {
    for (;;) {
        const Result<Message> message = co_await peer.receive().result();
        if (!message) co_return;
        throw_if_failure(*message);
    }
}

Receipt run_to_the_end(Worker& worker, Connection& peer, Task<Receipt> transfer) {
    try {
        return worker.run(worker.spawn(std::move(transfer)).stop_on(interrupt_token()));
    } catch (const Exception&) {
        if (current_failure().code() != ExitCode::peer) throw;
        const Failure symptom = current_failure();
        try {
            worker.run(worker.spawn(throw_last_words(peer)).timeout(last_words_timeout));
        } catch (const Exception&) {
            // The peer is silent, so the symptom is all there is to report.
        }
        throw PeerFailed{symptom.what()};
    }
}

// Only the sender's rails carry the bytes.
void print_rails(const Connection& peer) {
    const std::vector<RailStats> rails = peer.rails();
    if (std::ranges::all_of(rails, [](const RailStats& rail) { return rail.bytes_written == 0; })) return;
    for (const RailStats& rail : rails) {
        print_status(fmt::format("  {} to {}: {}{}", rail.device, rail.peer_device,
                                 format_size(rail.bytes_written),
                                 rail.failures > 0 ? fmt::format(", failures: {}", rail.failures) : ""));
    }
}

void print_receipt(const Receipt& receipt, std::string_view verb, const Connection& peer, Seconds elapsed) {
    print_status(fmt::format("{} {} over {} in {} ({}), xxh3 {:016x} verified", verb,
                             format_size(receipt.size), peer.info().transport, format_time(elapsed),
                             format_bandwidth(static_cast<double>(receipt.size) / elapsed.count()),
                             receipt.checksum));
}

}  // namespace

void run_transfer(Peer& peer, std::string_view verb, Task<Receipt> transfer, Task<> conclusion) {
    const Clock::time_point start = Clock::now();
    Receipt receipt{};
    try {
        receipt = run_to_the_end(peer.worker(), peer.connection(), std::move(transfer));
        if (conclusion) peer.worker().run(std::move(conclusion));
    } catch (const PeerFailed& failed) {
        throw Failure(ExitCode::peer, fmt::format("the {} failed: {}", peer.title(), failed.cause));
    } catch (...) {
        tell_failure(peer.connection(), current_failure().what());
        throw;
    }
    print_receipt(receipt, verb, peer.connection(), Clock::now() - start);
    print_rails(peer.connection());
}

}  // namespace belay::cli
