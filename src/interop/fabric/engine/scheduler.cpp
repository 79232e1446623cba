#include "interop/fabric/engine/scheduler.hpp"

#include <isa-l/crc.h>

#include <limits>

namespace belay::fabric::detail {

namespace {

using Phase = TransferState::Phase;

// A provider says "try again" while it connects, and for ever if the client is dead.
constexpr Duration first_retry = 50us;
constexpr Duration slowest_retry = 20ms;
// An error breaks the connection, and ofi_rxm takes up to 10 ms to notice and start another.
constexpr Duration pause_after_error = 25ms;
// A client that has timed out once gets this long to accept a post, so that its transfers fail promptly.
constexpr Duration lost_client_timeout = 100ms;
// This is time enough for a healthy client to finish the pieces that it has.
constexpr Duration longest_drain = 250ms;

void count_abandoned(const Client& client) {
    Peer& peer = client.peer;
    if (peer.abandoned++ == 0 || peer.last_progress < client.last_progress)
        peer.last_progress = client.last_progress;
}

bool is_refusal(const Error& error) { return error.code() == Errc::access_denied; }

std::uint32_t crc32c(ConstBytes bytes) noexcept {
    // ISA-L takes an int for the size, and leaves the inversions at both ends to its caller.
    std::uint32_t crc = ~0U;
    for (std::size_t size = 0; (size = std::min(bytes.size(), mebibyte)) > 0; bytes = bytes.subspan(size)) {
        auto* data = reinterpret_cast<unsigned char*>(const_cast<std::byte*>(bytes.data()));
        crc = crc32_iscsi(data, static_cast<int>(size), crc);
    }
    return ~crc;
}

}  // namespace

bool TransferScheduler::drain_reads() {
    const auto is_read = [](const auto& posted) {
        return posted.second->job->request().direction == Direction::from_client;
    };
    const TimePoint limit = Clock::now() + longest_drain;
    while (std::ranges::any_of(by_piece_, is_read)) {
        if (now_ >= limit) return false;
        endpoint_.wait(limit, true);
        poll();
    }
    return true;
}

void TransferScheduler::cancel_all(bool fenced) {
    const Error stopped(Errc::cancelled, "the service was stopped");
    for (const auto& client : busy_) {
        while (fenced && !client->posted.empty()) finish(client->posted.begin(), stopped);
        fail_all(*client, stopped);
        if (client->removing) client->removed.set_value();
    }
}

void TransferScheduler::admit(const std::shared_ptr<Client>& client, const std::shared_ptr<Job>& job,
                              TimePoint deadline) {
    by_job_.emplace(job.get(), client->queued.insert(client->queued.end(), {*client, job, deadline}));
    if (!std::exchange(client->busy, true)) busy_.push_back(client);
    if (deadline != never) deadlines_.emplace(deadline, job.get());
}

void TransferScheduler::withdraw(const Job& job) {
    const auto known = by_job_.find(&job);
    if (known == by_job_.end()) return;
    const Position transfer = known->second;
    if (transfer->phase < Phase::posted) return finish(transfer, Error(Errc::cancelled));
    if (transfer->phase != Phase::posted) return;
    transfer->phase = Phase::withdrawn;
    count_abandoned(transfer->client);
}

void TransferScheduler::remove(Client& client) {
    client.removing = true;
    if (client.busy) return;
    endpoint_.remove_peer(client.peer);
    client.removed.set_value();
}

TimePoint TransferScheduler::poll() {
    // The clock is read first, so that what finished before a deadline is seen before that deadline is.
    now_ = Clock::now();
    for (const WorkCompletion& completion : endpoint_.poll()) complete(completion);
    return now_;
}

void TransferScheduler::complete(const WorkCompletion& completion) {
    const auto known = by_piece_.extract(completion.request);
    if (known.empty()) return;  // ofi_rxm reports errors of its own, with no context.
    const Position transfer = known.mapped();
    Client& client = transfer->client;
    // now_ is stale if the poll waited for a registration.
    client.last_progress = client.peer.last_progress = Clock::now();
    // A client that allows only writes refuses the read, and then nothing more can be learned.
    if (completion.error && !(transfer->reads_back && is_refusal(*completion.error))) {
        client.retry_at = Clock::now() + pause_after_error;
        return finish(transfer, completion.error);
    }
    client.lost = false;
    if (transfer->phase != Phase::posted) return finish(transfer, Error(Errc::cancelled));
    if (transfer->reads_back) return finish(transfer, std::nullopt);
    const std::size_t size = transfer->piece.local.iov_len;
    if (transfer->stand_in_registration)
        std::memcpy(const_cast<std::byte*>(&transfer->memory[transfer->moved]), transfer->stand_in.data(),
                    size);
    transfer->moved += size;
    if (transfer->moved == transfer->memory.size()) {
        if (!needs_reading_back(*transfer)) return finish(transfer, std::nullopt);
        transfer->reads_back = true;
    }
    transfer->phase = Phase::ready;
    client.ready.splice(client.ready.end(), client.posted, transfer);
}

void TransferScheduler::expire() {
    while (!deadlines_.empty() && deadlines_.begin()->first <= now_) {
        const Position transfer = by_job_.at(deadlines_.begin()->second);
        fail(transfer, failure(Errc::timed_out, "the transfer with client {} missed its deadline",
                               transfer->client.id));
    }
    for (const auto& client : busy_) {
        if (now_ < silence_limit(*client)) continue;
        client->lost = true;
        fail_all(*client, failure(Errc::peer_lost, "client {} has not answered within peer_timeout ({} ms)",
                                  client->id, options_.peer_timeout / 1ms));
    }
}

TimePoint TransferScheduler::silence_limit(const Client& client) const noexcept {
    const bool anybody_waits = client.has_unposted() || client.posted.size() > client.expired;
    if (!anybody_waits) return never;
    if (client.started() == 0)
        return client.peer.abandoned == 0 ? never : after(client.peer.last_progress, options_.peer_timeout);
    const bool impatient = client.lost && client.posted.empty();
    return after(client.last_progress,
                 impatient ? std::min(options_.peer_timeout, lost_client_timeout) : options_.peer_timeout);
}

TimePoint TransferScheduler::schedule() {
    expire();
    // A client that is served goes to the back, where the same pass comes to it again.
    for (auto next = busy_.begin(); next != busy_.end();) {
        const auto current = next++;
        if (!take_turn(**current)) continue;
        busy_.splice(busy_.end(), busy_, current);
        if (next == busy_.end()) next = current;
    }
    TimePoint due = deadlines_.empty() ? never : deadlines_.begin()->first;
    for (const auto& client : busy_) {
        due = std::min(due, silence_limit(*client));
        if (client->has_unposted() && client->retry_at > now_) due = std::min(due, client->retry_at);
        client->busy = client->has_unposted() || !client->posted.empty();
        if (client->removing) remove(*client);
    }
    std::erase_if(busy_, [](const auto& client) { return !client->busy; });
    return due;
}

// A transfer starts only if none is ready, so a client that accepts no posts takes just one place in flight.
bool TransferScheduler::take_turn(Client& client) {
    if (now_ < client.retry_at) return false;
    if (client.ready.empty()) {
        const bool has_room =
            in_flight_ < options_.max_in_flight && client.started() < options_.max_in_flight_per_client;
        // Abandoned work must not land on top of a later transfer.
        if (client.queued.empty() || !has_room || client.peer.abandoned > 0) return false;
        if (!start(client.queued.begin())) return true;
    }
    return post(client.ready.begin());
}

// Returns false if the transfer has ended instead.
bool TransferScheduler::start(Position transfer) {
    Client& client = transfer->client;
    const RequestInfo& request = transfer->job->request();
    std::optional<Error> error;
    try {
        if (transfer->job->abandoned()) {
            error = Error(Errc::cancelled);
        } else {
            transfer->memory = transfer->job->memory();
        }
        if (!transfer->memory.empty()) {
            const std::uint64_t remote = request.advertisement.remote_address;
            if (transfer->memory.size() > std::numeric_limits<std::uint64_t>::max() - remote) {
                raise(Errc::out_of_bounds, "{} bytes at remote address {} pass the end of the address space",
                      transfer->memory.size(), remote);
            }
            register_memory(*transfer);
        }
    } catch (...) {
        error = Error(std::current_exception());
    }
    if (!transfer->registration) {
        finish(transfer, error);
        return false;
    }
    if (client.started() == 0) client.last_progress = Clock::now();
    transfer->phase = Phase::ready;
    client.ready.splice(client.ready.end(), client.queued, transfer);
    ++in_flight_;
    return true;
}

// A read cannot pass the writes that the client's device has yet to put in memory.
bool TransferScheduler::needs_reading_back(const TransferState& transfer) const {
    return transfer.job->request().direction == Direction::to_client && endpoint_.completes_writes_early();
}

void TransferScheduler::register_memory(TransferState& transfer) {
    const bool fills = transfer.job->request().direction == Direction::from_client;
    // Nobody could invalidate memory that is freed with the job.
    const bool may_cache = !transfer.job->embeds(transfer.memory);
    try {
        transfer.registration =
            cache_.acquire(transfer.memory, fills ? Use::source_or_destination : Use::source, may_cache);
    } catch (const Exception& exception) {
        if (!fills || exception.code() != Errc::unsupported) throw;
        transfer.stand_in.resize(std::min(transfer.memory.size(), options_.piece_size));
        transfer.stand_in_registration = cache_.acquire(transfer.stand_in, Use::source_or_destination, false);
        // This hold is what invalidate() waits for.
        transfer.registration = cache_.acquire(transfer.memory, Use::source, may_cache);
    }
}

void TransferScheduler::prepare_piece(TransferState& transfer) {
    const Advertisement& remote = transfer.job->request().advertisement;
    ofi::WorkRequest& piece = transfer.piece;
    if (transfer.reads_back) {
        endpoint_.discard_byte_of(piece);
        piece.remote = {remote.remote_address + transfer.moved - 1, 1, remote.key};
        return;
    }
    const std::size_t size = std::min({transfer.memory.size() - transfer.moved, options_.piece_size,
                                       endpoint_.provider().info()->ep_attr->max_msg_size});
    piece.local = {const_cast<std::byte*>(transfer.memory.data() + transfer.moved), size};
    piece.descriptor = transfer.registration->descriptor;
    if (transfer.stand_in_registration) {
        piece.local.iov_base = transfer.stand_in.data();
        piece.descriptor = transfer.stand_in_registration->descriptor;
    }
    piece.remote = {remote.remote_address + transfer.moved, size, remote.key};
}

// Returns false if the provider is not ready for this client.
bool TransferScheduler::post(Position transfer) {
    Client& client = transfer->client;
    prepare_piece(*transfer);
    const Direction direction =
        transfer->reads_back ? Direction::from_client : transfer->job->request().direction;
    const Result<bool> accepted = endpoint_.post(transfer->piece, direction, client.peer.handle);
    if (!accepted) {
        finish(transfer, accepted.error());
        return true;
    }
    if (!*accepted) {
        client.backoff = std::clamp(client.backoff * 3 / 2, first_retry, slowest_retry);
        client.retry_at = Clock::now() + client.backoff;
        return false;
    }
    client.backoff = {};
    // The client had nothing to answer until now, however long this thread was held up.
    if (client.posted.empty()) client.last_progress = Clock::now();
    transfer->phase = Phase::posted;
    transfer->effect = Effect::unknown;
    client.posted.splice(client.posted.end(), client.ready, transfer);
    by_piece_.emplace(&transfer->piece, transfer);
    return true;
}

void TransferScheduler::fail_all(Client& client, const Error& error) {
    for (auto* transfers : {&client.posted, &client.ready, &client.queued}) {
        for (auto next = transfers->begin(); next != transfers->end();) fail(next++, error);
    }
}

// Resolves the transfer now, whether or not the fabric is done with it.
void TransferScheduler::fail(Position transfer, const Error& error) {
    if (transfer->phase < Phase::posted) return finish(transfer, error);
    if (transfer->phase == Phase::expired) return;
    Client& client = transfer->client;
    if (transfer->phase == Phase::posted) count_abandoned(client);
    ++client.expired;
    transfer->phase = Phase::expired;
    --in_flight_;  // A stalled client keeps its own share, and gives back the others'.
    deadlines_.erase({transfer->deadline, transfer->job.get()});
    transfer->job->resolve(error.with(Effect::unknown), true);
}

// Call this only when the fabric is done with the transfer.
void TransferScheduler::finish(Position transfer, const std::optional<Error>& error) {
    Client& client = transfer->client;
    const Phase phase = transfer->phase;
    const Effect effect = transfer->effect;
    const ConstBytes memory = transfer->memory;
    const std::shared_ptr<Job> job = std::move(transfer->job);
    RegistrationCache::Hold registration = std::move(transfer->registration);

    by_job_.erase(job.get());
    deadlines_.erase({transfer->deadline, job.get()});
    if (phase != Phase::queued && phase != Phase::expired) --in_flight_;
    if (phase == Phase::withdrawn || phase == Phase::expired) --client.peer.abandoned;
    if (phase == Phase::expired) --client.expired;
    (phase == Phase::queued  ? client.queued
     : phase == Phase::ready ? client.ready
                             : client.posted)
        .erase(transfer);
    --outstanding;

    if (!error && job->request().options.checksum) {
        checksum_thread_.post(make_callback([job, memory, held = std::move(registration)]() mutable noexcept {
            const Receipt receipt{.size = memory.size(), .crc32c = crc32c(memory)};
            held.reset();
            job->resolve(receipt);
        }));
        return;
    }
    // The hold goes first, so that the context's destructor can invalidate its memory without waiting.
    registration.reset();
    if (phase == Phase::expired) {
        job->release();
    } else if (error) {
        job->resolve(error->with(effect));
    } else {
        job->resolve(Receipt{.size = memory.size()});
    }
}

}  // namespace belay::fabric::detail
