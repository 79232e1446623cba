// The fields of VerbsOptions as text, for the environment, a command line or a file of settings.
#pragma once

#include <belay/detail/export.hpp>
#include <belay/verbs/options.hpp>

#include <string>
#include <string_view>
#include <vector>

namespace belay::verbs {

/// One field of a VerbsOptions.
struct NamedOption {
    std::string name{};      ///< The field's, such as "traffic_class".
    std::string variable{};  ///< Such as "BELAY_VERBS_TRAFFIC_CLASS".
    std::string takes{};     ///< For people, such as "a number from 0 to 255".
    std::string value{};     ///< As set_option() reads it, which is "auto" if it is unset.
    bool is_default = true;  ///< Whether a VerbsOptions starts with that value.
};

/// Lists every field of `options` but `on_event`.
BELAY_API std::vector<NamedOption> named_options(const VerbsOptions& options = {});

/// Sets one field from text, and returns it as it now is. The name may be in any case, with dashes for
/// underscores.
/// Errors: invalid_argument, with the names that there are or with what the field takes.
BELAY_API NamedOption set_option(VerbsOptions& options, std::string_view name, std::string_view value);

/// Returns `options` as a worker would use them: each field that has its default takes the value of its
/// variable, if the environment has that.
/// Errors: invalid_argument for a bad value in either, or for a BELAY_VERBS_ variable that is no option.
BELAY_API VerbsOptions with_environment(VerbsOptions options);

}  // namespace belay::verbs
