#include "base/descriptor.hpp"

#include <fcntl.h>
#include <unistd.h>

namespace belay::detail {

int above_standard(int fd) noexcept {
    if (fd < 0 || fd > STDERR_FILENO) return fd;
    const int moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(fd);
    return moved;
}

void occupy_closed_standard_descriptors() noexcept {
    int fd = 0;
    while (fd >= 0 && fd <= STDERR_FILENO) fd = open("/", O_PATH | O_CLOEXEC);
    if (fd >= 0) close(fd);
}

}  // namespace belay::detail
