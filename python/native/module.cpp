#include "module.hpp"

#include <belay/version.hpp>

NB_MODULE(_native, module) {  // NOLINT(readability-identifier-naming)
    using namespace belay::python;
    // Memory that a device may still touch is leaked on purpose, and so is what a forked child inherits.
    nb::set_leak_warnings(false);
    module.attr("version") = belay::version();
    bind_errors();
    bind_log(module);
    bind_buffers(module);
    bind_arrays(module);
    bind_simulations(module);
    bind_workers(module);
    bind_desks(module);
    bind_connections(module);
    bind_rpc(module);
    bind_kv(module);
}
