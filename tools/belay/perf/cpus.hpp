#pragma once

namespace belay::cli {

struct CpuPair {
    int own, peer;
};

/// Two of the CPUs that this process may use: on different cores if it can, and the same one if it must.
CpuPair choose_cpus();

/// Confines this thread, and the threads and processes that it starts from now on.
void pin_to(int cpu);

}  // namespace belay::cli
