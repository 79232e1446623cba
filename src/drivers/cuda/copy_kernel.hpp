// The kernel that performs many small copies in one launch. scripts/compile-kernel turns it into
// copy_kernel.ptx, which the driver compiles for the GPU at hand. The tests also run it on the processor, and
// so it includes nothing.
#pragma once

#ifdef __CUDA__
#define BELAY_ON_GPU __attribute__((device))
#else
#define BELAY_ON_GPU
#endif

namespace belay::detail::cuda {

using Size = unsigned long;

/// One block of threads performs each.
struct KernelCopy {
    char* to;
    const char* from;
    Size size;
};

constexpr unsigned threads_per_block = 256;

BELAY_ON_GPU inline void copy_share(const KernelCopy copy, unsigned thread) {
    using Word [[gnu::vector_size(16), gnu::may_alias]] = unsigned;
    const auto target = reinterpret_cast<Size>(copy.to);
    const bool aligned_alike = (target - reinterpret_cast<Size>(copy.from)) % sizeof(Word) == 0;
    const Size to_boundary = (sizeof(Word) - (target % sizeof(Word))) % sizeof(Word);
    const Size head = aligned_alike && to_boundary < copy.size ? to_boundary : copy.size;
    const Size words = (copy.size - head) / sizeof(Word);

    for (Size index = thread; index < head; index += threads_per_block) copy.to[index] = copy.from[index];
    auto* const to = reinterpret_cast<Word*>(copy.to + head);
    const auto* const from = reinterpret_cast<const Word*>(copy.from + head);
    Size index = thread;
    // Several loads must be in flight to fill the memory's bandwidth.
    for (constexpr Size step = threads_per_block; index + (3 * step) < words; index += 4 * step) {
        const Word first = from[index], second = from[index + step];
        const Word third = from[index + (2 * step)], fourth = from[index + (3 * step)];
        to[index] = first;
        to[index + step] = second;
        to[index + (2 * step)] = third;
        to[index + (3 * step)] = fourth;
    }
    for (; index < words; index += threads_per_block) to[index] = from[index];
    if (const Size last = head + (words * sizeof(Word)) + thread; last < copy.size)
        copy.to[last] = copy.from[last];
}

#ifdef __CUDA__
// The list is in host memory, so only one thread of a block fetches from it.
extern "C" __attribute__((global)) void belay_copy(const KernelCopy* list) {
    static __attribute__((shared)) KernelCopy copy;
    const auto thread = static_cast<unsigned>(__nvvm_read_ptx_sreg_tid_x());
    if (thread == 0) copy = list[__nvvm_read_ptx_sreg_ctaid_x()];
    __syncthreads();
    copy_share(copy, thread);
}
#endif

}  // namespace belay::detail::cuda
