#include "folder/unpacker.hpp"

#include "folder/merge.hpp"
#include "support/failure.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>

namespace belay::cli {
namespace {

int check_created(int result, const Directory& directory, const std::string& name) {
    if (result < 0) throw_errno(ExitCode::file, "create", directory.label_of(name));
    return result;
}

}  // namespace

Unpacker::Unpacker(const Directory& staging, const Directory& destination, const Entry& root,
                   PermissionRule rule)
    : staging_(staging), rule_(rule), finished_files_(staging, destination.label_of(root.name)) {
    add(root, staging, &destination);
}

void Unpacker::write(std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
        if (levels_.empty()) throw_malformed_folder("it goes on after its end");
        if (missing_bytes_ == 0) {
            const std::optional<Entry> entry = decoder_.take(bytes);
            if (!entry) return;
            const Level& level = levels_.back();
            entry->kind == EntryKind::end
                ? end_folder()
                : add(*entry, level.staged, level.existing ? &*level.existing : nullptr);
            if (entry->kind != EntryKind::file) continue;
        }
        store_contents(bytes);
    }
}

void Unpacker::check_complete() const {
    if (!levels_.empty()) throw_malformed_folder("it stops before its end");
}

void Unpacker::add(const Entry& entry, const Directory& staged, const Directory* existing) {
    const char* const name = entry.name.c_str();
    const std::optional<struct stat> present =
        existing != nullptr ? existing->find(entry.name) : std::nullopt;
    if (present) check_mergeable(entry.kind == EntryKind::folder, *existing, entry.name, *present);

    if (entry.kind == EntryKind::file) {
        // With O_EXCL, a link of this name is an error instead of being followed.
        const int file = ::openat(staged.descriptor(), name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0600);
        file_ = FileWriter(Descriptor(check_created(file, staged, entry.name)), staged.label_of(entry.name));
        file_.set_mode(rule_.for_file(entry.attributes.mode, present));
        file_modified_ = entry.attributes.modified;
        missing_bytes_ = entry.size;
    } else if (entry.kind == EntryKind::link) {
        check_created(::symlinkat(entry.target.c_str(), staged.descriptor(), name), staged, entry.name);
        staged.set_time(entry.name, entry.attributes.modified);
    } else {
        if (levels_.size() == deepest_nesting) throw_malformed_folder("it is nested too deeply");
        check_created(::mkdirat(staged.descriptor(), name, S_IRWXU), staged, entry.name);
        Level level{staged.open(entry.name), std::nullopt, entry.name, entry.attributes};
        if (present) level.existing = existing->open(entry.name);
        // In a folder that a group shares, the setgid bit is the receiver's own, and is inherited.
        const mode_t shared = (present ? *present : level.staged.status()).st_mode & S_ISGID;
        level.attributes.mode = rule_.for_folder(entry.attributes.mode, present) | shared;
        levels_.push_back(std::move(level));
    }
}

void Unpacker::end_folder() {
    const Level ended = std::move(levels_.back());
    levels_.pop_back();
    (levels_.empty() ? staging_ : levels_.back().staged).set_attributes(ended.name, ended.attributes);
}

void Unpacker::store_contents(std::span<const std::byte>& bytes) {
    const std::size_t count = std::min<std::uint64_t>(bytes.size(), missing_bytes_);
    file_.append(bytes.first(count));
    bytes = bytes.subspan(count);
    missing_bytes_ -= count;
    if (missing_bytes_ > 0) return;
    file_.set_time(file_modified_);
    finished_files_.add(std::move(file_));
}

}  // namespace belay::cli
