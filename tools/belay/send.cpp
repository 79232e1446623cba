#include "send.hpp"

#include "support/interrupt.hpp"
#include "transfer/checksum.hpp"
#include "transfer/input_file.hpp"
#include "transfer/progress_bar.hpp"
#include "transfer/protocol.hpp"
#include "transfer/ring.hpp"
#include "transfer/run.hpp"

#include <belay/belay.hpp>

#include <array>

namespace belay::cli {
namespace {

/// Writes the file through the receiver's ring, and gives the checksum of what it read.
Task<std::uint64_t> write_chunks(Worker& worker, Connection receiver, RemoteRegion remote_ring,
                                 const InputFile& file) {
    const Buffer local_ring = worker.allocate_for_overwrite(ring_size);
    std::array<Operation<void>, ring_slots> writes;
    Checksum checksum;
    ProgressBar progress(file.size());

    for (Chunk chunk(file.size()); chunk; chunk.advance()) {
        Operation<void>& write = writes[chunk.slot()];
        if (write) {
            co_await write;
            co_await expect(receiver, Step::slot_free);
        }
        const Buffer contents = chunk.within(local_ring);
        file.read(chunk.offset(), contents.mutable_bytes());
        checksum.add(contents.bytes());
        write = receiver.write(contents, chunk.within(remote_ring), {.notify = chunk.slot()});
        progress.show(chunk.end());
    }
    for (Operation<void>& write : writes) {
        if (write) co_await write;
    }
    co_return checksum.value();
}

Task<Receipt> send_file(Worker& worker, Connection receiver, const InputFile& file) {
    co_await tell(receiver, Step::file_size, file.size());
    const Message ring = co_await expect(receiver, Step::ring_token);
    const RemoteRegion remote_ring = co_await receiver.open(ring.load<Token>());
    const std::uint64_t checksum = co_await write_chunks(worker, receiver, remote_ring, file);
    const Message on_disk = co_await expect(receiver, Step::on_disk);

    // The last moment at which this end can still leave the receiver's file as it was.
    file.check_unchanged();
    throw_if_interrupted();
    co_await tell(receiver, Step::commit, checksum);
    verify_checksums(checksum, on_disk.load<std::uint64_t>());
    co_await expect(receiver, Step::committed);
    co_return Receipt{file.size(), checksum};
}

}  // namespace

void run(const SendCommand& command) {
    const InputFile file(command.file);
    Worker worker({.secret = read_secret(command.secret)});
    const Connection receiver = worker.run(worker.connect(command.address).stop_on(interrupt_token()));
    run_transfer(worker, receiver, Role::sender, send_file(worker, receiver, file));
}

}  // namespace belay::cli
