// What the kernel would say of the device in sysfs. The C++ library opens its files through fopen64.
#include "profiles/verbs/genuine.hpp"
#include "profiles/verbs/profile.hpp"

#include <arpa/inet.h>
#include <sys/mman.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <sstream>

using namespace belay::test;

namespace {

// An IPoIB address has four bytes of flags and queue pair, and then the GID. Soft-RoCE's is the IP address.
std::string ipoib_address() {
    const char* host = std::getenv("BELAY_TEST_HOST");
    std::array<std::uint8_t, 4> ip{};
    inet_pton(AF_INET, host != nullptr ? host : "", ip.data());
    std::ostringstream text;
    text << "00:00:00:00:00:00:00:00:00:00:00:00:00:00:ff:ff" << std::hex;
    for (const unsigned byte : ip) text << ':' << byte;
    return text.str();
}

// See pkey_show in drivers/infiniband/ulp/ipoib/ipoib_main.c, and rate_show in
// drivers/infiniband/core/sysfs.c.
std::optional<std::string> contents_of(std::string_view path) {
    if (path.starts_with("/sys/class/infiniband/") && path.ends_with("/rate"))
        return std::to_string(current_profile().gigabits_per_second) + " Gb/sec";
    if (!path.starts_with("/sys/class/net/veth") || !current_profile().is_virtual_infiniband)
        return std::nullopt;
    if (path.ends_with("/address")) return ipoib_address();
    if (!path.ends_with("/pkey")) return std::nullopt;
    std::ostringstream text;
    text << std::showbase << std::hex << Profile::second_partition;
    return text.str();
}

}  // namespace

FILE* fopen64(const char* path, const char* mode) {
    const std::optional<std::string> contents = contents_of(path);
    if (!contents) return genuine<fopen64>("fopen64", "libc.so.6")(path, mode);
    FILE* const file = fdopen(memfd_create("sysfs", MFD_CLOEXEC), "w+");
    if (file == nullptr) return nullptr;
    std::fprintf(file, "%s\n", contents->c_str());
    std::fseek(file, 0, SEEK_SET);
    return file;
}
