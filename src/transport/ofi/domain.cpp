#include "transport/ofi/domain.hpp"

#include "base/random.hpp"

#include <algorithm>

namespace belay::detail::ofi {

namespace {

struct LocalRegistration final : Registration {
    LocalRegistration(std::shared_ptr<Domain> domain, Handle<fid_mr> handle) noexcept
        : Registration(domain.get()), domain(std::move(domain)), handle(std::move(handle)) {}

    std::shared_ptr<Domain> domain;
    Handle<fid_mr> handle;
};

// The libraries underneath keep a device open for good, and the kernel lets only the process that opened it
// use it.
Provider usable_here(Provider provider) {
    if (!provider.in_hardware()) return provider;
    static const ForkGuard first_use;
    if (first_use.inherited())
        raise(Errc::unsupported,
              "libfabric cannot use a device in a child that was forked after its parent had");
    return provider;
}

}  // namespace

Domain::Domain(Provider provider)
    : provider_(usable_here(std::move(provider))),
      fabric_(open<fid_fabric>(
          "open a fabric",
          [this](fid_fabric** fabric) { return fi_fabric(provider_.info()->fabric_attr, fabric, nullptr); })),
      domain_(open<fid_domain>("open a domain", [this](fid_domain** domain) {
          return fi_domain(fabric(), provider_.info(), domain, nullptr);
      })) {
    if (!provider_.name().starts_with("verbs")) return;
    // Its cache shows by giving two registrations one key.
    std::vector<std::byte> probe(1);
    const Handle<fid_mr> local = register_memory(probe, FI_WRITE, nullptr),
                         remote = register_memory(probe, FI_REMOTE_READ, nullptr);
    if (fi_mr_key(local.get()) == fi_mr_key(remote.get())) {
        raise(Errc::unsupported,
              "libfabric's registration cache for verbs widens keys and keeps them alive; start the program "
              "with FI_MR_CACHE_MAX_COUNT=0 in its environment");
    }
}

Handle<fid_mr> Domain::register_memory(Bytes memory, std::uint64_t access, fid_ep* endpoint) const {
    const std::size_t key_bits =
        8 * std::clamp<std::size_t>(provider_.info()->domain_attr->mr_key_size, 1, 8);
    constexpr int most_tries = 16;
    fid_mr* made = nullptr;
    int status = -FI_ENOKEY;
    for (int tries = 0; tries < most_tries && status == -FI_ENOKEY; ++tries) {
        // With the top bit clear, it is never FI_KEY_NOTAVAIL.
        const std::uint64_t key =
            provider_.needs(FI_MR_PROV_KEY) ? 0 : random_value<std::uint64_t>() >> (65 - key_bits);
        status = fi_mr_reg(get(), memory.data(), memory.size(), access, 0, key, 0, &made, nullptr);
    }
    if (status != 0) pinning_failure("libfabric cannot register memory", -status).raise();
    Handle<fid_mr> handle(made);
    if (endpoint != nullptr && provider_.needs(FI_MR_ENDPOINT)) {
        check(fi_mr_bind(made, &endpoint->fid, 0), "bind memory to an endpoint");
        check(fi_mr_enable(made), "enable memory");
    }
    return handle;
}

void* Domain::descriptor_of(Region& region) {
    if (!provider_.needs(FI_MR_LOCAL) || provider_.needs(FI_MR_ENDPOINT)) return nullptr;
    Registration* known = region.find(this);
    if (known == nullptr) {
        known = &region.attach(std::make_unique<LocalRegistration>(
            shared_from_this(),
            register_memory(region.bytes(), FI_WRITE | (region.writable() ? FI_READ : 0), nullptr)));
    }
    return fi_mr_desc(static_cast<LocalRegistration*>(known)->handle.get());
}

}  // namespace belay::detail::ofi
