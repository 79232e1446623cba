// Takes calls from any thread, and passes them to the fabric thread as commands.
#include "base/leak.hpp"
#include "interop/fabric/engine/scheduler.hpp"

namespace belay::fabric::detail {

namespace {

class ServiceEngine final : public ServiceBackend, public std::enable_shared_from_this<ServiceEngine> {
public:
    explicit ServiceEngine(Options options) : options_(std::move(options)) {}

    void start() {
        try {
            delivery_thread_->start("belay-deliver");
            checksum_thread_->start("belay-checksum");
            fabric_thread->start("belay-fabric");
        } catch (...) {
            shut_down();
            delivery_thread_->join();
            throw;
        }
        fabric_thread->post(make_callback([self = shared_from_this()]() noexcept {
            self->run();
            self->shut_down();
        }));
        fabric_thread->close();
    }

    Address local_address() const noexcept override { return endpoint_.address(); }
    std::size_t outstanding() const noexcept override { return scheduler_.outstanding; }
    void register_storage(ConstBytes storage, Use use) override { cache_.add_storage(storage, use); }
    CacheStats cache_stats() const override { return cache_.stats(); }

    std::shared_ptr<void> register_buffer(Buffer memory, ConstBytes bytes, Use use) override {
        auto owner = std::make_shared<StorageOwner>(weak_from_this(), std::move(memory), bytes);
        cache_.add_storage(bytes, use, owner.get());
        return owner;
    }

    void add_peer(ClientId id, const Address& address) override {
        // This comes before the lock, or submitters would wait while the endpoint is busy.
        Peer& peer = endpoint_.insert_peer(address);
        std::unique_lock lock(mutex_);
        const auto [known, added] = clients_.try_emplace(id, std::make_shared<Client>(id, peer));
        if (added) return;
        const Address first = known->second->peer.address;
        lock.unlock();

        endpoint_.remove_peer(peer);
        if (first == address) return;
        raise(Errc::invalid_argument, "client {} has the address {} already; call remove_peer first", id,
              first.to_string());
    }

    std::future<void> remove_peer(ClientId id) override {
        std::unique_lock lock(mutex_);
        const auto known = clients_.extract(id);
        if (known && post(std::move(lock), [this, client = known.mapped()] { scheduler_.remove(*client); }))
            return known.mapped()->removed.get_future();
        std::promise<void> done;
        done.set_value();
        return done.get_future();
    }

    void submit(std::shared_ptr<Job> job) override {
        job->attach(weak_from_this(), delivery_thread_);
        const TimePoint deadline = after(Clock::now(), job->request().options.timeout);
        std::unique_lock lock(mutex_);
        const Result<std::shared_ptr<Client>> client = client_for(*job);
        if (!client) {
            lock.unlock();
            return job->refuse(client.error());
        }
        job->accept({*client, &(*client)->backlog});
        ++scheduler_.outstanding;
        post(std::move(lock),
             [this, client = *client, job, deadline] { scheduler_.admit(client, job, deadline); });
    }

    void withdraw(std::shared_ptr<Job> job) noexcept override {
        post(std::unique_lock(mutex_), [this, job] { scheduler_.withdraw(*job); });
    }

    bool invalidate(ConstBytes memory, Duration limit) override {
        if (!fabric_thread->is_current() || limit <= 0s) return cache_.invalidate(memory, limit);
        if (cache_.invalidate(memory, 0s)) return true;
        raise(Errc::invalid_argument, "source() and destination() cannot wait for memory that is in use");
    }

    void stop(Duration grace) noexcept override {
        const TimePoint deadline = after(Clock::now(), grace);
        std::unique_lock lock(mutex_);
        stopping_ = true;
        post(std::move(lock), [this, deadline] { stop_by_ = std::min(deadline, stop_by_.value_or(never)); });
        if (fabric_thread->is_current()) return;
        fabric_thread->join();
        if (!CollectorCall::active()) delivery_thread_->join();
    }

private:
    struct StorageOwner : belay::detail::Immovable {
        StorageOwner(std::weak_ptr<ServiceEngine> engine, Buffer memory, ConstBytes bytes) noexcept
            : engine(std::move(engine)), memory(std::move(memory)), bytes(bytes) {}
        ~StorageOwner() {
            const std::shared_ptr<ServiceEngine> running = engine.lock();
            if (running && running->fabric_thread->exists()) running->deregister(*this);
        }

        std::weak_ptr<ServiceEngine> engine;
        Buffer memory;
        ConstBytes bytes;
    };

    void deregister(const StorageOwner& owner) {
        // Releasing memory runs the user's code, which must not happen under the cache's lock.
        const auto release_later = [thread = delivery_thread_](Buffer* kept) {
            if (*kept) thread->post(make_callback([memory = std::move(*kept)] {}));
            delete kept;
        };
        const std::shared_ptr<Buffer> kept(new Buffer(owner.memory), release_later);
        cache_.remove_storage(owner.bytes, &owner, kept);
        if (kept.use_count() == 1) *kept = {};
    }

    // Returns the job's client, or the reason for refusing the job.
    Result<std::shared_ptr<Client>> client_for(const Job& job) const {
        const auto& [id, advertisement, direction, options] = job.request();
        if (!job.can_serve(direction)) {
            return Error(Errc::invalid_argument,
                         direction == Direction::to_client
                             ? "a transfer to a client needs a context with source()"
                             : "a transfer from a client needs a context with destination()");
        }
        if (stopping_) return service_stopped();
        const auto known = clients_.find(id);
        if (known == clients_.end())
            return failure(Errc::invalid_argument, "client {} is unknown; call add_peer first", id);
        const Client& client = *known->second;
        if (client.peer.address != advertisement.address) {
            return failure(Errc::invalid_argument,
                           "client {} was added with the address {}, and advertises {}", id,
                           client.peer.address.to_string(), advertisement.address.to_string());
        }
        if (client.backlog < options_.max_outstanding_per_client) return known->second;
        return failure(Errc::queue_full,
                       "client {} has {} transfers outstanding (max_outstanding_per_client)", id,
                       options_.max_outstanding_per_client);
    }

    // Queues `command`, or returns false if the fabric thread has ended.
    bool post(std::unique_lock<std::mutex> lock, std::function<void()> command) {
        if (ended_) return false;
        commands_.push_back(std::move(command));
        const bool was_asleep = std::exchange(asleep_, false);
        lock.unlock();
        if (was_asleep) endpoint_.wake();
        return true;
    }

    void run_commands(bool last) {
        std::unique_lock lock(mutex_);
        asleep_ = false;
        ended_ = last;
        const std::vector<std::function<void()>> commands = std::exchange(commands_, {});
        lock.unlock();
        for (const auto& command : commands) command();
    }

    bool may_sleep() {
        const std::lock_guard lock(mutex_);
        return asleep_ = commands_.empty();
    }

    void run() {
        for (;;) {
            run_commands(false);
            const TimePoint stop_by = stop_by_.value_or(never);
            if (scheduler_.poll() >= stop_by) return;
            const TimePoint due = std::min(scheduler_.schedule(), stop_by);
            if (stop_by_ && scheduler_.idle()) return;
            if (may_sleep()) endpoint_.wait(due, !scheduler_.idle());
        }
    }

    // Returns whether the fabric can no longer touch any of our memory.
    bool fence() {
        if (!endpoint_.provider().can_close_in_mid_read() && !scheduler_.drain_reads())
            return endpoint_.freeze();
        if (endpoint_.close()) return true;
        // With FI_MR_ENDPOINT, the endpoint may refuse to close until the registrations have.
        cache_.close();
        return endpoint_.close();
    }

    void shut_down() {
        const bool fenced = fence();
        cache_.close();
        run_commands(true);
        scheduler_.cancel_all(fenced);
        checksum_thread_->close();
        checksum_thread_->join();
        cache_.stop_waiting();
        delivery_thread_->close();
        // An endpoint that would not close may still be at work.
        if (!fenced) leak_on_purpose(new std::shared_ptr(shared_from_this()));
    }

    Options options_;
    const std::shared_ptr<ServiceThread> checksum_thread_ = std::make_shared<ServiceThread>(),
                                         delivery_thread_ = std::make_shared<ServiceThread>(
                                             std::move(options_.on_unhandled_exception));
    Endpoint endpoint_{options_.endpoint, Role::initiator};
    RegistrationCache cache_{endpoint_, options_};
    TransferScheduler scheduler_{endpoint_, cache_, *checksum_thread_, options_};
    std::optional<TimePoint> stop_by_;

    std::mutex mutex_;  // It guards the members below.
    std::unordered_map<ClientId, std::shared_ptr<Client>> clients_;
    std::vector<std::function<void()>> commands_;
    bool asleep_ = false, stopping_ = false, ended_ = false;
};

}  // namespace

std::shared_ptr<ServiceBackend> start_service(Options options) {
    auto engine = std::make_shared<ServiceEngine>(std::move(options));
    engine->start();
    return engine;
}

}  // namespace belay::fabric::detail
