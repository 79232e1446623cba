#include "info.hpp"

#include "info/report.hpp"

namespace belay::cli {

void run(const InfoCommand& command) {
    const Diagnosis diagnosis = diagnose();
    command.json ? print_as_json(diagnosis) : print_as_text(diagnosis);
}

}  // namespace belay::cli
