#pragma once

#include <belay/verbs/named_options.hpp>

#include <string>
#include <vector>

namespace belay::cli {

/// Takes "NAME=VALUE" from --verbs, and puts it in the environment. There it replaces what the user had, and
/// reaches every worker of this process and of its children. Call it before there is a second thread.
void set_verbs_option(const std::string& setting);

std::vector<verbs::NamedOption> verbs_options_in_force();

}  // namespace belay::cli
