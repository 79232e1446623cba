#include "gpu/copy_queue.hpp"

namespace belay::detail {

void CopyQueue::then(Done done) noexcept {
    batches_.push_back({std::move(done)});
    start_polling();
}

void CopyQueue::start(Gpu& gpu, std::span<const GpuCopy> copies, Gpu::Chunk staging, Done done) noexcept {
    then(std::move(done));
    Batch& batch = batches_.back();
    try {
        if (!streams_.contains(&gpu)) streams_.emplace(&gpu, gpu.take_stream());
    } catch (const Exception& exception) {
        batch.result = exception.error();
        return;
    }
    batch.stream = streams_[&gpu].get();
    batch.first_in_chunk = std::exchange(last_chunk_, staging.get()) != staging.get();
    chunks_ += batch.first_in_chunk ? 1 : 0;
    batch.staging = std::move(staging);
    batch.stream->start(copies);
}

bool CopyQueue::finish_next(bool wait) noexcept {
    Batch& batch = batches_[finished_];
    if (batch.stream != nullptr) {
        std::optional<Result<void>> result = batch.stream->take_finished(wait);
        if (!result) return false;
        batch.result = std::move(*result);
    }
    batch.staging.reset();
    chunks_ -= batch.first_in_chunk ? 1 : 0;
    ++finished_;
    return true;
}

void CopyQueue::wait_until_at_most(std::size_t batches, std::size_t chunks) noexcept {
    while (batches_.size() - finished_ > batches || chunks_ > chunks) finish_next(true);
}

std::size_t CopyQueue::poll() {
    std::size_t count = 0;
    for (; !idle() && (finished_ > 0 || finish_next(false)); ++count) {
        const Batch batch = std::move(batches_.front());
        batches_.pop_front();
        --finished_;
        batch.done(batch.result);
    }
    if (!idle()) return count;
    for (auto& [gpu, stream] : std::exchange(streams_, {})) gpu->keep_stream(std::move(stream));
    stop_polling();
    return count;
}

}  // namespace belay::detail
