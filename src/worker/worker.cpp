#include <belay/version.hpp>
#include <belay/worker.hpp>

#include "memory/claim.hpp"
#include "worker/options.hpp"
#include "worker/prepare.hpp"
#include "worker/simulation.hpp"

namespace belay {

namespace {

detail::Engine& on_own_thread(const detail::Ref<detail::Engine>& engine) {
    engine->check_thread();
    return *engine;
}

Buffer allocate_from(detail::Engine& engine, std::size_t size, detail::Pool::Fill fill,
                     std::align_val_t alignment) {
    engine.check_process();
    return engine.pool().allocate(size, fill, static_cast<std::size_t>(alignment));
}

// A device that takes longer than this to stop, when the worker is destroyed, has its memory leaked.
constexpr Duration time_to_quiesce = std::chrono::seconds(1);

void drain(detail::Engine& engine, Duration limit) {
    Operation<void> drained = engine.drain().timeout(limit);
    engine.run_until_ready(*detail::Internals::state(drained));
}

}  // namespace

std::string_view version() noexcept { return BELAY_VERSION; }

Worker::Worker() : Worker(Options{}) {}

Worker::Worker(Options options) : state_(new detail::Engine(detail::validated(std::move(options)))) {
    if (Simulation* simulation = state_->options().simulation) detail::join(*simulation, *state_);
}

Worker::~Worker() {
    detail::Engine& engine = *state_;
    if (engine.inherited()) {
        state_.leak();
        return;
    }
    engine.stop_listening();
    engine.cancel_local_operations();
    try {
        drain(engine, engine.options().linger);
        engine.abort_all();
        if (engine.holds_memory()) drain(engine, time_to_quiesce);
    } catch (...) {
        engine.report(std::current_exception());
    }
    engine.stop_listening();
    engine.close();
    engine.errands.finish();
    engine.transports.clear();
}

Listener Worker::listen(std::string_view address, ListenOptions options) {
    return on_own_thread(state_).listen(address, options);
}

Operation<Connection> Worker::connect(std::string_view address) {
    return on_own_thread(state_).connect(address);
}

Operation<Connection> Worker::connect_with(std::string_view address, std::string_view greeting) {
    return on_own_thread(state_).connect(address, greeting);
}

Buffer Worker::allocate(std::size_t size, std::align_val_t alignment) {
    return allocate_from(on_own_thread(state_), size, detail::Pool::Fill::zero, alignment);
}

Buffer Worker::allocate_for_overwrite(std::size_t size, std::align_val_t alignment) {
    return allocate_from(on_own_thread(state_), size, detail::Pool::Fill::anything, alignment);
}

Buffer Worker::copy(std::span<const std::byte> contents) {
    Buffer buffer = allocate_for_overwrite(contents.size());
    detail::copy_into(detail::host_bytes(buffer).data(), contents);
    return buffer;
}

Operation<void> Worker::prepare(Buffer memory) {
    state_->check_thread();
    if (!memory) return detail::failed<void>(state_.get(), *detail::refusal(memory, false));
    if (memory.size() == 0) return detail::succeeded<void>(*state_);
    return detail::prepare(*state_, std::move(memory));
}

Operation<void> Worker::settled(Buffer memory) {
    state_->check_thread();
    if (!memory) return detail::failed<void>(state_.get(), *detail::refusal(memory, false));
    return detail::when_settled(*state_, std::move(memory));
}

Operation<void> Worker::not_busy(Buffer memory) {
    state_->check_thread();
    if (!memory) return detail::failed<void>(state_.get(), *detail::refusal(memory, false));
    return detail::when_not_busy(*state_, std::move(memory));
}

Operation<void> Worker::sleep(Duration duration) { return on_own_thread(state_).sleep(duration); }

Operation<void> Worker::shutdown() {
    on_own_thread(state_).stop_listening();
    return state_->drain();
}

WorkerRef Worker::ref() { return state_->ref(); }

std::size_t Worker::poll() { return state_->poll(); }

bool Worker::arm() { return state_->arm(); }

int Worker::fd() const noexcept { return state_->reactor().fd(); }

Stats Worker::stats() const { return state_->stats(); }

detail::Scheduler& Worker::scheduler() { return on_own_thread(state_); }

void Worker::keep_until_posted(detail::PostedCall& release) {
    on_own_thread(state_).keep_until_posted(release);
}

void Worker::check_can_run() { state_->check_can_run(); }

void Worker::run_until_ready(detail::OperationState* operation) {
    if (operation == nullptr) return;  // The caller's take() reports that.
    if (!operation->ready() && !operation->belongs_to(*state_)) {
        detail::raise(Errc::invalid_argument,
                      "the Operation belongs to another worker, and would never finish");
    }
    state_->run_until_ready(*operation);
}

}  // namespace belay
