// A service's parts, and the life of its threads.
#include "interop/fabric/courier.hpp"
#include "interop/fabric/engine/checksum.hpp"
#include "interop/fabric/engine/engines.hpp"
#include "interop/fabric/engine/mover.hpp"

namespace belay::fabric::detail {

namespace {

class ServiceEngine final : public Backend, public std::enable_shared_from_this<ServiceEngine> {
public:
    explicit ServiceEngine(Options options)
        : endpoint_(options.endpoint, Role::initiator),
          registrations_(endpoint_, options),
          intake_(endpoint_, options),
          mover_(endpoint_, intake_, registrations_, checksums_, options),
          courier_(std::make_shared<Courier>(std::move(options.on_unhandled_exception))) {}

    void start() {
        try {
            courier_->start();
            checksum_thread_.start("belay-checksum", [this] { compute_checksums(); });
            fabric_thread_.start("belay-fabric", [self = shared_from_this()] {
                self->mover_.run();
                self->shut_down();
            });
        } catch (...) {
            shut_down();
            courier_->join();
            throw;
        }
    }

    Address local_address() const noexcept override { return endpoint_.address(); }
    std::size_t outstanding() const noexcept override { return intake_.outstanding(); }
    void add_peer(ClientId client, const Address& address) override { intake_.add_peer(client, address); }
    std::future<void> remove_peer(ClientId client) override { return intake_.remove_peer(client); }
    void withdraw(std::shared_ptr<Job> job) noexcept override { intake_.withdraw(std::move(job)); }
    void register_storage(ConstBytes storage, Use use) override { registrations_.add_storage(storage, use); }
    CacheStats cache_stats() const override { return registrations_.stats(); }
    bool on_fabric_thread() const noexcept override { return fabric_thread_.is_current(); }

    void submit(std::shared_ptr<Job> job) override {
        job->attach(weak_from_this(), courier_);
        if (std::optional<Error> objection = intake_.submit(job)) job->refuse(std::move(*objection));
    }

    bool invalidate(ConstBytes memory, Duration limit) override {
        if (!on_fabric_thread() || limit <= Duration::zero()) return registrations_.invalidate(memory, limit);
        if (registrations_.invalidate(memory, Duration::zero())) return true;
        raise(Errc::invalid_argument, "source() and destination() cannot wait for memory that is in use");
    }

    void stop(Duration grace) noexcept override {
        intake_.close(after(Clock::now(), grace));
        if (on_fabric_thread()) return;
        fabric_thread_.join();
        if (!Collecting::here()) courier_->join();
    }

private:
    void compute_checksums() {
        for (std::vector<Unchecked> batch; !(batch = checksums_.take()).empty();) {
            for (Unchecked& done : batch) {
                const Receipt receipt{.size = done.memory.size(), .crc32c = crc32c(done.memory)};
                done.registration.reset();
                done.job->resolve(receipt);
            }
        }
    }

    // Whether the fabric can no longer touch any of our memory.
    bool fence() {
        if (!endpoint_.provider().can_close_in_mid_read() && !mover_.drain_reads()) return endpoint_.freeze();
        if (endpoint_.close()) return true;
        // A provider with FI_MR_ENDPOINT may refuse while memory is bound to the endpoint.
        registrations_.close();
        return endpoint_.close();
    }

    void shut_down() {
        const bool fenced = fence();
        registrations_.close();
        mover_.give_up(fenced);
        checksums_.close();
        checksum_thread_.join();
        registrations_.give_up();
        courier_->close();
        if (!fenced) leaked_ = shared_from_this();
    }

    Endpoint endpoint_;
    Registrations registrations_;
    Intake intake_;
    Chute<Unchecked> checksums_;
    Mover mover_;
    std::shared_ptr<Courier> courier_;
    Thread checksum_thread_, fabric_thread_;
    /// Set if the endpoint would not close, and so may still be at work.
    std::shared_ptr<ServiceEngine> leaked_;
};

}  // namespace

std::shared_ptr<Backend> start_service(Options options) {
    auto engine = std::make_shared<ServiceEngine>(std::move(options));
    engine->start();
    return engine;
}

}  // namespace belay::fabric::detail
