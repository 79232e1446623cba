#include "support/standard_descriptors.hpp"

#include "support/failure.hpp"

#include <fcntl.h>
#include <unistd.h>

namespace belay::cli {

void occupy_closed_standard_descriptors() {
    for (const int number : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
        if (::fcntl(number, F_GETFD) >= 0) continue;
        // open() takes the lowest free number, which is this one.
        const int wrong_direction = number == STDIN_FILENO ? O_WRONLY : O_RDONLY;
        if (::open("/dev/null", wrong_direction) < 0) throw_errno(ExitCode::file, "open", "/dev/null");
    }
}

}  // namespace belay::cli
