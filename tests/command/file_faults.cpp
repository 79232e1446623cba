// Preloaded into the command, so that things go wrong at an exact point of a transfer. FILE_FAULT says what:
//
//   stop            the process stops itself before it reads the byte at FILE_FAULT_OFFSET
//   disk_full       writing that byte fails
//   corrupt         the write of that byte changes its data in memory
//   no_tmpfile      the file system has no O_TMPFILE
//   plain_renames   it takes no flags for a rename
//   rename_of_z     renaming a file named z fails
//   slow_disk       fdatasync and renameat2 take over a second each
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

bool wanted_at(std::string_view fault, off_t offset, size_t size) {
    const char* setting = std::getenv("FILE_FAULT_OFFSET");
    return wanted(fault) && setting != nullptr && static_cast<size_t>(std::atoll(setting) - offset) < size;
}

void delay_if_slow() {
    if (wanted("slow_disk")) ::usleep(1'200'000);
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
    if (wanted_at("stop", offset, size)) std::raise(SIGSTOP);
    return original<ssize_t(int, void*, size_t, off_t)>("pread")(file, bytes, size, offset);
}

extern "C" ssize_t pwrite(int file, const void* bytes, size_t size, off_t offset) {
    if (wanted_at("disk_full", offset, size)) return fail_with(ENOSPC);
    if (wanted_at("corrupt", offset, size)) *static_cast<unsigned char*>(const_cast<void*>(bytes)) ^= 1U;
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

extern "C" int renameat2(int from, const char* name, int to, const char* new_name, unsigned flags) noexcept {
    delay_if_slow();
    if (wanted("plain_renames")) return fail_with(EINVAL);
    if (wanted("rename_of_z") && std::string_view(name) == "z") return fail_with(EIO);
    return original<int(int, const char*, int, const char*, unsigned)>("renameat2")(from, name, to, new_name,
                                                                                    flags);
}

extern "C" int fdatasync(int file) {
    delay_if_slow();
    return original<int(int)>("fdatasync")(file);
}
