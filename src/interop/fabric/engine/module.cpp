#include "interop/fabric/engine/module.hpp"
#include "base/signals.hpp"
#include "drivers/ofi/environment.hpp"

namespace belay::fabric::detail {

// NOLINTNEXTLINE(readability-identifier-naming): a macro, for a name with the version in it.
extern "C" BELAY_API const Module* BELAY_MODULE_ENTRY() {
    ofi::keep_efa_from_shared_memory();
    // libfabric loads its providers, and they their own libraries, on the first call that needs them.
    const KeepSignalHandlers handlers;
    fi_param* parameters = nullptr;
    if (int count = 0; fi_getparams(&parameters, &count) == 0) fi_freeparams(parameters);

    static constexpr Module module{list_domains, start_service, start_target};
    return &module;
}

}  // namespace belay::fabric::detail
