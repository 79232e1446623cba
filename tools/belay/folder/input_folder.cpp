#include "folder/input_folder.hpp"

#include "files/names.hpp"
#include "support/console.hpp"
#include "support/failure.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

namespace belay::cli {
namespace {

/// A file costs far more than its few bytes, and neither end polls its worker in the middle of a chunk.
constexpr int most_entries_per_read = 128;

Description survey_folder(const std::string& path) {
    FolderWalk walk(path, [](const std::string& label, std::string_view what) {
        print_warning(fmt::format("leaving out {}, which is {}", label, what));
    });
    Description description{.kind = Description::Kind::folder,
                            .attributes = Attributes::of(walk.directory().status()),
                            .name = own_name_of(path)};
    while (const std::optional<Entry> entry = walk.next()) {
        description.size += encode_entry(*entry).size() + entry->size;
        if (entry->kind == EntryKind::file &&
            ::faccessat(walk.directory().descriptor(), entry->name.c_str(), R_OK, AT_EACCESS) != 0) {
            throw_errno(ExitCode::file, "open", walk.directory().label_of(entry->name));
        }
    }
    return description;
}

}  // namespace

InputFolder::InputFolder(const std::string& path) : description_(survey_folder(path)), walk_(path) {}

std::size_t InputFolder::read(std::span<std::byte> bytes) {
    std::size_t done = read_entry(bytes);
    for (int started = 0; done < bytes.size() && started < most_entries_per_read; ++started) {
        if (!start_next_entry()) break;
        done += read_entry(bytes.subspan(done));
    }
    return done;
}

bool InputFolder::start_next_entry() {
    std::optional<Entry> entry = walk_.next();
    if (!entry) return false;
    if (entry->kind == EntryKind::file) {
        // What counts is the file that was opened, which may be newer than the one that the walk saw.
        file_.emplace(walk_.directory(), entry->name);
        entry->size = file_->size();
        entry->attributes = file_->attributes();
    }
    unread_head_ = encode_entry(*entry);
    return true;
}

/// Fills all of `bytes`, unless the entry ends first.
std::size_t InputFolder::read_entry(std::span<std::byte> bytes) {
    std::size_t done = unread_head_.copy(reinterpret_cast<char*>(bytes.data()), bytes.size());
    unread_head_.erase(0, done);
    if (!file_) return done;
    done += file_->read(bytes.subspan(done));
    if (file_->at_end()) {
        file_->check_unchanged();
        file_.reset();
    }
    return done;
}

}  // namespace belay::cli
