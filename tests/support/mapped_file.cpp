#include "support/mapped_file.hpp"

#include "support/checks.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>

namespace belay::test {

Buffer mapped_file(std::size_t size) {
    std::string name = "belay-mapped-XXXXXX";
    const int file = ::mkstemp(name.data());
    if (file < 0) give_up("cannot make a file in the current folder");
    void* memory = MAP_FAILED;
    if (::ftruncate(file, static_cast<off_t>(size)) == 0)
        memory = ::mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    ::close(file);
    const std::shared_ptr<void> owner(memory, [name, size](void* start) {
        if (start != MAP_FAILED) ::munmap(start, size);
        ::unlink(name.c_str());
    });
    if (memory == MAP_FAILED) give_up("cannot map a file");
    return Buffer::adopt({static_cast<std::byte*>(memory), size}, owner);
}

}  // namespace belay::test
