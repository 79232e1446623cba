// What this machine can do, and why not the rest. `belay info` prints it.
#pragma once

#include <belay/cuda.hpp>
#include <belay/options.hpp>
#include <belay/verbs/devices.hpp>

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

namespace belay {

/// Something that is wrong, and what to do about it. Both are for people.
struct Problem {
    std::string cause, remedy;
};

/// Whether one transport works at this end.
struct TransportInfo {
    std::string name{};                ///< Its scheme, such as "verbs".
    std::string library{};             ///< "libibverbs", "UCX" or "libfabric"; empty if it needs none.
    std::string library_version{};     ///< The loaded copy's version, if that is known.
    std::optional<Problem> problem{};  ///< Set if it cannot be used at all.
};

/// What the machine offers to Options::huge_pages.
struct HugePageInfo {
    /// The kernel's policy for shared memory, such as "advise" or "never". Empty if it has none.
    std::string transparent{};
    std::size_t reserved = 0, free = 0;  ///< The bytes in reserved pages of 2 MiB, and those not yet taken.
};

/// How one transport would reach a GPU's memory with one-sided operations.
struct GpuPath {
    std::string transport;
    /// "IPC", "dma-buf", "peer memory", "FI_HMEM" or "staged". Where one of the others fails, the memory is
    /// staged.
    std::string path;
};

/// A GPU, and its path on each transport that is usable.
struct GpuInfo {
    cuda::Device device;
    std::vector<GpuPath> paths{};
};

/// What diagnose() found.
struct Diagnosis {
    std::vector<TransportInfo> transports{};           ///< All of them, usable or not.
    std::vector<verbs::DeviceInfo> devices{};          ///< Those that libibverbs lists.
    std::optional<std::size_t> locked_memory_limit{};  ///< The limit in bytes, if there is one.
    std::vector<Problem> warnings{};                   ///< What hampers a transport that is usable.
    std::optional<std::size_t> memory_limit{};         ///< That of the process's cgroups, in bytes.
    HugePageInfo huge_pages{};                         ///< As they are now.
    std::vector<GpuInfo> gpus{};                       ///< Those that CUDA sees.
    std::optional<Problem> gpu_problem{};              ///< Set if the driver cannot list them.
};

/// Loads every module, and tries each transport as a worker with `options` would start it. It makes no
/// connection, and gives UCX and libfabric the loopback address. It may take a second, on any thread.
/// It starts CUDA's driver if there is one, so a child that is forked afterwards cannot use a GPU.
/// Errors: those of Worker's constructor. What is wrong with a transport is part of the result.
BELAY_API Diagnosis diagnose(Options options = {});

}  // namespace belay
