#include <belay/diagnostics.hpp>
#include <belay/worker.hpp>

#include "base/cgroup.hpp"
#include "base/failure.hpp"
#include "base/interfaces.hpp"
#include "base/mapping.hpp"
#include "base/socket.hpp"
#include "handshake/engine.hpp"
#include "transport/verbs_fence.hpp"

#include <dlfcn.h>
#include <link.h>
#include <sys/resource.h>

#include <algorithm>
#include <filesystem>
#include <fstream>

namespace belay {

using namespace detail;

namespace {

template <class Step>
std::optional<Problem> problem_with(Step step, std::string remedy) {
    try {
        step();
        return std::nullopt;
    } catch (const Exception& exception) {
        return Problem{cause_of(exception.error()), std::move(remedy)};
    }
}

SocketAddress loopback_address() { return resolve_numeric("127.0.0.1", 0).at(0); }

std::string how_to_install(std::string_view library, std::string_view debian_package) {
    return fmt::format("install {} (on Debian, {}); if the module is missing, then build Belay again",
                       library, debian_package);
}

TransportInfo check_shm(TransportRegistry& transports) {
    const auto start = [&] {
        if (!make_memory_file("belay-probe", 1))
            system_failure(Errc::unsupported, "cannot make a memory file").raise();
        transports.get("shm").begin(loopback_address())->propose();
    };
    return {.name = "shm",
            .problem = problem_with(start, "let the process use memfd_create and Unix sockets, or use tcp")};
}

TransportInfo check_tcp() {
    const auto start = [] {
        if (!Descriptor(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)))
            system_failure(Errc::unsupported, "cannot make a TCP socket").raise();
    };
    return {.name = "tcp",
            .problem = problem_with(start, "let the process use TCP, which every handshake needs")};
}

// libibverbs has no call for its version, but its file name has it: libibverbs.so.1.14.44.0.
std::string libibverbs_version() {
    const std::unique_ptr<void, int (*)(void*)> library(dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD),
                                                        dlclose);
    const link_map* map = nullptr;
    if (!library || dlinfo(library.get(), RTLD_DI_LINKMAP, &map) != 0) return {};
    std::error_code ignored;
    const std::string file = std::filesystem::canonical(map->l_name, ignored).filename();
    constexpr std::string_view stem = "libibverbs.so.";
    return file.starts_with(stem) ? file.substr(stem.size()) : "";
}

std::optional<Problem> problem_with(const std::vector<belay::verbs::DeviceInfo>& devices) {
    if (devices.empty()) {
        return Problem{
            "libibverbs finds no RDMA device",
            "load the adapter's driver, install its provider (on Debian, ibverbs-providers), and give "
            "a container /dev/infiniband; without an adapter, `rdma link add rxe0 type rxe netdev "
            "INTERFACE` makes a device in software"};
    }
    if (std::ranges::any_of(devices, [](const auto& device) { return device.problem.empty(); })) return {};
    return Problem{"none of the RDMA devices can be used", "see the problem of each device"};
}

TransportInfo check_verbs(TransportRegistry& transports, std::vector<belay::verbs::DeviceInfo>& devices) {
    TransportInfo info{.name = "verbs", .library = "libibverbs"};
    const auto list_devices = [&] {
        transports.get(info.name);
        devices = belay::verbs::devices();
    };
    info.problem = problem_with(list_devices, how_to_install(info.library, "libibverbs-dev"));
    if (info.problem) return info;
    info.library_version = libibverbs_version();
    info.problem = problem_with(devices);
    return info;
}

TransportInfo check_library(TransportRegistry& transports, TransportInfo info,
                            std::string_view debian_package, std::string_view own_tool) {
    info.problem = problem_with([&] { info.library_version = transports.get(info.name).library_version(); },
                                how_to_install(info.library, debian_package));
    if (info.problem) return info;
    info.problem = problem_with(
        [&] { transports.get(info.name).check_listening(loopback_address()); },
        fmt::format("check {}'s settings in the environment and in Options::{}; `{}` shows what it finds",
                    info.library, info.name, own_tool));
    return info;
}

std::optional<std::size_t> locked_memory_limit() {
    rlimit limit{};
    if (getrlimit(RLIMIT_MEMLOCK, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return std::nullopt;
    return limit.rlim_cur;
}

HugePageInfo huge_pages_on_offer() {
    HugePageInfo info;
    info.transparent = huge_page_policy("shmem_enabled");  // The pool is shared memory.
    const auto bytes_in = [](const std::string& counter) {
        std::size_t pages = 0;
        std::ifstream("/sys/kernel/mm/hugepages/hugepages-2048kB/" + counter) >> pages;
        return pages * huge_page_size;
    };
    info.reserved = bytes_in("nr_hugepages");
    // The kernel counts pages as free although it has promised them to a mapping.
    const std::size_t untouched = bytes_in("free_hugepages");
    info.free = untouched - std::min(untouched, bytes_in("resv_hugepages"));
    return info;
}

std::string path_to(const belay::cuda::Device& gpu, std::string_view transport, const Options& options) {
    if (options.path == Path::checked) return "staged";
    if (transport == "shm") return "IPC";
    if (transport == "verbs" && gpu.gpudirect) {
        if (gpu.dma_buf) return "dma-buf";
        if (std::error_code ignored; std::filesystem::exists("/sys/module/nvidia_peermem", ignored))
            return "peer memory";
    }
    return transport == "ofi" && gpu.gpudirect && !fabric_only_provider().empty() ? "FI_HMEM" : "staged";
}

void list_gpus(Diagnosis& diagnosis, const Options& options) {
    for (const belay::cuda::Device& device : belay::cuda::devices()) {
        GpuInfo& gpu = diagnosis.gpus.emplace_back(GpuInfo{device});
        for (const TransportInfo& transport : diagnosis.transports) {
            if (!transport.problem)
                gpu.paths.push_back({transport.name, path_to(device, transport.name, options)});
        }
    }
}

std::vector<Problem> warnings_for(const Diagnosis& diagnosis, const Options& options) {
    std::vector<Problem> warnings;
    if (diagnosis.memory_limit && *diagnosis.memory_limit <= options.total_peer_memory_limit) {
        warnings.push_back({"peers may make a worker hold more memory than its cgroup allows",
                            "in a server, set Options::total_peer_memory_limit well below the memory limit"});
    }
    if (diagnosis.locked_memory_limit && !diagnosis.devices.empty()) {
        warnings.push_back(
            {"RDMA devices pin the memory that they use, and only a process with CAP_IPC_LOCK may pin more "
             "than the locked-memory limit",
             "lift it with `ulimit -l unlimited`, with memlock in /etc/security/limits.conf, or with "
             "systemd's LimitMEMLOCK=infinity"});
    }
    if (int scope = 0; std::ifstream("/proc/sys/kernel/yama/ptrace_scope") >> scope && scope > 0) {
        warnings.push_back(
            {"Yama restricts process_vm_writev, so on shm adopted memory takes the checked path",
             "lend memory from the pool, or set kernel.yama.ptrace_scope to 0"});
    }
    return warnings;
}

}  // namespace

Diagnosis diagnose(Options options) {
    options.simulation = nullptr;
    Worker worker(std::move(options));
    TransportRegistry& transports = Internals::state(worker)->transports;

    Diagnosis diagnosis{.locked_memory_limit = locked_memory_limit()};
    diagnosis.transports = {
        check_shm(transports),
        check_tcp(),
        check_verbs(transports, diagnosis.devices),
        check_library(transports, {.name = "ucx", .library = "UCX"}, "libucx-dev", "ucx_info -d"),
        check_library(transports, {.name = "ofi", .library = "libfabric"}, "libfabric-dev", "fi_info"),
    };
    for (belay::verbs::DeviceInfo& device : diagnosis.devices)
        device.fence = verbs_fence(Internals::state(worker)->options().verbs, device.memory_windows);
    diagnosis.memory_limit = cgroup_memory_limit(0);
    diagnosis.huge_pages = huge_pages_on_offer();
    diagnosis.gpu_problem =
        problem_with([&] { list_gpus(diagnosis, Internals::state(worker)->options()); },
                     "for GPU memory, install NVIDIA's driver, and give a container the GPU");
    diagnosis.warnings = warnings_for(diagnosis, Internals::state(worker)->options());
    return diagnosis;
}

}  // namespace belay
