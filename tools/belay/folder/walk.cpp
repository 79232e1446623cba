#include "folder/walk.hpp"

#include "files/names.hpp"
#include "support/failure.hpp"

#include <fmt/core.h>

namespace belay::cli {
namespace {

/// Empty for what can be sent.
std::string_view reason_to_skip(const std::string& name, mode_t mode) {
    // It may be the very copy that this walk feeds.
    if (is_unfinished_name(name)) return "an unfinished transfer";
    if (S_ISFIFO(mode)) return "a pipe";
    if (S_ISSOCK(mode)) return "a socket";
    return S_ISREG(mode) || S_ISDIR(mode) || S_ISLNK(mode) ? "" : "a device";
}

}  // namespace

FolderWalk::FolderWalk(const std::string& path, OnSkip on_skip) : on_skip_(std::move(on_skip)) {
    enter(Directory(path, path));
}

std::optional<Entry> FolderWalk::next() {
    while (!levels_.empty()) {
        Level& level = levels_.back();
        if (level.visited == level.names.size()) {
            levels_.pop_back();
            return Entry{.kind = EntryKind::end};
        }
        const std::string name = std::move(level.names[level.visited++]);
        if (std::optional<Entry> entry = visit(name)) return entry;
    }
    return std::nullopt;
}

void FolderWalk::enter(Directory directory) {
    std::vector<std::string> names = directory.names();
    levels_.push_back({std::move(directory), std::move(names)});
}

std::optional<Entry> FolderWalk::visit(const std::string& name) {
    const struct stat status = directory().status(name);
    if (const std::string_view what = reason_to_skip(name, status.st_mode); !what.empty()) {
        if (on_skip_) on_skip_(directory().label_of(name), what);
        return std::nullopt;
    }
    if (name.size() > longest_name) {
        throw Failure(ExitCode::file, fmt::format("{} has a name of over {} bytes",
                                                  directory().label_of(name), longest_name));
    }

    Entry entry{.kind = EntryKind::file, .name = name, .attributes = Attributes::of(status)};
    if (S_ISDIR(status.st_mode)) {
        if (levels_.size() == deepest_nesting) {
            throw Failure(ExitCode::file, fmt::format("folders are nested over {} deep at {}",
                                                      deepest_nesting, directory().label_of(name)));
        }
        entry.kind = EntryKind::folder;
        enter(directory().open(name));
    } else if (S_ISLNK(status.st_mode)) {
        entry.kind = EntryKind::link;
        entry.target = directory().read_link(name);
    } else {
        entry.size = static_cast<std::uint64_t>(status.st_size);
    }
    return entry;
}

}  // namespace belay::cli
