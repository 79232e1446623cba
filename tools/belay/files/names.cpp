#include "files/names.hpp"

#include <fmt/core.h>

#include <filesystem>
#include <random>

namespace belay::cli {
namespace {

constexpr std::string_view unfinished_prefix = ".belay-";
constexpr std::size_t unfinished_digits = 16;

}  // namespace

bool is_plain_name(std::string_view name) {
    constexpr std::string_view separators("/\0", 2);
    return !name.empty() && name.size() <= longest_name && name != "." && name != ".." &&
           name.find_first_of(separators) == std::string_view::npos;
}

std::string make_unfinished_name() {
    std::random_device random;
    return fmt::format("{}{:08x}{:08x}", unfinished_prefix, random(), random());
}

bool is_unfinished_name(std::string_view name) {
    return name.starts_with(unfinished_prefix) &&
           name.size() == unfinished_prefix.size() + unfinished_digits &&
           name.find_first_not_of("0123456789abcdef", unfinished_prefix.size()) == std::string_view::npos;
}

std::string own_name_of(const std::string& path) {
    const std::filesystem::path typed = path.substr(0, path.find_last_not_of('/') + 1);
    if (is_plain_name(typed.filename().native())) return typed.filename();
    std::error_code error;
    const std::string resolved = std::filesystem::canonical(path, error).filename();
    return is_plain_name(resolved) ? resolved : "";
}

}  // namespace belay::cli
