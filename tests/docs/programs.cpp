// Runs one of the manual's programs, which extract.py has made into functions.
#include "programs.hpp"

#include <iostream>
#include <map>

namespace {

auto& programs_by_name() {
    static std::map<std::string_view, Main> programs;
    return programs;
}

}  // namespace

bool add_program(std::string_view name, Main main) {
    return programs_by_name().emplace(name, std::move(main)).second;
}

int main(int argc, char** argv) {
    if (argc > 1 && programs_by_name().contains(argv[1]))
        return programs_by_name().at(argv[1])(argc - 1, argv + 1);
    std::cerr << "usage: belay_docs PROGRAM [ARGUMENT...], where PROGRAM is one of:";
    for (const auto& [name, program] : programs_by_name()) std::cerr << ' ' << name;
    std::cerr << '\n';
    return 2;
}
