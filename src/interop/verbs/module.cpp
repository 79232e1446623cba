#include "base/module.hpp"
#include "base/failure.hpp"
#include "interop/verbs/raw_queue_pair.hpp"

namespace belay::detail::verbs {

namespace {

void* load_entry(std::string_view name, std::string_view suffix, const char* library, const char* packages) {
    try {
        return load_module(name, suffix);
    } catch (const Exception& exception) {
        if (exception.error().code() != Errc::unsupported) throw;
        raise(Errc::unsupported, "{}; it needs {}, and a Belay that was built with its headers (Debian: {})",
              cause_of(exception.error()), library, packages);
    }
}

}  // namespace

const Module& verbs_module() {
    static void* const entry = load_entry("verbs", "_api", "libibverbs", "libibverbs-dev ibverbs-providers");
    return *reinterpret_cast<const Module* (*)()>(entry)();
}

std::unique_ptr<CmId> make_cm_id(Loop& loop) {
    static void* const entry = load_entry("rdmacm", "", "librdmacm", "librdmacm-dev");
    return std::unique_ptr<CmId>(reinterpret_cast<CmId* (*)(Loop&)>(entry)(loop));
}

}  // namespace belay::detail::verbs
