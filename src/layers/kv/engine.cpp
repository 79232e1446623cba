#include <belay/kv/engine.hpp>

#include "base/failure.hpp"
#include "base/leak.hpp"
#include "base/log.hpp"
#include "layers/kv/shared.hpp"

namespace belay {

namespace detail::kv {

Ledger& Shared::checked_ledger() const {
    if (fork_guard.inherited())
        raise(Errc::invalid_argument, "the engine belongs to the parent process; make another");
    return *ledger;
}

namespace {

std::shared_ptr<Shared> new_shared(const EngineOptions& options) {
    if (options.max_jobs == 0) raise(Errc::invalid_argument, "EngineOptions::max_jobs must not be zero");
    return {new Shared{std::make_shared<Ledger>(options.max_jobs)},
            [](Shared* shared) { shared->fork_guard.inherited() ? leak_on_purpose(shared) : delete shared; }};
}

void start_on(Worker& worker, Shared& shared, std::string_view address, const EngineOptions& options) {
    Listener listener = worker.listen(address);
    shared.address = advertised(listener.address(), options.advertise);
    // NOLINTNEXTLINE(modernize-make-unique): its members cannot be moved.
    std::unique_ptr<Core> core(
        new Core{worker, {worker, std::move(listener), shared.ledger, options}, {worker, shared.ledger}});
    shared.core = {worker, std::move(core)};
}

// A peer whose transfer has completed must hear so, although its grant's outcome may have led to this close.
Task<> wind_down(std::unique_ptr<Core> core, Duration linger) {
    Operation<void> answering = core->granter.shutdown().timeout(linger);
    Operation<void> declining = core->claimant.flush().timeout(linger);
    static_cast<void>(co_await answering.result());
    static_cast<void>(co_await declining.result());
}

// Otherwise the first request would wait for that, which takes seconds for a large cache.
Task<> prepare_all(Worker& worker, std::vector<Buffer> memory) {
    for (Buffer& each : memory) {
        const Result<void> prepared = co_await worker.prepare(std::move(each)).result();
        if (prepared || prepared.error().code() == Errc::cancelled) continue;
        log(LogLevel::warning, "could not prepare a pool: {}", prepared.error().message());
        co_return;
    }
}

}  // namespace

}  // namespace detail::kv

namespace kv {

using detail::kv::Core;
using detail::kv::start_on;
using detail::kv::wind_down;

Engine::Engine(std::string_view address, Options worker_options, const EngineOptions& options)
    : state_(detail::kv::new_shared(options)) {
    state_->linger = worker_options.linger;
    // Two engines copy through their ring at twice the speed of process_vm_writev, which pins every page.
    if (worker_options.path != Path::native) worker_options.shm.cross_memory = false;
    state_->thread.emplace(std::move(worker_options))
        .submit([&](Worker& worker) { start_on(worker, *state_, address, options); })
        .get();
}

Engine::Engine(Worker& worker, std::string_view address, const EngineOptions& options)
    : state_(detail::kv::new_shared(options)) {
    start_on(worker, *state_, address, options);
}

Engine::~Engine() { close(); }

const std::string& Engine::address() const noexcept { return state_->address; }

Pool Engine::register_tensors(std::vector<Tensor> tensors, int block_axis) {
    state_->checked_ledger().check_open();
    if (tensors.empty() || tensors.size() > detail::kv::max_tensors)
        detail::raise(Errc::invalid_argument, "a pool has 1 to {} tensors", detail::kv::max_tensors);
    auto cache = std::make_shared<detail::kv::Cache>();
    for (Tensor& tensor : tensors) {
        const std::size_t blocks = cache->layouts.emplace_back(tensor, block_axis).blocks();
        if (blocks != cache->layouts.front().blocks()) {
            detail::raise(Errc::invalid_argument, "tensor {} has {} blocks, but tensor 0 has {}",
                          cache->memory.size(), blocks, cache->layouts.front().blocks());
        }
        cache->memory.push_back(std::move(tensor.memory));
    }
    state_->post([memory = cache->memory](Core& core) {
        core.preparing.spawn(detail::kv::prepare_all(core.worker, memory));
    });
    return detail::Internals::make<Pool>(state_, std::move(cache));
}

void Engine::decline(std::string_view ticket) {
    state_->checked_ledger().check_open();
    state_->post([parsed = detail::kv::parse_ticket(ticket)](Core& core) { core.claimant.decline(parsed); });
}

std::vector<Job> Engine::poll(Duration timeout) {
    std::vector<Job> jobs;
    for (auto& record : state_->checked_ledger().poll(timeout))
        jobs.push_back(detail::Internals::make<Job>(state_, std::move(record)));
    return jobs;
}

Stats Engine::stats() const { return state_->checked_ledger().stats(); }

void Engine::close() {
    detail::kv::Shared& shared = *state_;
    if (shared.fork_guard.inherited()) return;
    std::call_once(shared.closing, [&shared] {
        shared.ledger->close();
        if (!shared.thread) {
            shared.core.post([linger = shared.linger](std::unique_ptr<Core>& core) {
                Worker& worker = core->worker;
                worker.spawn(wind_down(std::move(core), linger)).detach();
            });
            return;
        }
        shared.thread
            ->submit([&](Worker&) { return wind_down(std::move(*shared.core.get()), shared.linger); })
            .wait();
        shared.thread.reset();
    });
}

}  // namespace kv

}  // namespace belay
