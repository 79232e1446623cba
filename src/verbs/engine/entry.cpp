#include "verbs/engine/listing.hpp"
#include "verbs/module.hpp"

namespace belay::detail::verbs {

// NOLINTNEXTLINE(readability-identifier-naming): a macro, for a name with the version in it.
extern "C" BELAY_API const Module* BELAY_API_ENTRY() {
    static constexpr Module module{list_devices};
    return &module;
}

}  // namespace belay::detail::verbs
