// Names of single files, as opposed to paths.
#pragma once

#include <string>
#include <string_view>

namespace belay::cli {

constexpr std::size_t longest_name = 255;

/// Whether it can only name something directly inside a folder. Every name from a sender must.
bool is_plain_name(std::string_view name);

/// A new hidden name, for what is not complete yet.
std::string make_unfinished_name();
bool is_unfinished_name(std::string_view name);

/// The name under which `path` is sent. It is empty for the root folder.
std::string own_name_of(const std::string& path);

}  // namespace belay::cli
