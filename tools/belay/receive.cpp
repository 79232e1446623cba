#include "receive.hpp"

#include "support/blocking_call.hpp"
#include "support/failure.hpp"
#include "support/interrupt.hpp"
#include "support/listening.hpp"
#include "support/units.hpp"
#include "transfer/checksum.hpp"
#include "transfer/destination.hpp"
#include "transfer/lobby.hpp"
#include "transfer/peer.hpp"
#include "transfer/progress_bar.hpp"
#include "transfer/protocol.hpp"
#include "transfer/ring.hpp"
#include "transfer/run.hpp"

#include <belay/belay.hpp>

#include <fmt/core.h>

#include <array>
#include <optional>

namespace belay::cli {
namespace {

constexpr Duration busy_interval = std::chrono::milliseconds(100);
// A sender needs next to nothing beyond the ring, so a stray client gets no more either.
constexpr std::size_t memory_per_client = std::size_t{4} << 20;

/// The receiving end of one transfer.
class Reception {
public:
    Reception(Peer& sender, Description description)
        : sender_(sender), description_(std::move(description)) {}

    /// Everything up to the sender's word to commit.
    Task<Receipt> store_and_verify(Destination& destination);
    Task<> commit();

private:
    Task<Receipt> store_chunks(Buffer ring, Lease& lease);
    Task<> store(std::span<const std::byte> bytes);
    Task<> wait_for_disk(void (Sink::*step)());
    void say_busy();

    Peer& sender_;
    Description description_;
    Sink* sink_ = nullptr;
};

Task<Receipt> Reception::store_and_verify(Destination& destination) {
    sink_ = &destination.open_for(description_);
    Connection& connection = sender_.connection();
    const Buffer ring = sender_.worker().allocate(ring_size);
    Lease lease = co_await sender_.wait_for(connection.lend(ring, {.access = Access::write}));
    co_await sender_.wait_for(tell(connection, Step::ring_token, RingOffer{lease.token()}));
    const Receipt receipt = co_await store_chunks(ring, lease);

    co_await wait_for_disk(&Sink::sync);
    co_await sender_.wait_for(tell(connection, Step::on_disk, receipt.checksum));
    const Message verdict = co_await sender_.expect(Step::commit);
    verify_checksums(verdict.load<std::uint64_t>(), receipt.checksum);
    co_return receipt;
}

Task<> Reception::commit() {
    throw_if_interrupted();
    co_await wait_for_disk(&Sink::commit);
    // Not awaited: with everything in place, nothing that happens to the sender is a failure here.
    tell(sender_.connection(), Step::committed).detach();
}

/// Moves chunks from the ring to the sink as they land.
Task<Receipt> Reception::store_chunks(Buffer ring, Lease& lease) {
    // Writes that are in flight together may land in any order.
    std::array<std::optional<std::uint32_t>, ring_slots> notices;
    Checksum checksum;
    ProgressBar progress(description_.size, !sink_->is_terminal());

    Chunk chunk(description_);
    while (chunk) {
        while (!notices[chunk.slot()]) {
            const std::uint32_t notice = co_await sender_.wait_for(lease.notification());
            if (!chunk.is_valid_notice(notice)) {
                throw Failure(ExitCode::peer, "the sender named a slot outside the ring");
            }
            notices[notice % ring_slots] = notice;
        }
        const std::size_t size = chunk.size_from(*std::exchange(notices[chunk.slot()], std::nullopt));
        const std::span<const std::byte> contents = chunk.within(ring, size).bytes();
        co_await store(contents);
        checksum.add(contents);
        if (chunk.is_acknowledged()) {
            co_await sender_.wait_for(tell(sender_.connection(), Step::slot_free));
        } else {
            say_busy();
        }
        chunk.advance(size);
        progress.show(chunk.offset());
    }
    co_return Receipt{chunk.offset(), checksum.value()};
}

Task<> Reception::store(std::span<const std::byte> bytes) {
    const auto write_some = [&] { bytes = bytes.subspan(sink_->write(bytes)); };
    while (!bytes.empty()) {
        if (sink_->may_stall()) {
            Task<> writing = sender_.wait_for_stream("standard output", write_some);
            co_await std::move(writing);
        } else {
            write_some();
        }
        if (!bytes.empty()) say_busy();
    }
}

Task<> Reception::wait_for_disk(void (Sink::*step)()) {
    BlockingCall call(sender_.worker(), [this, step] { (sink_->*step)(); });
    Operation<void> done = call.outcome();
    for (;;) {
        Operation<void> pause = sender_.worker().sleep(busy_interval);
        co_await first_of(done, pause);
        if (done.ready()) break;
        say_busy();
    }
    co_await done;
}

/// Keeps the sender's --timeout from taking a slow disk or reader for a stalled receiver.
void Reception::say_busy() {
    if (!is_from_first_release(description_)) tell(sender_.connection(), Step::busy).detach();
}

Arrival listen_for_sender(Worker& worker, const ReceiveCommand& command, const std::string& secret) {
    Listener listener = worker.listen(command.address);
    announce(listener, secret);
    try {
        Operation<Arrival> arrival = worker.spawn(wait_for_sender(worker, std::move(listener)));
        return worker.run(limited_by(command.timeout, std::move(arrival)).stop_on(interrupt_token()));
    } catch (const Exception& exception) {
        if (exception.code() != Errc::timed_out) throw;
        throw Failure(ExitCode::no_connection, fmt::format("no sender came within the --timeout of {}",
                                                           format_time(command.timeout.value())));
    }
}

}  // namespace

void run(const ReceiveCommand& command) {
    const std::string secret = read_secret(command.secret);  // while Ctrl-C still ends a wait for a pipe
    interrupt_token();                                       // before there is a file to clean up
    survive_failed_writes();
    Destination destination(command.output, command.preserve_permissions);
    Worker worker({.secret = secret, .peer_memory_limit = memory_per_client});
    Arrival arrival = listen_for_sender(worker, command, secret);
    Peer sender(worker, std::move(arrival.sender), "sender", command.timeout);
    Reception reception(sender, std::move(arrival.description));
    run_transfer(sender, "received", reception.store_and_verify(destination), reception.commit());
}

}  // namespace belay::cli
