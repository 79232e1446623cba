#include "drivers/cuda/driver.hpp"

#include "base/failure.hpp"
#include "base/fork.hpp"

#include <dlfcn.h>

#include <mutex>

namespace belay::detail::cuda {

namespace {

const char* text_of(const Api& functions, Status status) noexcept {
    const char* text = nullptr;
    functions.cuGetErrorString(status, &text);
    return text != nullptr ? text : "an unknown error";
}

void* find_function(void* library, const char* name) {
    void* const function = dlsym(library, name);
    if (function == nullptr)
        raise(Errc::unsupported, "the CUDA driver lacks {}; GPU memory needs version 515 or later", name);
    return function;
}

Api load() {
    void* const library = dlopen("libcuda.so.1", RTLD_NOW);
    if (library == nullptr) raise(Errc::unsupported, "GPU memory needs the CUDA driver: {}", dlerror());
    Api functions{};
#define BELAY_CUDA_FIND(name, ...) \
    functions.name = reinterpret_cast<decltype(functions.name)>(find_function(library, #name));
    BELAY_CUDA_FUNCTIONS(BELAY_CUDA_FIND)
#undef BELAY_CUDA_FIND

    const Status status = functions.cuInit(0);
    if (status == Status::success) return functions;
    raise(Errc::unsupported, "the CUDA driver cannot start: {}{}", text_of(functions, status),
          status == Status::not_initialized
              ? "; it cannot in a child that was forked after its parent used it"
              : "");
}

}  // namespace

const Api& api() {
    struct Loaded {
        std::atomic<bool> done{false};
        std::mutex mutex;
        Api functions{};
    };
    auto& loaded = process_wide<Loaded>();
    if (loaded.done.load(std::memory_order_acquire)) return loaded.functions;
    const std::lock_guard lock(loaded.mutex);
    if (!loaded.done) loaded.functions = load();
    loaded.done = true;
    return loaded.functions;
}

Error cuda_failure(std::string_view action, Status status) {
    return failure(status == Status::out_of_memory ? Errc::out_of_memory : Errc::device_error,
                   "CUDA cannot {}: {} (error {})", action, text_of(api(), status), static_cast<int>(status));
}

}  // namespace belay::detail::cuda
