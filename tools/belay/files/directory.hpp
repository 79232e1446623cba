#pragma once

#include "files/attributes.hpp"
#include "support/descriptor.hpp"

#include <sys/stat.h>

#include <optional>
#include <string>
#include <vector>

namespace belay::cli {

/// An open folder. Its calls take a plain name and never follow a link, so they reach only what is inside.
/// Every failure is ExitCode::file, and names the path.
class Directory {
public:
    /// Opens a path of the user's, which may go through links. Messages call it `label`, or nothing if empty.
    Directory(const std::string& path, std::string label);

    int descriptor() const noexcept { return handle_.get(); }
    /// What messages call `name`.
    std::string label_of(const std::string& name) const;

    struct stat status() const;
    struct stat status(const std::string& name) const;
    /// As status(), but gives nothing if there is no such name.
    std::optional<struct stat> find(const std::string& name) const;
    /// In the order of their bytes.
    std::vector<std::string> names() const;
    std::string read_link(const std::string& name) const;

    Directory open(const std::string& name) const { return open(name, label_of(name)); }
    Directory open(const std::string& name, std::string label) const;

    /// Lets the owner list, change and move a folder, whatever its permissions were.
    void unlock(const std::string& name) const;
    // These two fail silently: a file system may have nothing to set, and a folder may be another user's.
    void set_attributes(const std::string& name, const Attributes& attributes) const noexcept;
    void set_time(const std::string& name, timespec modified) const noexcept;

    /// Moves `name` to `other`, which must not have it.
    void move(const std::string& name, const Directory& other) const;
    /// Swaps `name` with its namesake in `other`, in one step where the file system can.
    void exchange(const std::string& name, const Directory& other) const;
    /// Removes a folder with all that it holds, read-only folders too.
    void remove_folder(const std::string& name) const;

private:
    Directory(Descriptor handle, std::string label) : handle_(std::move(handle)), label_(std::move(label)) {}

    Descriptor handle_;  // O_PATH, which needs no permission on the folder itself
    std::string label_;
};

}  // namespace belay::cli
