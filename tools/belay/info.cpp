#include "info.hpp"

#include "info/report.hpp"
#include "support/console.hpp"

namespace belay::cli {

void run(const InfoCommand& command) {
    const Diagnosis diagnosis = diagnose();
    command.json ? print_as_json(diagnosis) : print_line(as_text(diagnosis));
}

}  // namespace belay::cli
