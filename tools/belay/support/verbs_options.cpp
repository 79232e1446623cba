#include "support/verbs_options.hpp"

#include "support/failure.hpp"

#include <belay/error.hpp>

#include <fmt/core.h>

#include <cstdlib>

namespace belay::cli {

void set_verbs_option(const std::string& setting) {
    const std::size_t equals = setting.find('=');
    if (equals == std::string::npos)
        throw Failure(ExitCode::usage, fmt::format("--verbs takes NAME=VALUE, and not '{}'", setting));
    try {
        VerbsOptions options;
        const verbs::NamedOption option =
            verbs::set_option(options, setting.substr(0, equals), setting.substr(equals + 1));
        if (::setenv(option.variable.c_str(), option.value.c_str(), 1) != 0)
            throw_errno(ExitCode::other, "set", option.variable);
    } catch (const Exception& exception) {
        throw Failure(ExitCode::usage, fmt::format("--verbs: {}", exception.what()));
    }
}

std::vector<verbs::NamedOption> verbs_options_in_force() {
    return verbs::named_options(verbs::with_environment({}));
}

}  // namespace belay::cli
