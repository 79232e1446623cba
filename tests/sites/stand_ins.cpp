// Makes this machine look like another, when linked into a program or preloaded. It shows logic, and is
// neither gVisor nor a container.
//
//   BELAY_TEST_ROOT     a file under /proc or /sys is read from under this folder instead, if it is there
//   BELAY_TEST_GVISOR   TCP_INFO counts nothing, as in gVisor's pkg/sentry/socket/netstack/netstack.go
#include <dlfcn.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>
#include <string_view>

// The file streams of libstdc++ open their files with this.
extern "C" FILE* fopen64(const char* path, const char* mode) {
    const auto original =
        reinterpret_cast<FILE* (*)(const char*, const char*)>(::dlsym(RTLD_NEXT, "fopen64"));
    const char* root = std::getenv("BELAY_TEST_ROOT");
    const std::string_view name = path;
    if (root == nullptr || !(name.starts_with("/proc/") || name.starts_with("/sys/")))
        return original(path, mode);
    const std::string stand_in = std::string(root) + path;
    return original(::access(stand_in.c_str(), F_OK) == 0 ? stand_in.c_str() : path, mode);
}

extern "C" int getsockopt(int socket, int level, int name, void* value, socklen_t* size) noexcept {
    const auto original =
        reinterpret_cast<int (*)(int, int, int, void*, socklen_t*)>(::dlsym(RTLD_NEXT, "getsockopt"));
    const int result = original(socket, level, name, value, size);
    if (result == 0 && level == IPPROTO_TCP && name == TCP_INFO &&
        std::getenv("BELAY_TEST_GVISOR") != nullptr)
        std::memset(value, 0, *size);
    return result;
}
