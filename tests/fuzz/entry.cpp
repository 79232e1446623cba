// libFuzzer's entry points. A fuzzer brings its own seeds and limits, so it needs no arguments.
#include "fuzzer.hpp"

#include <filesystem>
#include <fstream>
#include <string>

namespace {

/// Returns their paths, with commas between.
std::string write_seeds(const std::filesystem::path& folder) {
    std::filesystem::create_directories(folder);
    std::string paths;
    int count = 0;
    for (const belay::fuzz::Blob& seed : belay::fuzz::make_seeds()) {
        const std::filesystem::path path = folder / std::to_string(count++);
        std::ofstream file(path, std::ios::binary);
        file.write(reinterpret_cast<const char*>(seed.data()), static_cast<std::streamsize>(seed.size()));
        belay::fuzz::check(file.flush().good(), "the seeds can be written beside the program");
        paths += (paths.empty() ? "" : ",") + path.string();
    }
    return paths;
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming)

extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
    const std::filesystem::path program = std::filesystem::read_symlink("/proc/self/exe");
    static std::vector<std::string> defaults{"-seed_inputs=" + write_seeds(program.string() + ".seeds"),
                                             "-malloc_limit_mb=4", "-timeout=60", "-print_final_stats=1"};
    // They go first, so that the caller's override them.
    static std::vector<char*> arguments{(*argv)[0]};
    for (std::string& flag : defaults) arguments.push_back(flag.data());
    arguments.insert(arguments.end(), *argv + 1, *argv + *argc + 1);
    *argc += static_cast<int>(defaults.size());
    *argv = arguments.data();
    return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
    belay::fuzz::run(belay::fuzz::Input(std::as_bytes(std::span(data, size))));
    return 0;
}

// NOLINTEND(readability-identifier-naming)
