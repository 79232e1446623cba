// The functions that the profile stands in for: how a program finds a provider, and Belay a device.
#include "profiles/ofi/objects.hpp"

#include <dirent.h>
#include <dlfcn.h>
#include <linux/fcntl.h>

#include <algorithm>
#include <cstdarg>
#include <cstring>
#include <string_view>

namespace belay::test::profile {

namespace {

// Linking libfabric would load it before the program's main, and with it the signal handlers of its parts.
template <class Function>
Function* in_libfabric(const char* name) {
    static void* const library = dlopen("libfabric.so.1", RTLD_LAZY | RTLD_NOLOAD);
    return reinterpret_cast<Function*>(dlsym(library, name));
}

std::uint32_t real_version() { return in_libfabric<decltype(fi_version)>("fi_version")(); }

const char* provider_of(Model model) { return model == Model::cxi ? "cxi" : "efa"; }

// prov/efa/src/efa_prov_info.c, and prov/cxi/src/cxip_info.c.
int registration_modes_of(Model model) {
    const int always = FI_MR_PROV_KEY | FI_MR_ALLOCATED;
    if (model == Model::cxi) return always | FI_MR_ENDPOINT;
    return always | FI_MR_VIRT_ADDR | (model == Model::efa_direct ? FI_MR_LOCAL : 0);
}

bool suits(Model model, const char* node, const fi_info& hints) {
    const char* const named = hints.fabric_attr->prov_name;
    // An IP address matches no device: prov/efa/src/efa_prov_info.c, and prov/cxi/src/cxip_info.c.
    if ((named != nullptr && std::strcmp(named, provider_of(model)) != 0) || node != nullptr) return false;
    if ((registration_modes_of(model) & ~hints.domain_attr->mr_mode) != 0) return false;
    // prov/efa/src/efa_user_info.c
    if ((hints.caps & FI_HMEM) != 0 &&
        (find_gpu_bytes() == nullptr || (hints.domain_attr->mr_mode & FI_MR_HMEM) == 0))
        return false;
    // man/fi_efa.7.md
    return model != Model::efa_direct || ((hints.mode & FI_CONTEXT2) != 0 && (hints.caps & FI_ATOMIC) == 0);
}

fi_info* describe(Model model, std::uint32_t version, const fi_info& hints) {
    fi_info& info = *in_libfabric<decltype(fi_dupinfo)>("fi_dupinfo")(nullptr);
    const bool is_cxi = model == Model::cxi;
    info.caps = hints.caps;
    info.addr_format = is_cxi ? FI_ADDR_CXI : FI_ADDR_EFA;
    info.fabric_attr->api_version = version;
    info.fabric_attr->prov_name = strdup(provider_of(model));
    info.fabric_attr->name = strdup(model == Model::efa_direct ? "efa-direct" : provider_of(model));
    info.domain_attr->name = strdup(is_cxi ? "cxi0" : "efa_0-rdm");
    info.domain_attr->mr_mode = registration_modes_of(model);
    info.domain_attr->mr_key_size = is_cxi ? 8 : 4;
    info.domain_attr->data_progress = FI_PROGRESS_MANUAL;
    info.ep_attr->type = FI_EP_RDM;
    info.ep_attr->max_msg_size = std::size_t{1} << 30;
    info.tx_attr->size = hints.tx_attr->size != 0 ? hints.tx_attr->size : 1024;
    info.rx_attr->size = hints.rx_attr->size != 0 ? hints.rx_attr->size : 1024;
    if (model == Model::efa_direct) info.mode = FI_CONTEXT2;
    if (model != Model::efa) return &info;
    // prov/efa/src/efa_user_info.c takes these two whenever they are offered.
    info.domain_attr->mr_mode |= hints.domain_attr->mr_mode & FI_MR_LOCAL;
    info.mode = hints.mode & FI_MSG_PREFIX;
    if (info.mode != 0) info.ep_attr->msg_prefix_size = 176;
    return &info;
}

// Any folder that is not empty will do.
const char* as_shown(const char* path) {
    return controls().shows_device && std::string_view(path) == "/sys/class/cxi" ? "/sys/class" : path;
}

}  // namespace

FindGpuBytes find_gpu_bytes() {
    static void* const driver = dlopen("libcuda.so.1", RTLD_LAZY);
    return driver != nullptr ? reinterpret_cast<FindGpuBytes>(dlsym(driver, "stand_in_backing")) : nullptr;
}

Controls& controls() {
    static Controls all;
    return all;
}

// No older libfabric uses EFA's RDMA.
extern "C" std::uint32_t fi_version() { return std::max<std::uint32_t>(real_version(), FI_VERSION(1, 18)); }

extern "C" int fi_getinfo(std::uint32_t version, const char* node, const char* service, std::uint64_t flags,
                          const fi_info* hints, fi_info** info) {
    // libfabric takes long to start its own providers.
    const char* const named = hints != nullptr ? hints->fabric_attr->prov_name : nullptr;
    const bool only_ours =
        named != nullptr && (std::strcmp(named, "efa") == 0 || std::strcmp(named, "cxi") == 0);
    auto* const real = in_libfabric<decltype(::fi_getinfo)>("fi_getinfo");
    const int status =
        only_ours ? -FI_ENODATA : real(std::min(version, real_version()), node, service, flags, hints, info);
    if (status != 0) *info = nullptr;
    if (hints == nullptr || controls().hides_providers) return status;
    // Each goes to the front, as prov/efa/src/efa_prov.c lists efa-direct first.
    for (const Model model : {Model::cxi, Model::efa, Model::efa_direct}) {
        if (!suits(model, node, *hints)) continue;
        fi_info* const added = describe(model, version, *hints);
        added->next = *info;
        *info = added;
    }
    return *info != nullptr ? 0 : status;
}

extern "C" int fi_fabric(fi_fabric_attr* attr, fid_fabric** fabric, void* context) {
    const std::string_view name = attr->name;
    if (name == "efa") return open_fabric(Model::efa, fabric);
    if (name == "efa-direct") return open_fabric(Model::efa_direct, fabric);
    if (name == "cxi") return open_fabric(Model::cxi, fabric);
    return in_libfabric<decltype(::fi_fabric)>("fi_fabric")(attr, fabric, context);
}

// The C++ library lists a folder with one of these two, depending on its version.

extern "C" DIR* opendir(const char* path) {
    static auto* const real = reinterpret_cast<decltype(&::opendir)>(dlsym(RTLD_NEXT, "opendir"));
    return real(as_shown(path));
}

extern "C" int openat(int folder, const char* path, int flags, ...) {
    static auto* const real = reinterpret_cast<decltype(&openat)>(dlsym(RTLD_NEXT, "openat"));
    va_list arguments;
    va_start(arguments, flags);
    const bool has_mode = (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
    const mode_t mode = has_mode ? va_arg(arguments, mode_t) : 0;
    va_end(arguments);
    return real(folder, as_shown(path), flags, mode);
}

}  // namespace belay::test::profile
