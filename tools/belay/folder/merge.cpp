#include "folder/merge.hpp"

#include "support/failure.hpp"

#include <fmt/core.h>

#include <vector>

namespace belay::cli {
namespace {

/// What was done to one name of the destination.
struct Change {
    enum class Kind { added, replaced, joined };

    Kind kind;
    std::string name;
    Attributes before{};           // of a folder that was joined
    std::vector<Change> inside{};  // likewise
};

std::string_view kind_in_words(mode_t mode) {
    if (S_ISDIR(mode)) return "a folder";
    if (S_ISLNK(mode)) return "a link";
    return S_ISREG(mode) ? "a file" : "a special file";
}

void move_in(const Directory& from, const Directory& to, const std::string& name,
             std::vector<Change>& changes) {
    const struct stat arriving = from.status(name);
    const bool is_folder = S_ISDIR(arriving.st_mode);
    const std::optional<struct stat> present = to.find(name);
    if (present) check_mergeable(is_folder, to, name, *present);
    if (is_folder) from.unlock(name);

    if (!present) {
        from.move(name, to);
        changes.push_back({Change::Kind::added, name});
    } else if (!is_folder) {
        from.exchange(name, to);
        changes.push_back({Change::Kind::replaced, name});
    } else {
        changes.push_back({Change::Kind::joined, name, Attributes::of(*present)});
        to.unlock(name);
        const Directory inner_from = from.open(name), inner_to = to.open(name);
        for (const std::string& inner : inner_from.names()) {
            move_in(inner_from, inner_to, inner, changes.back().inside);
        }
    }
    if (is_folder) to.set_attributes(name, Attributes::of(arriving));
}

void undo(const Directory& from, const Directory& to, const std::vector<Change>& changes) {
    for (const Change& change : changes) {
        to.unlock(change.name);
        switch (change.kind) {
            case Change::Kind::added: to.move(change.name, from); break;
            case Change::Kind::replaced: from.exchange(change.name, to); break;
            case Change::Kind::joined:
                if (!change.inside.empty()) undo(from.open(change.name), to.open(change.name), change.inside);
                to.set_attributes(change.name, change.before);
                break;
        }
    }
}

}  // namespace

void check_mergeable(bool folder_arrives, const Directory& destination, const std::string& name,
                     const struct stat& present) {
    const mode_t mode = present.st_mode;
    if (folder_arrives ? !S_ISDIR(mode) : !S_ISREG(mode) && !S_ISLNK(mode)) {
        throw Failure(ExitCode::file,
                      fmt::format("cannot replace {}, which is {}, with {}", destination.label_of(name),
                                  kind_in_words(mode), folder_arrives ? "a folder" : "a file"));
    }
    if (folder_arrives && present.st_dev != destination.status().st_dev) {
        throw Failure(ExitCode::file, fmt::format("cannot add to {}, where another file system is mounted",
                                                  destination.label_of(name)));
    }
}

void merge(const Directory& staging, const Directory& destination, const std::string& name) {
    std::vector<Change> changes;
    try {
        move_in(staging, destination, name, changes);
    } catch (const std::exception& failure) {
        try {
            undo(staging, destination, changes);
        } catch (const std::exception&) {
            throw StuckMerge{failure.what()};
        }
        throw;
    }
}

}  // namespace belay::cli
