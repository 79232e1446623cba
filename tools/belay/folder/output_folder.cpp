#include "folder/output_folder.hpp"

#include "files/names.hpp"
#include "folder/merge.hpp"
#include "support/console.hpp"
#include "support/failure.hpp"
#include "support/units.hpp"

#include <fmt/core.h>
#include <sys/statvfs.h>

namespace belay::cli {
namespace {

void check_room(const Directory& parent, const std::string& name, std::uint64_t size) {
    struct statvfs disk{};
    // A file system that has no fixed size reports no blocks at all.
    if (::fstatvfs(parent.descriptor(), &disk) != 0 || disk.f_blocks == 0) return;
    const std::uint64_t room = std::uint64_t{disk.f_bfree} * disk.f_frsize;
    if (size <= room) return;
    throw Failure(ExitCode::file, fmt::format("{} needs {}, and its disk has only {} free",
                                              parent.label_of(name), format_size(size), format_size(room)));
}

}  // namespace

OutputFolder::Staging::Staging(const Directory& parent, const std::string& label)
    : parent_(parent), name_(make_unfinished_name()) {
    if (::mkdirat(parent.descriptor(), name_.c_str(), S_IRWXU) != 0)
        throw_errno(ExitCode::file, "create", label);
}

OutputFolder::Staging::~Staging() {
    try {
        if (!kept_) parent_.remove_folder(name_);
    } catch (const std::exception& failure) {
        print_warning(failure.what());
    }
}

OutputFolder::OutputFolder(Directory parent, std::string name, const Description& folder, PermissionRule rule)
    : parent_(std::move(parent)),
      name_(std::move(name)),
      staging_(parent_, parent_.label_of(name_)),
      staged_(parent_.open(staging_.name(), parent_.label_of(""))),  // so that messages give the final paths
      unpacker_(staged_, parent_, {EntryKind::folder, name_, folder.attributes.value()}, rule) {
    check_room(parent_, name_, folder.size);
}

std::size_t OutputFolder::write(std::span<const std::byte> bytes) {
    unpacker_.write(bytes);
    return bytes.size();
}

void OutputFolder::commit() {
    unpacker_.check_complete();
    try {
        merge(staged_, parent_, name_);
    } catch (const StuckMerge& stuck) {
        staging_.keep();
        throw Failure(ExitCode::file, fmt::format("{}; the files that could not be put back are in {}",
                                                  stuck.cause, parent_.label_of(staging_.name())));
    }
}

}  // namespace belay::cli
