// Starting, devices and contexts, and the controls that tests have.
#include "gpu/stand_in/stand_in.hpp"

#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <map>
#include <mutex>
#include <string>
#include <vector>

namespace belay::stand_in {

namespace {

struct Calls {
    std::size_t count = 0;
    std::size_t failing = 0;  ///< The call with this number fails.
    Status failure = Status::success;
};

// These are never destroyed, as other threads may call while the process exits.
auto& calls_mutex = *new std::mutex;
auto& calls = *new std::map<std::string, Calls, std::less<>>;

std::atomic<pid_t> started_by{0};
std::atomic<Status> sticky_error{Status::success};
std::array<int, gpu_count> contexts{0, 1};

constexpr std::size_t most_contexts_pushed = 16;
thread_local std::array<int, most_contexts_pushed> context_stack;
thread_local std::size_t context_depth = 0;

bool exists(int device) { return device >= 0 && device < gpu_count; }

}  // namespace

Status enter(std::string_view function) {
    if (started_by != getpid()) return Status::not_initialized;
    const std::lock_guard lock(calls_mutex);
    Calls& of_function = calls[std::string(function)];
    return ++of_function.count == of_function.failing ? of_function.failure : sticky_error.load();
}

int current_gpu() { return context_depth > 0 ? context_stack[context_depth - 1] : -1; }

void break_context(Status status) { sticky_error = status; }

Status context_status() { return sticky_error; }

void objection(const char* what) {
    std::fprintf(stderr, "the CUDA stand-in objects: %s\n", what);
    std::abort();
}

// NOLINTBEGIN(readability-identifier-naming): CUDA's names.
extern "C" {

std::size_t stand_in_calls(const char* function) {
    const std::lock_guard lock(calls_mutex);
    return calls[function].count;
}

/// Lets `skipped` calls of `function` through, and has the next one fail.
void stand_in_fail(const char* function, std::size_t skipped, Status status) {
    const std::lock_guard lock(calls_mutex);
    Calls& of_function = calls[function];
    of_function.failing = of_function.count + skipped + 1;
    of_function.failure = status;
}

void stand_in_break_context() { break_context(Status::illegal_address); }

Status cuInit(unsigned /*flags*/) {
    pid_t starter = 0;
    if (started_by.compare_exchange_strong(starter, getpid())) start_memory();
    return started_by == getpid() ? Status::success : Status::not_initialized;
}

Status cuGetErrorString(Status status, const char** text) {
    *text = status == Status::out_of_memory ? "out of memory" : "an error of the stand-in";
    return Status::success;
}

Status cuDeviceGetCount(int* count) {
    BELAY_ENTER();
    *count = gpu_count;
    return Status::success;
}

Status cuDeviceGet(int* device, int ordinal) {
    BELAY_ENTER();
    *device = ordinal;
    return exists(ordinal) ? Status::success : Status::invalid_device;
}

Status cuDeviceGetName(char* name, int size, int /*device*/) {
    BELAY_ENTER();
    std::snprintf(name, static_cast<std::size_t>(size), "A stand-in, and no GPU");
    return Status::success;
}

Status cuDeviceGetPCIBusId(char* address, int size, int device) {
    BELAY_ENTER();
    std::snprintf(address, static_cast<std::size_t>(size), "0000:%02X:00.0", device);
    return Status::success;
}

Status cuDeviceTotalMem_v2(std::size_t* size, int /*device*/) {
    BELAY_ENTER();
    *size = std::size_t{16} << 30;
    return Status::success;
}

Status cuDeviceGetAttribute(int* value, DeviceAttribute attribute, int device) {
    BELAY_ENTER();
    *value = attribute != DeviceAttribute::writes_ordering ? 1 : (device == 0 ? writes_visible_to_owner : 0);
    return Status::success;
}

Status cuDevicePrimaryCtxRetain(Context* context, int device) {
    BELAY_ENTER();
    if (!exists(device)) return Status::invalid_device;
    *context = &contexts[static_cast<std::size_t>(device)];
    return Status::success;
}

Status cuCtxPushCurrent_v2(Context context) {
    if (context_depth == most_contexts_pushed) objection("contexts are pushed and not popped");
    context_stack[context_depth++] = *static_cast<int*>(context);
    return Status::success;
}

Status cuCtxPopCurrent_v2(Context* context) {
    if (context_depth == 0) return Status::invalid_context;
    *context = &contexts[static_cast<std::size_t>(context_stack[--context_depth])];
    return Status::success;
}

Status cuThreadExchangeStreamCaptureMode(int* mode) {
    thread_local int own = 0;
    std::swap(own, *mode);
    return Status::success;
}

Status cuFlushGPUDirectRDMAWrites(int target, int scope) {
    BELAY_ENTER_CONTEXT();
    return target == flush_target_current_context && scope >= writes_visible_to_owner ? Status::success
                                                                                      : Status::invalid_value;
}
}
// NOLINTEND(readability-identifier-naming)

}  // namespace belay::stand_in
