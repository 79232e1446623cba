#include "interop/fabric/engine/endpoint.hpp"

namespace belay::fabric::detail {

namespace {

class TargetEngine final : public TargetBackend {
public:
    explicit TargetEngine(const EndpointOptions& options) : endpoint_(options, Role::target) {
        fabric_thread->start("belay-target");
        // Software providers move nothing unless the queue is read, although nothing ever arrives on it.
        fabric_thread->post(make_callback([this]() noexcept {
            for (; !stopping_; endpoint_.wait(never, true)) endpoint_.poll();
        }));
        fabric_thread->close();
    }

    Address local_address() const noexcept override { return endpoint_.address(); }
    void add_peer(const Address& service) override { endpoint_.insert_peer(service); }

    Advertisement expose(Buffer memory, Access access) override {
        const ConstBytes bytes = access == Access::read ? memory.bytes() : memory.mutable_bytes();
        const std::lock_guard lock(mutex_);
        registrations_.push_back(endpoint_.register_memory(bytes, ofi::remote_access(access)));
        buffers_.push_back(std::move(memory));
        return endpoint_.advertise(registrations_.back(), bytes);
    }

    bool stop() noexcept override {
        stopping_ = true;
        endpoint_.wake();
        fabric_thread->join();
        // With FI_MR_ENDPOINT, the endpoint may refuse to close until the registrations have.
        const bool closed = endpoint_.close();
        std::erase_if(registrations_, [this](Registration& open) { return endpoint_.deregister(open); });
        return (closed || endpoint_.close()) && registrations_.empty();
    }

private:
    std::vector<Buffer> buffers_;
    Endpoint endpoint_;
    std::list<Registration> registrations_;
    std::mutex mutex_;
    std::atomic<bool> stopping_{false};
};

}  // namespace

std::unique_ptr<TargetBackend> start_target(const EndpointOptions& options) {
    return std::make_unique<TargetEngine>(options);
}

}  // namespace belay::fabric::detail
