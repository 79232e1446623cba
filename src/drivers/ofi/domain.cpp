#include "drivers/ofi/domain.hpp"

#include "base/random.hpp"
#include "base/signals.hpp"
#include "gpu/gpu.hpp"

#include <optional>

namespace belay::detail::ofi {

namespace {

struct LocalRegistration final : Registration {
    LocalRegistration(std::shared_ptr<Domain> domain, Handle<fid_mr> handle) noexcept
        : Registration(domain.get()), domain(std::move(domain)), handle(std::move(handle)) {}

    std::shared_ptr<Domain> domain;
    Handle<fid_mr> handle;
};

// By default, one of Slingshot's keys opens every registered page of the process, for as long as any such key
// lives. Without that cache, an "optimized" key still matches whichever registration next takes its place.
void confine_slingshot_keys(fid_domain& domain) {
    // These are from fi_cxi_ext.h, which only a libfabric that was built for Slingshot installs.
    constexpr int first_command = -(0xccc << 16);
    constexpr int set_optimized_mrs = first_command + 5, set_prov_key_cache = first_command + 7;
    for (const int command : {set_prov_key_cache, set_optimized_mrs}) {
        bool enabled = false;
        if (const int status = fi_control(&domain.fid, command, &enabled); status != 0) {
            fabric_failure("confine Slingshot's keys to the memory that is lent", status)
                .with(Errc::unsupported)
                .raise();
        }
    }
}

int register_on_gpu(fid_domain* domain, const Gpu& gpu, MemoryRange memory, std::uint64_t access,
                    std::uint64_t key, fid_mr** made) {
    const iovec whole{opaque_pointer(memory.start), memory.size};
    fi_mr_attr attributes{};
    attributes.mr_iov = &whole;
    attributes.iov_count = 1;
    attributes.access = access;
    attributes.requested_key = key;
    switch (gpu.vendor()) {
        case Gpu::Vendor::nvidia:
            attributes.iface = FI_HMEM_CUDA;
            attributes.device.cuda = gpu.index();
            break;
    }
    return fi_mr_regattr(domain, &attributes, 0, made);
}

}  // namespace

Domain::Domain(Provider provider) : provider_(std::move(provider)) {
    std::optional<KeepSignalHandlers> handlers;
    if (provider_.in_hardware()) {
        // A device stays open for good, and the kernel lets only the process that opened it use it.
        static const ForkGuard first_use;
        if (first_use.inherited())
            raise(Errc::unsupported,
                  "libfabric cannot use a device in a child that was forked after its parent had");
        handlers.emplace();
    }
    fabric_ = open<fid_fabric>("open a fabric", [&](fid_fabric** made) {
        return fi_fabric(provider_.info()->fabric_attr, made, nullptr);
    });
    domain_ = open<fid_domain>("open a domain", [&](fid_domain** made) {
        return fi_domain(fabric(), provider_.info(), made, nullptr);
    });
    if (provider_.is_slingshot()) confine_slingshot_keys(*domain_);
    if (core_of(provider_.name()) != "verbs") return;
    // The registration cache of verbs opens all that it registers to remote reads and writes, even after the
    // registration is closed. Only the environment turns it off. It gives two registrations one key.
    std::vector<std::byte> probe(1);
    const Handle<fid_mr> local = register_memory(std::span(probe), FI_WRITE, nullptr),
                         remote = register_memory(std::span(probe), FI_REMOTE_READ, nullptr);
    if (fi_mr_key(local.get()) == fi_mr_key(remote.get())) {
        raise(Errc::unsupported,
              "libfabric's registration cache for verbs widens keys and keeps them alive; start the program "
              "with FI_MR_CACHE_MAX_COUNT=0 in its environment");
    }
}

Handle<fid_mr> Domain::register_memory(MemoryRange memory, std::uint64_t access, fid_ep* endpoint,
                                       const Gpu* gpu) const {
    const std::size_t key_size = provider_.info()->domain_attr->mr_key_size;
    const std::size_t key_bits = key_size > 0 && key_size < 8 ? 8 * key_size : 64;
    constexpr int most_tries = 16;
    fid_mr* made = nullptr;
    int status = -FI_ENOKEY;
    for (int tries = 0; tries < most_tries && status == -FI_ENOKEY; ++tries) {
        // A random key cannot be guessed. With its top bit clear, it is never FI_KEY_NOTAVAIL.
        const std::uint64_t key =
            provider_.needs(FI_MR_PROV_KEY) ? 0 : random_value<std::uint64_t>() >> (65 - key_bits);
        status = gpu != nullptr ? register_on_gpu(get(), *gpu, memory, access, key, &made)
                                : fi_mr_reg(get(), opaque_pointer(memory.start), memory.size, access, 0, key,
                                            0, &made, nullptr);
    }
    if (status != 0 && gpu != nullptr)
        fabric_failure("register GPU memory", status).with(Errc::unsupported).raise();
    if (-status >= FI_ERRNO_OFFSET) check(status, "register memory");
    if (status != 0)
        pinning_failure(fmt::format("libfabric cannot register {} bytes", memory.size), -status).raise();
    Handle<fid_mr> handle(made);
    if (endpoint != nullptr && provider_.needs(FI_MR_ENDPOINT)) {
        check(fi_mr_bind(made, &endpoint->fid, 0), "bind memory to an endpoint");
        check(fi_mr_enable(made), "enable memory");
    }
    return handle;
}

RemoteKey Domain::remote_key(fid_mr& registration, MemoryRange memory) const {
    const std::uint64_t key = fi_mr_key(&registration);
    if (key == FI_KEY_NOTAVAIL) raise(Errc::unsupported, "the provider's keys are longer than 64 bits");
    return {key, provider_.needs(FI_MR_VIRT_ADDR) ? number_of(memory.start) : 0};
}

void* Domain::descriptor_of(Region& region) {
    if (!needs_registration(region) || provider_.needs(FI_MR_ENDPOINT)) return nullptr;
    Registration* known = region.find(this);
    if (known == nullptr) {
        known = &region.attach(std::make_unique<LocalRegistration>(
            shared_from_this(), register_memory(region.range(), FI_WRITE | (region.writable() ? FI_READ : 0),
                                                nullptr, region.gpu())));
    }
    return fi_mr_desc(static_cast<LocalRegistration*>(known)->handle.get());
}

}  // namespace belay::detail::ofi
