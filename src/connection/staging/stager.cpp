#include "connection/staging/stager.hpp"

#include "connection/context.hpp"
#include "connection/staging/staged_memory.hpp"

namespace belay::detail {

namespace {

constexpr std::size_t most_batches_queued = 4096, most_chunks_queued = 64;
constexpr std::size_t most_copies_in_batch = 4096;

}  // namespace

Stager::Stager(Context& context) noexcept : context_(context), queue_(context.host()) {}

void Stager::add(StagedMemory& memory, Gpu& gpu, const GpuCopy& copy, const Gpu::Chunk& chunk,
                 bool joins_last) {
    if (memory_ != &memory || gpu_ != &gpu || chunk_ != chunk || copies_.size() == most_copies_in_batch)
        flush();
    if (copies_.empty()) {
        chunk_ = chunk;
        memory_ = &memory;
        gpu_ = &gpu;
    } else if (GpuCopy& last = copies_.back();
               joins_last && last.to + last.size == copy.to && last.from + last.size == copy.from) {
        last.size += copy.size;
        return;
    }
    copies_.push_back(copy);
}

Stager::Ticket Stager::flush() noexcept {
    StagedMemory* const memory = std::exchange(memory_, nullptr);
    if (memory == nullptr) return started_;
    stay_alive();
    memory->on_batch_started();
    queue_.start(*gpu_, copies_, std::exchange(chunk_, {}), [this, memory](const Result<void>& result) {
        memory->on_batch_done(result);
        on_batch_done();
    });
    copies_.clear();
    return ++started_;
}

void Stager::then(std::function<void()> function) noexcept {
    flush();
    stay_alive();
    ++started_;
    queue_.then([this, function = std::move(function)](const Result<void>& /*result*/) {
        function();
        on_batch_done();
    });
}

void Stager::let_gpu_catch_up() noexcept {
    queue_.wait_until_at_most(most_batches_queued, most_chunks_queued);
}

void Stager::stay_alive() noexcept {
    if (busy_) return;
    busy_ = Ref(&context_);
    context_.host().add(*this);
}

void Stager::on_batch_done() noexcept {
    ++finished_;
    context_.pump_soon();
    if (queue_.idle()) context_.host().schedule(rest_job_);
}

void Stager::rest() noexcept {
    if (!queue_.idle()) return;
    const Ref<Context> context = std::exchange(busy_, {});
    if (memory_ == nullptr) arena = {};
    context->pump();  // One that has stopped is waiting for this, and pump_soon() leaves it out.
    if (!busy_) context->host().remove(*this);
}

}  // namespace belay::detail
