#include "worker/prepare.hpp"

#include "base/interfaces.hpp"
#include "base/log.hpp"
#include "base/mapping.hpp"
#include "memory/claim.hpp"
#include "memory/huge_pages.hpp"
#include "runtime/background.hpp"

#include <sys/mman.h>

namespace belay::detail {

namespace {

enum class Devices {
    known,
    guessed,  ///< The worker may never use them, so a failure is only logged.
};

// Failure is ignored: kernels before 5.14 lack this advice, which changes no byte.
void fault_in(Bytes memory, bool writable) noexcept {
    const std::size_t slack = reinterpret_cast<std::uintptr_t>(memory.data()) % page_size();
    madvise(memory.data() - slack, memory.size() + slack,
            writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ);
}

Operation<void> register_with(std::vector<Registrar> registrars, Devices devices, Loop& loop, Buffer memory) {
    return offload<void>(loop, [memory = std::move(memory), registrars = std::move(registrars), devices] {
        Region& region = region_of(memory);
        if (region.gpu() == nullptr) {
            fault_in_huge_pages(region, host_bytes(memory));
            fault_in(host_bytes(memory), region.writable());
        }
        for (const Registrar& registrar : registrars) {
            try {
                registrar(region);
            } catch (const Exception& exception) {
                // Memory that cannot be pinned takes the checked path, and needs no more.
                if (exception.code() == Errc::unsupported) continue;
                if (devices == Devices::known) throw;
                log(LogLevel::warning, "could not prepare memory for a device: {}", exception.what());
            }
        }
    });
}

// Returns the transport whose device the options name, if there is one.
std::string transport_named_by(const Options& options) {
    if (!options.ucx.devices.empty()) return "ucx";
    if (!options.ofi.provider.empty() || !options.ofi.domain.empty()) return "ofi";
    if (!options.verbs.device.empty() || !options.verbs.devices.empty()) return "verbs";
    return {};
}

Task<> prepare_for_likely_devices(Engine& engine, Buffer memory) {
    std::vector<Registrar> registrars;
    Devices devices = Devices::guessed;
    try {
        std::string name = Address::transport_from_environment();
        if (name.empty()) name = transport_named_by(engine.options());
        if (!name.empty()) devices = Devices::known;
        if (name.empty()) name = fabric_only_provider().empty() ? "verbs" : "ofi";
        Transport* const transport = co_await engine.load_transport(name);
        transport->collect_likely_registrars(registrars);
    } catch (const Exception&) {  // A connection would fall back, or else report it.
    }
    Operation<void> work = register_with(std::move(registrars), devices, engine, std::move(memory));
    co_await work;
}

}  // namespace

Operation<void> prepare(Engine& engine, Buffer memory) {
    std::vector<Registrar> registrars = engine.transports.registrars();
    if (registrars.empty() && engine.environment() == nullptr && engine.options().path != Path::checked &&
        has_rdma_device())
        return engine.spawn(prepare_for_likely_devices(engine, std::move(memory)));
    return register_with(std::move(registrars), Devices::known, engine, std::move(memory));
}

}  // namespace belay::detail
