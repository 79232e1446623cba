#pragma once

#include <belay/detail/asio_flavour.hpp>
#include <belay/detail/list.hpp>
#include <belay/worker.hpp>

#include <fcntl.h>

#include <cerrno>
#include <memory>
#include <optional>
#include <system_error>

namespace belay::detail::inline BELAY_ASIO_FLAVOUR {

/// A completion handler that waits for an operation. It owns itself while it is in a list.
class AsioWait : public ListNode<AsioWait> {
public:
    virtual ~AsioWait() = default;
    /// Cancels the operation, and passes the handler and itself to the io_context.
    virtual void finish() = 0;
};

/// Polls a worker from an io_context. After stop(), it lives for as long as Asio holds one of its handlers.
class AsioPump : public std::enable_shared_from_this<AsioPump>, public ListNode<AsioPump> {
public:
    using Executor = net::io_context::executor_type;

    AsioPump(net::io_context& io, Worker& worker)
        : worker_(worker), lifetime_(worker.sleep(Duration::max())), descriptor_(io.get_executor()) {
        // The worker may close its own descriptor first.
        const int copy = ::fcntl(worker.fd(), F_DUPFD_CLOEXEC, 0);
        if (copy < 0) {
            Error(Errc::out_of_memory, "cannot copy the worker's descriptor: " +
                                           std::generic_category().message(errno) + "; raise `ulimit -n`")
                .raise();
        }
        descriptor_->assign(copy);
        net::use_service<Service>(static_cast<net::execution_context&>(io)).pumps.push_back(*this);
    }

    void start() {
        net::post(executor(), [self = shared_from_this()] { self->turn(); });
    }
    /// Calls the waiting handlers with `cancelled`.
    void stop() {
        disconnect();
        while (!waits.empty()) waits.front().finish();
    }

    /// Returns null once the worker is destroyed or the pump has stopped.
    Worker* worker() const noexcept { return lifetime_ && !lifetime_.ready() ? &worker_ : nullptr; }
    Executor executor() {
        if (!descriptor_) raise(Errc::invalid_argument, "the AsioDriver, or its io_context, was destroyed");
        return descriptor_->get_executor();
    }

    List<AsioWait> waits;

private:
    using Descriptor = net::posix::basic_stream_descriptor<Executor>;

    /// Hears of the io_context's destruction, when handlers are destroyed without being called.
    class Service final : public net::execution_context::service {
    public:
        explicit Service(net::execution_context& context) : net::execution_context::service(context) {}

        static inline net::execution_context::id id;
        List<AsioPump> pumps;

    private:
        void shutdown() override {
            while (!pumps.empty()) {
                const auto pump = pumps.front().shared_from_this();  // A handler may own the driver.
                pump->disconnect();
                while (!pump->waits.empty()) delete &pump->waits.pop_front();
            }
        }
    };

    // Each handler polls once, so that a busy worker takes turns with everything else.
    void turn() {
        if (worker() == nullptr) return;
        const bool idle = worker_.poll() == 0;
        if (worker() == nullptr) return;
        idle&& worker_.arm() ? sleep() : start();
    }

    // The wait must not count as work, or io_context::run() would never return. Asio subtracts it once more
    // after the handler, so the handler adds it back.
    void sleep() {
        const Executor io = executor();
        descriptor_->async_wait(Descriptor::wait_read, [self = shared_from_this(), io](const auto& error) {
            io.on_work_started();
            if (error && self->worker() != nullptr) {
                Error(Errc::device_error, "cannot wait for the worker's descriptor: " + error.message())
                    .raise();
            }
            self->turn();
        });
        io.on_work_finished();
    }

    void disconnect() {
        unlink();
        descriptor_.reset();
        lifetime_ = {};
    }

    Worker& worker_;
    Operation<void> lifetime_;  // ~Worker cancels it.
    std::optional<Descriptor> descriptor_;
};

}  // namespace belay::detail::inline BELAY_ASIO_FLAVOUR
