#include "transport/registry.hpp"

#include "base/failure.hpp"
#include "transport/shm/shm_transport.hpp"
#include "transport/tcp/tcp_transport.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>

namespace belay::detail {

namespace {

// Found as the library is loaded: its path may be relative, and the program may change directory.
const std::filesystem::path module_folder = []() noexcept {
    Dl_info library{};
    if (dladdr(&module_folder, &library) == 0 || library.dli_fname == nullptr) return std::filesystem::path();
    std::error_code ignored;
    return std::filesystem::absolute(library.dli_fname, ignored).parent_path() / "belay";
}();

// A module is never unloaded, because registrations may outlive every worker.
Transport* load_module(std::string_view name, Loop& loop) {
    const std::filesystem::path path = module_folder / fmt::format("libbelay_{}.so", name);
    if (std::error_code ignored; !std::filesystem::exists(path, ignored)) {
        failure(Errc::unsupported, "this installation of Belay has no {} transport ({} is missing)", name,
                path.native())
            .raise();
    }
    void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    void* entry = module != nullptr ? dlsym(module, BELAY_MODULE_ENTRY_NAME) : nullptr;
    if (entry == nullptr)
        failure(Errc::unsupported, "cannot load the {} transport: {}", name, dlerror()).raise();
    return reinterpret_cast<ModuleEntry*>(entry)(loop);
}

std::unique_ptr<Transport> make_transport(std::string_view name, Loop& loop) {
    if (name == "shm") return make_shm_transport(loop);
    if (name == "tcp") return make_tcp_transport(loop);
    // The name may be the peer's, and must not choose a file.
    if (std::ranges::find(transport_names, name) == transport_names.end()) {
        raise(Errc::unsupported, "there is no such transport here");
    }
    return std::unique_ptr<Transport>(load_module(name, loop));
}

}  // namespace

Transport& TransportRegistry::get(std::string_view name) {
    auto known = transports_.find(name);
    if (known == transports_.end()) known = transports_.emplace(name, make_transport(name, loop_)).first;
    return *known->second;
}

std::vector<std::function<void(Region&)>> TransportRegistry::registrars() const {
    std::vector<std::function<void(Region&)>> all;
    for (const auto& [name, transport] : transports_) transport->collect_registrars(all);
    return all;
}

}  // namespace belay::detail
