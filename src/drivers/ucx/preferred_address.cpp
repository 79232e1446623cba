#include "drivers/ucx/preferred_address.hpp"

#include "base/interfaces.hpp"

#include <dlfcn.h>
#include <ucs/type/status.h>

#include <cstring>

namespace belay::detail::ucx {

namespace {

thread_local const PreferredAddress* preferred = nullptr;

}  // namespace

PreferredAddress::PreferredAddress(const SocketAddress& address)
    : address(address.with_port(0)), interface(interface_with(address)) {
    // UCX has its own way to a loopback address, and would lose the scope of a link-local one.
    if (!address.is_loopback() && !address.is_link_local()) preferred = this;
}

PreferredAddress::~PreferredAddress() { preferred = nullptr; }

extern "C" BELAY_API ucs_status_t ucs_netif_get_addr(const char* interface, sa_family_t family,
                                                     sockaddr* address, sockaddr* netmask) {
    static auto* const original =
        reinterpret_cast<decltype(&ucs_netif_get_addr)>(dlsym(RTLD_NEXT, "ucs_netif_get_addr"));
    const ucs_status_t status = original(interface, family, address, netmask);
    if (status == UCS_OK && preferred != nullptr && address != nullptr && interface != nullptr &&
        interface == preferred->interface && address->sa_family == preferred->address.family())
        std::memcpy(address, preferred->address.get(), preferred->address.size());
    return status;
}

}  // namespace belay::detail::ucx
