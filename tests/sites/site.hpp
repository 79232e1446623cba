#pragma once

#include "support/checks.hpp"
#include "support/process.hpp"

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <string>
#include <thread>

namespace belay::test {

/// Sets a variable of the environment for as long as it exists.
class Variable {
public:
    Variable(std::string name, const std::string& value) : name_(std::move(name)) {
        ::setenv(name_.c_str(), value.c_str(), 1);
    }
    Variable(const Variable&) = delete;
    Variable& operator=(const Variable&) = delete;
    ~Variable() { ::unsetenv(name_.c_str()); }

private:
    std::string name_;
};

/// Whether this is a throwaway machine, such as that of scripts/rdma-vm, whose kernel a test may configure.
inline bool may_configure_kernel() { return std::getenv("BELAY_TEST_THROWAWAY") != nullptr; }

inline void write_file(const std::filesystem::path& file, const std::string& contents) {
    std::filesystem::create_directories(file.parent_path());
    if (!(std::ofstream(file) << contents << std::flush)) give_up("cannot write " + file.string());
}

inline int exit_status_of(const Process& child) {
    for (int wait = 0; wait < 20'000 && !child.status(); ++wait)
        std::this_thread::sleep_for(std::chrono::milliseconds(5));
    return child.status().value_or(-1);
}

}  // namespace belay::test
