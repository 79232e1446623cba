#include "base/module.hpp"

#include "base/descriptor.hpp"
#include "base/failure.hpp"
#include "base/log.hpp"
#include "base/signals.hpp"

#include <dlfcn.h>

#include <filesystem>

namespace belay::detail {

namespace {

// This is found at load time, as the library's path may be relative and the program may change directory.
const std::filesystem::path module_folder = []() noexcept {
    Dl_info library{};
    if (dladdr(&module_folder, &library) == 0 || library.dli_fname == nullptr) return std::filesystem::path();
    std::error_code ignored;
    return std::filesystem::absolute(library.dli_fname, ignored).parent_path() / "belay";
}();

void* open_library(const std::filesystem::path& path) {
    occupy_closed_standard_descriptors();
    const KeepSignalHandlers handlers;
    return dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
}

}  // namespace

void* load_module(std::string_view name, std::string_view suffix) try {
    const std::filesystem::path path = module_folder / fmt::format("libbelay_{}.so", name);
    if (std::error_code ignored; !std::filesystem::exists(path, ignored)) {
        raise(Errc::unsupported, "this installation of Belay has no {} module ({} is missing)", name,
              path.native());
    }
    require_spare_descriptors(1, fmt::format("cannot load the {} module", name));
    const std::string symbol = std::string(BELAY_MODULE_ENTRY_NAME).append(suffix);
    void* module = open_library(path);
    void* entry = module != nullptr ? dlsym(module, symbol.c_str()) : nullptr;
    if (entry == nullptr) raise(Errc::unsupported, "cannot load the {} module: {}", name, dlerror());
    log(LogLevel::debug, "loaded the {} module from {}", name, path.native());
    return entry;
} catch (const Exception& exception) {
    log(LogLevel::debug, "{}", cause_of(exception.error()));
    throw;
}

}  // namespace belay::detail
