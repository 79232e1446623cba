#include "receive.hpp"

#include "support/failure.hpp"
#include "support/interrupt.hpp"
#include "support/listening.hpp"
#include "transfer/checksum.hpp"
#include "transfer/output_file.hpp"
#include "transfer/progress_bar.hpp"
#include "transfer/protocol.hpp"
#include "transfer/ring.hpp"
#include "transfer/run.hpp"

#include <belay/belay.hpp>

#include <bitset>

namespace belay::cli {
namespace {

/// Moves chunks from the ring to the file as they land, and gives the checksum of what it stored.
Task<std::uint64_t> store_chunks(Connection sender, Buffer ring, Lease& lease, std::uint64_t size,
                                 OutputFile& file) {
    std::bitset<ring_slots> landed;  // writes that are in flight together may land in any order
    Checksum checksum;
    ProgressBar progress(size);

    for (Chunk chunk(size); chunk; chunk.advance()) {
        while (!landed[chunk.slot()]) {
            const std::uint32_t slot = co_await lease.notification();
            if (slot >= ring_slots) throw Failure(ExitCode::peer, "the sender named a slot outside the ring");
            landed.set(slot);
        }
        landed.reset(chunk.slot());
        const Buffer contents = chunk.within(ring);
        file.write(chunk.offset(), contents.bytes());
        checksum.add(contents.bytes());
        if (chunk.slot_is_needed_again()) co_await tell(sender, Step::slot_free);
        progress.show(chunk.end());
    }
    co_return checksum.value();
}

Task<Receipt> receive_file(Worker& worker, Connection sender, OutputFile& file) {
    const Message announcement = co_await expect(sender, Step::file_size);
    const auto size = announcement.load<std::uint64_t>();
    file.reserve(size);

    const Buffer ring = worker.allocate(ring_size);
    Lease lease = co_await sender.lend(ring, {.access = Access::write});
    co_await tell(sender, Step::ring_token, lease.token());
    const std::uint64_t checksum = co_await store_chunks(sender, ring, lease, size, file);

    file.sync();
    co_await tell(sender, Step::on_disk, checksum);
    const Message commit = co_await expect(sender, Step::commit);
    verify_checksums(commit.load<std::uint64_t>(), checksum);
    throw_if_interrupted();
    file.commit();
    // Not awaited: with the file in place, nothing that happens to the sender is a failure here.
    tell(sender, Step::committed).detach();
    co_return Receipt{size, checksum};
}

/// The listener ends with the call, so a second sender is refused instead of left waiting.
Connection accept_one(Worker& worker, const std::string& address, const std::string& secret,
                      const std::stop_token& interrupt) {
    Listener listener = worker.listen(address);
    announce(listener, secret);
    return worker.run(listener.accept().stop_on(interrupt));
}

}  // namespace

void run(const ReceiveCommand& command) {
    const std::string secret = read_secret(command.secret);  // while Ctrl-C still ends a wait for a pipe
    const std::stop_token interrupt = interrupt_token();     // before there is a file to clean up
    OutputFile file(command.output);
    Worker worker({.secret = secret});
    const Connection sender = accept_one(worker, command.address, secret, interrupt);
    run_transfer(worker, sender, Role::receiver, receive_file(worker, sender, file));
}

}  // namespace belay::cli
