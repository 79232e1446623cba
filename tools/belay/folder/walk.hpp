#pragma once

#include "files/directory.hpp"
#include "folder/format.hpp"

#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace belay::cli {

/// Gives the entries of a folder on disk, in the order of the format. Links are given, not followed.
class FolderWalk {
public:
    /// It is told the path of whatever is left out, and what that is.
    using OnSkip = std::function<void(const std::string& label, std::string_view what)>;

    explicit FolderWalk(const std::string& path, OnSkip on_skip = {});

    /// Gives nothing after the `end` of the outermost folder.
    std::optional<Entry> next();
    /// The folder that holds the file or link that next() gave.
    const Directory& directory() const { return levels_.back().directory; }

private:
    struct Level {
        Directory directory;
        std::vector<std::string> names;
        std::size_t visited = 0;
    };

    void enter(Directory directory);
    std::optional<Entry> visit(const std::string& name);

    OnSkip on_skip_;
    std::vector<Level> levels_;
};

}  // namespace belay::cli
