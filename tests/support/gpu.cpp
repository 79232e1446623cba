#include "support/gpu.hpp"

#include <dlfcn.h>

#include <array>

namespace belay::test {

namespace {

void* driver() {
    static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
    if (library == nullptr) give_up("there is no CUDA driver; run this by tests/gpu/with-driver");
    return library;
}

}  // namespace

void* driver_function(const char* name) {
    void* const function = dlsym(driver(), name);
    if (function == nullptr) give_up(std::string("the driver has no ") + name);
    return function;
}

bool is_stand_in() { return dlsym(driver(), "stand_in_hold") != nullptr; }

void use_gpu(int index) {
    void* context = nullptr;
    cu("cuInit", 0U);
    call_driver<int>("cuCtxPopCurrent_v2", &context);
    cu("cuDevicePrimaryCtxRetain", &context, index);
    cu("cuCtxPushCurrent_v2", context);
}

void copy_on_gpu(void* to, const void* from, std::size_t size) {
    if (size == 0) return;
    use_gpu(0);
    cu("cuMemcpy", to, from, size);
    cu("cuStreamSynchronize", nullptr);  // A copy from pageable memory returns before it has landed.
}

std::shared_ptr<void> expandable_segment(std::size_t size, Sharing sharing) {
    constexpr std::size_t piece = 2 * mib, zero = 0;
    const std::size_t reserved = ((size / piece) + 1) * piece;
    use_gpu(0);
    char* start = nullptr;
    cu("cuMemAddressReserve", &start, reserved, zero, zero, zero);
    // Pinned, on GPU 0, and fit for GPUDirect. tests/gpu/stand_in/api_check.cpp vouches for the layout.
    alignas(8) const std::array<int, 8> properties{1, sharing == Sharing::by_descriptor ? 1 : 0,     1, 0, 0,
                                                   0, cuda::devices().front().gpudirect ? 0x100 : 0, 0};
    for (std::size_t offset = 0; offset < reserved; offset += piece) {
        std::uint64_t handle = 0;
        cu("cuMemCreate", &handle, piece, properties.data(), zero);
        cu("cuMemMap", start + offset, piece, zero, handle, zero);
        cu("cuMemRelease", handle);
    }
    const std::array<int, 3> read_write_on_gpu_0{1, 0, 3};
    cu("cuMemSetAccess", start, reserved, read_write_on_gpu_0.data(), std::size_t{1});
    cu("cuMemsetD8Async", start, std::uint8_t{0}, std::max<std::size_t>(size, 1), nullptr);
    cu("cuStreamSynchronize", nullptr);
    // In a forked child, these fail and do nothing.
    return {start, [=](char* /*start*/) {
                for (std::size_t offset = 0; offset < reserved; offset += piece)
                    call_driver<int>("cuMemUnmap", start + offset, piece);
                call_driver<int>("cuMemAddressFree", start, reserved);
            }};
}

}  // namespace belay::test
