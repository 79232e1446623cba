#include "gpu/rig.hpp"

#include <thread>

namespace belay::test {

SlowProducer::SlowProducer(const Buffer& memory, std::uint8_t value) : memory_(memory) {
    constexpr unsigned non_blocking = 1;
    void (*const wait)(void*) = [](void* flag) {
        while (!*static_cast<std::atomic<bool>*>(flag)) std::this_thread::sleep_for(100us);
    };
    use_gpu(cuda::device_of(memory).value_or(0));
    cu("cuStreamCreateWithPriority", &stream_, non_blocking, 0);
    cu("cuLaunchHostFunc", stream_, wait, &may_run_);
    cu("cuMemsetD8Async", cuda::mutable_data(memory), value, memory.size(), stream_);
}

SlowProducer::~SlowProducer() {
    let_it_run();
    call_driver<int>("cuStreamSynchronize", stream_);
    call_driver<int>("cuStreamDestroy_v2", stream_);
}

void OnGpu::TearDown() {
    if (is_stand_in()) release_copies();
    Conformance::TearDown();
}

void OnGpu::warm_up(const Buffer& local, const RemoteRegion& region) {
    const Buffer first = local.slice(0, 1);
    const std::vector kept{Contents(first).bytes().front()};
    get(client.read(first, region));
    get(client.write(first, region));
    overwrite(first, kept);
}

}  // namespace belay::test
