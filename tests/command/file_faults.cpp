// Preloaded into the command, so that things go wrong at an exact point of a transfer. FILE_FAULT says what:
//
//   stop         the process stops itself before it reads the byte at FILE_FAULT_OFFSET
//   disk_full    writing that byte fails
//   corrupt      that byte changes in memory as it is written
//   no_tmpfile   the file system has no O_TMPFILE
#include <dlfcn.h>
#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <cstdarg>
#include <cstdlib>
#include <string_view>

namespace {

bool wanted(std::string_view fault) {
    const char* setting = std::getenv("FILE_FAULT");
    return setting != nullptr && setting == fault;
}

bool wanted_at(std::string_view fault, off_t offset) {
    const char* setting = std::getenv("FILE_FAULT_OFFSET");
    return wanted(fault) && setting != nullptr && std::atoll(setting) == offset;
}

int fail_with(int error) {
    errno = error;
    return -1;
}

template <class Function>
Function* original(const char* name) {
    return reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
}

}  // namespace

extern "C" ssize_t pread(int file, void* bytes, size_t size, off_t offset) {
    if (wanted_at("stop", offset)) std::raise(SIGSTOP);
    return original<ssize_t(int, void*, size_t, off_t)>("pread")(file, bytes, size, offset);
}

extern "C" ssize_t pwrite(int file, const void* bytes, size_t size, off_t offset) {
    if (wanted_at("disk_full", offset)) return fail_with(ENOSPC);
    if (wanted_at("corrupt", offset)) *static_cast<unsigned char*>(const_cast<void*>(bytes)) ^= 1U;
    return original<ssize_t(int, const void*, size_t, off_t)>("pwrite")(file, bytes, size, offset);
}

extern "C" int open(const char* path, int flags, ...) {
    const bool nameless = (flags & O_TMPFILE) == O_TMPFILE;
    if (nameless && wanted("no_tmpfile")) return fail_with(EOPNOTSUPP);
    std::va_list rest;
    va_start(rest, flags);
    const mode_t mode = nameless || (flags & O_CREAT) != 0 ? va_arg(rest, mode_t) : 0;
    va_end(rest);
    return original<int(const char*, int, ...)>("open")(path, flags, mode);
}
