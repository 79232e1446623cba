#include "command_line.hpp"
#include "support/console.hpp"
#include "support/failure.hpp"
#include "support/interrupt.hpp"
#include "support/standard_descriptors.hpp"

#include <variant>

int main(int argc, char** argv) {
    using namespace belay::cli;
    try {
        occupy_closed_standard_descriptors();
        if (const auto command = parse_command_line(argc, argv)) {
            std::visit([](const auto& chosen) { run(chosen); }, *command);
        }
        return 0;
    } catch (...) {
        const Failure failure = current_failure();
        print_error(failure.what());
        if (failure.code() == ExitCode::interrupted) exit_by_interrupt();
        return static_cast<int>(failure.code());
    }
}
