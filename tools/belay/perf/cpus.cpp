#include "perf/cpus.hpp"

#include "support/failure.hpp"

#include <fmt/core.h>
#include <sched.h>

#include <fstream>
#include <string>
#include <vector>

namespace belay::cli {
namespace {

std::vector<int> allowed_cpus() {
    cpu_set_t set;
    if (::sched_getaffinity(0, sizeof set, &set) != 0) throw_errno(ExitCode::other, "list", "the CPUs");
    std::vector<int> cpus;
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
        if (CPU_ISSET(cpu, &set)) cpus.push_back(cpu);
    }
    return cpus;
}

/// The same text for the hardware threads of one core, whose shared caches would flatter the results.
std::string core_of(int cpu) {
    std::string siblings;
    std::ifstream(fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu)) >>
        siblings;
    return siblings;
}

}  // namespace

CpuPair choose_cpus() {
    const std::vector<int> cpus = allowed_cpus();
    const std::string own_core = core_of(cpus.front());
    for (const int cpu : cpus) {
        if (core_of(cpu) != own_core) return {cpus.front(), cpu};
    }
    return {cpus.front(), cpus.back()};
}

void pin_to(int cpu) {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    if (::sched_setaffinity(0, sizeof set, &set) != 0) throw_errno(ExitCode::other, "pin to", "a CPU");
}

}  // namespace belay::cli
