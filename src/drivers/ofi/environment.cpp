#include "drivers/ofi/environment.hpp"

#include "base/failure.hpp"
#include "base/interfaces.hpp"
#include "base/leak.hpp"

#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <vector>

namespace belay::detail::ofi {

namespace {

// setenv() frees the array of variables while another thread may be walking it, as every getenv() does. So
// this publishes a changed copy instead, and nothing that was ever published is changed or freed.
void put_variable(const std::string& name, const std::string& value) {
    struct Copy {
        std::string entry;
        std::vector<char*> entries;
    };
    auto* const copy = new Copy{name + '=' + value, {}};
    leak_on_purpose(copy);
    const std::atomic_ref published(environ);
    char** present = published.load();
    do {
        copy->entries = {copy->entry.data()};
        for (char** entry = present; entry != nullptr && *entry != nullptr; ++entry) {
            if (!std::string_view(*entry).starts_with(name + '=')) copy->entries.push_back(*entry);
        }
        copy->entries.push_back(nullptr);
    } while (!published.compare_exchange_strong(present, copy->entries.data()));
}

void put_default(const char* name, const char* value) {
    if (std::getenv(name) == nullptr) put_variable(name, value);
}

}  // namespace

void set_environment(const OfiOptions& options) {
    for (const auto& [name, value] : options.settings) {
        if (name.find('=') != std::string::npos)
            raise(Errc::invalid_argument, "Options::ofi.settings has a malformed name, \"{}\"", name);
        const std::string variable = name.starts_with("FI_") ? name : "FI_" + name;
        if (const char* present = std::getenv(variable.c_str()); present == nullptr || value != present)
            put_variable(variable, value);
    }
    // The rest are set whichever provider is wanted now, since libfabric will not read them again for the
    // next.
    if (has_rdma_device()) {
        // The cache of verbs would open the whole pool to remote writes, under the key of any lease.
        put_default("FI_MR_CACHE_MAX_COUNT", "0");
        // Without a shared receive queue, closing rxm reposts unread buffers to a freed queue pair.
        put_default("FI_OFI_RXM_USE_SRX", "1");
        put_default("FI_OFI_RXM_MSG_RX_SIZE", "128");
    }
    keep_efa_from_shared_memory();
}

void keep_efa_from_shared_memory() {
    if (fabric_only_provider() == "efa") put_default("FI_EFA_ENABLE_SHM_TRANSFER", "0");
}

}  // namespace belay::detail::ofi
