#include "send.hpp"

#include "files/input_file.hpp"
#include "files/standard_streams.hpp"
#include "folder/input_folder.hpp"
#include "support/console.hpp"
#include "support/failure.hpp"
#include "support/interrupt.hpp"
#include "support/units.hpp"
#include "transfer/checksum.hpp"
#include "transfer/peer.hpp"
#include "transfer/progress_bar.hpp"
#include "transfer/protocol.hpp"
#include "transfer/ring.hpp"
#include "transfer/run.hpp"

#include <belay/belay.hpp>

#include <fmt/core.h>

#include <array>
#include <filesystem>
#include <memory>

namespace belay::cli {
namespace {

/// A chunk on its way, which keeps its slot taken.
struct Flight {
    Operation<void> write;
    bool acknowledged = false;
};

Task<> finish_flight(Peer& receiver, Flight& flight) {
    if (!flight.write) co_return;
    co_await receiver.wait_for(std::move(flight.write));
    if (flight.acknowledged) co_await receiver.expect(Step::slot_free);
}

Task<std::size_t> read_chunk(Peer& receiver, Source& source, std::span<std::byte> slot) {
    if (!source.may_stall()) co_return source.read(slot);
    std::size_t size = 0;
    Task<> reading = receiver.wait_for_stream("standard input", [&] { size = source.read(slot); });
    co_await std::move(reading);
    co_return size;
}

/// Writes all of `source` through the receiver's ring.
Task<Receipt> write_chunks(Peer& receiver, RemoteRegion remote_ring, Source& source,
                           const Description& description) {
    const Buffer local_ring = receiver.worker().allocate(ring_size);
    std::array<Flight, ring_slots> flights;
    Checksum checksum;
    ProgressBar progress(description.size, !source.is_terminal());

    Chunk chunk(description);
    while (chunk) {
        Flight& flight = flights[chunk.slot()];
        co_await finish_flight(receiver, flight);
        const std::span<std::byte> slot = chunk.within(local_ring, slot_size).mutable_bytes();
        const std::size_t size = co_await read_chunk(receiver, source, slot);
        checksum.add(slot.first(size));

        const std::size_t carried = std::max<std::size_t>(size, 1);  // the last notice needs a write too
        flight.write =
            receiver.connection().write(chunk.within(local_ring, carried), chunk.within(remote_ring, carried),
                                        {.notify = chunk.notice(size)});
        flight.acknowledged = chunk.is_acknowledged();
        chunk.advance(size);
        progress.show(chunk.offset());
    }
    for (Flight& flight : flights) co_await finish_flight(receiver, flight);
    co_return Receipt{chunk.offset(), checksum.value()};
}

/// Announces what is to come, and gives the token of the receiver's ring.
Task<Token> ask_for_ring(Peer& receiver, const Description& description) {
    co_await receiver.wait_for(tell_description(receiver.connection(), description));
    try {
        const Message offer = co_await receiver.expect(Step::ring_token);
        if (offer.size() < sizeof(RingOffer)) {
            print_warning("the receiver is belay 0.1, which keeps neither permissions nor times");
        }
        co_return offer.load<Token>();
    } catch (const PeerFailed& failed) {
        // Only Belay 0.1 answers an announcement with these words.
        if (!failed.cause.ends_with("does not speak this file transfer protocol")) throw;
        throw Failure(
            ExitCode::peer,
            "the receiver is belay 0.1, which takes neither a folder nor standard input; upgrade it");
    }
}

Task<Receipt> send_all(Peer& receiver, Source& source) {
    const Description description = source.describe();
    const Token token = co_await ask_for_ring(receiver, description);
    const RemoteRegion remote_ring = co_await receiver.wait_for(receiver.connection().open(token));
    const Receipt receipt = co_await write_chunks(receiver, remote_ring, source, description);
    const Message on_disk = co_await receiver.expect(Step::on_disk);

    // The last moment at which this end can still leave the receiver's files as they were.
    source.check_unchanged();
    throw_if_interrupted();
    co_await receiver.wait_for(tell(receiver.connection(), Step::commit, receipt.checksum));
    verify_checksums(receipt.checksum, on_disk.load<std::uint64_t>());
    co_await receiver.expect(Step::committed);
    co_return receipt;
}

std::unique_ptr<Source> open_source(const SendCommand& command) {
    if (command.input == standard_stream_path) {
        if (command.secret.file && is_standard_input(*command.secret.file)) {
            throw Failure(ExitCode::usage, "standard input cannot carry both the secret and the data");
        }
        return std::make_unique<StandardInput>();
    }
    std::error_code unreadable;  // which opening it as a file will report
    if (std::filesystem::is_directory(command.input, unreadable))
        return std::make_unique<InputFolder>(command.input);
    return std::make_unique<InputFile>(command.input);
}

Connection connect_to_receiver(Worker& worker, const SendCommand& command) {
    // This comes first, as libfabric may load on another thread and replace a handler that is set meanwhile.
    const std::stop_token interrupt = interrupt_token();
    const Clock::time_point start = Clock::now();
    try {
        return worker.run(limited_by(command.timeout, worker.connect(command.address)).stop_on(interrupt));
    } catch (const Exception& exception) {
        // The handshake has a limit of its own, which may be the shorter.
        if (exception.code() != Errc::timed_out || !command.timeout ||
            Clock::now() - start < *command.timeout)
            throw;
        throw Failure(ExitCode::no_connection, fmt::format("{} did not answer within the --timeout of {}",
                                                           command.address, format_time(*command.timeout)));
    }
}

}  // namespace

void run(const SendCommand& command) {
    survive_failed_writes();
    const std::unique_ptr<Source> source = open_source(command);
    Worker worker({.secret = read_secret(command.secret)});
    Peer receiver(worker, connect_to_receiver(worker, command), "receiver", command.timeout);
    run_transfer(receiver, "sent", send_all(receiver, *source));
}

}  // namespace belay::cli
