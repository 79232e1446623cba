// Streams, events, and the work that is queued on them.
#include "gpu/stand_in/stand_in.hpp"

#include "drivers/cuda/copy_kernel.hpp"

#include <bit>
#include <condition_variable>
#include <csignal>
#include <cstring>
#include <deque>
#include <memory>
#include <mutex>
#include <random>
#include <thread>

namespace belay::stand_in {

namespace {

auto& streams_mutex = *new std::mutex;
auto& progress = *new std::condition_variable;
bool held = false;

struct Line {
    struct Work {
        std::function<void()> run;
        bool copies;
    };

    explicit Line(int gpu) : gpu(gpu) {}

    const int gpu;
    std::deque<Work> work;
    std::size_t queued = 0, done = 0;
    bool running = false;
};

/// A point in a stream.
struct Mark {
    bool passed() const { return !line || line->done >= position; }

    std::shared_ptr<Line> line;
    std::size_t position = 0;
};

void run_line(const std::shared_ptr<Line>& line) {
    sigset_t all;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV);
    pthread_sigmask(SIG_BLOCK, &all, nullptr);
    std::minstd_rand random(std::random_device{}());
    std::unique_lock lock(streams_mutex);
    while (progress.wait_for(lock, std::chrono::milliseconds(20), [&] { return !line->work.empty(); })) {
        const Line::Work work = std::move(line->work.front());
        line->work.pop_front();
        if (work.copies) {
            lock.unlock();
            if (random() % 4 == 0) std::this_thread::sleep_for(std::chrono::microseconds(random() % 300));
            lock.lock();
            progress.wait(lock, [] { return !held; });
        }
        lock.unlock();
        if (context_status() == Status::success) work.run();
        lock.lock();
        ++line->done;
        progress.notify_all();
    }
    line->running = false;
}

const std::shared_ptr<Line>& line_of(Stream stream) {
    static const auto& defaults = *new std::array{std::make_shared<Line>(0), std::make_shared<Line>(1)};
    return stream != nullptr ? *std::bit_cast<std::shared_ptr<Line>*>(stream)
                             : defaults[static_cast<std::size_t>(current_gpu())];
}

Status queue(Stream stream, std::function<void()> run, bool copies) {
    const std::shared_ptr<Line>& line = line_of(stream);
    const std::lock_guard lock(streams_mutex);
    line->work.push_back({std::move(run), copies});
    ++line->queued;
    if (!std::exchange(line->running, true)) std::thread(run_line, line).detach();
    progress.notify_all();
    return Status::success;
}

Mark end_of(Stream stream) {
    const std::lock_guard lock(streams_mutex);
    return {line_of(stream), line_of(stream)->queued};
}

Status wait_for(const Mark& mark) {
    std::unique_lock lock(streams_mutex);
    progress.wait(lock, [&mark] { return mark.passed(); });
    return context_status();
}

struct EventState {
    int gpu;
    Mark mark{};
};

EventState& state_of(Event event) { return *std::bit_cast<EventState*>(event); }

// The blocks run backwards, as nothing may rely on their order.
void run_copy_kernel(Address list, unsigned blocks) {
    for (unsigned block = blocks; block-- > 0;) {
        KernelCopy copy{};
        const Address entry = list + (block * sizeof copy);
        with_backing(entry, entry, sizeof copy,
                     [&copy](char* /*to*/, const char* from) { std::memcpy(&copy, from, sizeof copy); });
        with_backing(std::bit_cast<Address>(copy.to), std::bit_cast<Address>(copy.from), copy.size,
                     [&copy](char* to, const char* from) {
                         for (unsigned thread = 0; thread < threads_per_block; ++thread)
                             copy_share({to, from, copy.size}, thread);
                     });
    }
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): CUDA's names.
extern "C" {

/// While this is set, no copy starts.
void stand_in_hold(bool hold) {
    const std::lock_guard lock(streams_mutex);
    held = hold;
    progress.notify_all();
}

Status cuCtxGetStreamPriorityRange(int* least, int* greatest) {
    BELAY_ENTER_CONTEXT();
    *least = 0;
    *greatest = -5;
    return Status::success;
}

Status cuStreamCreateWithPriority(Stream* stream, unsigned flags, int /*priority*/) {
    BELAY_ENTER_CONTEXT();
    if (flags != stream_non_blocking) objection("that stream would wait for the default stream");
    *stream = std::bit_cast<Stream>(new std::shared_ptr(std::make_shared<Line>(current_gpu())));
    return Status::success;
}

Status cuStreamDestroy_v2(Stream stream) {
    delete std::bit_cast<std::shared_ptr<Line>*>(stream);
    return Status::success;
}

Status cuStreamSynchronize(Stream stream) {
    if (current_gpu() < 0) return Status::invalid_context;
    const Status refused = enter(__func__), status = wait_for(end_of(stream));
    return refused != Status::success ? refused : status;
}

Status cuStreamWaitEvent(Stream stream, Event event, unsigned /*flags*/) {
    BELAY_ENTER_CONTEXT();
    return queue(stream, [mark = state_of(event).mark] { wait_for(mark); }, false);
}

Status cuLaunchHostFunc(Stream stream, void (*function)(void*), void* argument) {
    BELAY_ENTER_CONTEXT();
    return queue(stream, [=] { function(argument); }, false);
}

Status cuEventCreate(Event* event, unsigned /*flags*/) {
    BELAY_ENTER_CONTEXT();
    *event = std::bit_cast<Event>(new EventState{current_gpu()});
    return Status::success;
}

Status cuEventDestroy_v2(Event event) {
    delete &state_of(event);
    return Status::success;
}

Status cuEventRecord(Event event, Stream stream) {
    BELAY_ENTER_CONTEXT();
    if (line_of(stream)->gpu != state_of(event).gpu) return Status::invalid_handle;
    state_of(event).mark = end_of(stream);
    return Status::success;
}

Status cuEventQuery(Event event) {
    BELAY_ENTER();
    const std::lock_guard lock(streams_mutex);
    return state_of(event).mark.passed() ? context_status() : Status::not_ready;
}

Status cuEventSynchronize(Event event) {
    BELAY_ENTER();
    return wait_for(state_of(event).mark);
}

Status cuMemsetD8Async(Address start, unsigned char value, std::size_t size, Stream stream) {
    BELAY_ENTER_CONTEXT();
    if (!is_reachable(start, size)) return Status::invalid_value;
    const auto set = [=](char* to, const char* /*from*/) { std::memset(to, value, size); };
    return queue(stream, [=] { with_backing(start, start, size, set); }, false);
}

Status cuMemcpyAsync(Address to, Address from, std::size_t size, Stream stream) {
    BELAY_ENTER_CONTEXT();
    if (!is_reachable(to, size) || !is_reachable(from, size))
        objection("a copy crosses the end of an allocation, or would block on memory that is not pinned");
    const auto copy = [size](char* target, const char* source) { std::memmove(target, source, size); };
    return queue(stream, [=] { with_backing(to, from, size, copy); }, true);
}

Status cuModuleLoadData(Module* module, const void* image) {
    BELAY_ENTER_CONTEXT();
    *module = const_cast<void*>(image);
    return Status::success;
}

Status cuModuleGetFunction(Function* function, Module module, const char* name) {
    BELAY_ENTER_CONTEXT();
    *function = std::strstr(static_cast<char*>(module), (std::string(".entry ") + name + "(").c_str());
    return *function != nullptr ? Status::success : Status::not_found;
}

Status cuLaunchKernel(Function /*kernel*/, unsigned blocks, unsigned rows, unsigned layers, unsigned threads,
                      unsigned thread_rows, unsigned thread_layers, unsigned /*shared*/, Stream stream,
                      void** arguments, void** /*extra*/) {
    BELAY_ENTER_CONTEXT();
    if (blocks == 0 || rows * layers * thread_rows * thread_layers != 1 || threads != threads_per_block)
        return Status::invalid_value;
    const Address list = *static_cast<Address*>(*arguments);
    return queue(stream, [=] { run_copy_kernel(list, blocks); }, true);
}
}
// NOLINTEND(readability-identifier-naming)

}  // namespace belay::stand_in
