#include "interop/verbs/module.hpp"

#include "base/failure.hpp"
#include "base/module.hpp"

namespace belay::detail::verbs {

namespace {

template <class Table>
const Table& load_table(std::string_view name, std::string_view suffix, std::string_view remedy) {
    try {
        return *reinterpret_cast<const Table* (*)()>(load_module(name, suffix))();
    } catch (const Exception& exception) {
        if (exception.error().code() != Errc::unsupported) throw;
        failure(Errc::unsupported, "{}; {}", cause_of(exception.error()), remedy).raise();
    }
}

}  // namespace

const Module& verbs_module() {
    static const auto& module = load_table<Module>(
        "verbs", "_api",
        "it needs libibverbs, and a Belay that was built with its headers (Debian: libibverbs-dev "
        "ibverbs-providers)");
    return module;
}

const RdmacmModule& rdmacm_module() {
    static const auto& module = load_table<RdmacmModule>(
        "rdmacm", "",
        "it needs librdmacm, and a Belay that was built with its headers (Debian: librdmacm-dev)");
    return module;
}

}  // namespace belay::detail::verbs
