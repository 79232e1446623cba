#include "interop/fabric/engine/endpoint.hpp"
#include "interop/fabric/engine/engines.hpp"
#include "interop/fabric/thread.hpp"

#include <atomic>

namespace belay::fabric::detail {

namespace {

class TargetEngine final : public TargetBackend {
public:
    explicit TargetEngine(const EndpointOptions& options) : parts_(std::make_unique<Parts>(options)) {
        thread_.start("belay-target", [this] { make_progress(); });
    }

    ~TargetEngine() override {
        stopping_ = true;
        parts_->endpoint.wake();
        thread_.join();

        const bool fenced = parts_->endpoint.close();
        parts_->regions.clear();
        // A provider with FI_MR_ENDPOINT may refuse while memory is bound to the endpoint.
        if (!fenced && !parts_->endpoint.close()) static_cast<void>(parts_.release());
    }

    Address local_address() const noexcept override { return parts_->endpoint.address(); }
    void add_peer(const Address& service) override { parts_->endpoint.insert_peer(service); }

    Advertisement expose(Buffer memory, Access access) override {
        const ConstBytes bytes = access == Access::read ? memory.bytes() : memory.mutable_bytes();
        Region region = parts_->endpoint.register_memory(bytes, ofi::remote_access(access));
        const Advertisement advertisement = parts_->endpoint.advertise(region, bytes);

        const std::lock_guard lock(mutex_);
        parts_->buffers.push_back(std::move(memory));
        parts_->regions.push_back(std::move(region));
        return advertisement;
    }

private:
    // What is leaked if the endpoint will not close.
    struct Parts {
        explicit Parts(const EndpointOptions& options) : endpoint(options, Role::target) {}

        std::vector<Buffer> buffers;
        Endpoint endpoint;
        std::vector<Region> regions;
    };

    // Software providers move nothing unless the queue is read, although nothing ever arrives on it.
    void make_progress() {
        for (std::vector<PieceResult> ignored; !stopping_; ignored.clear()) {
            parts_->endpoint.poll(ignored);
            parts_->endpoint.wait(never, true);
        }
    }

    std::unique_ptr<Parts> parts_;
    std::mutex mutex_;
    std::atomic<bool> stopping_{false};
    Thread thread_;
};

}  // namespace

std::unique_ptr<TargetBackend> start_target(const EndpointOptions& options) {
    return std::make_unique<TargetEngine>(options);
}

}  // namespace belay::fabric::detail
