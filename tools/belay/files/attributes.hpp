#pragma once

#include <sys/stat.h>

#include <array>
#include <optional>

namespace belay::cli {

/// What travels with a file or folder besides its contents.
struct Attributes {
    mode_t mode;  ///< The low twelve bits of `st_mode`.
    timespec modified;

    static Attributes of(const struct stat& status) noexcept {
        return {status.st_mode & ALLPERMS, status.st_mtim};
    }
    bool are_valid() const noexcept { return mode <= ALLPERMS && modified.tv_nsec < 1'000'000'000; }
};

/// The argument of futimens() that leaves the time of access alone.
inline std::array<timespec, 2> only_modification_time(timespec modified) noexcept {
    return {timespec{.tv_sec = 0, .tv_nsec = UTIME_OMIT}, modified};
}

/// Chooses the permissions of what arrives. A sender never sets the setuid or setgid bit: the copy belongs to
/// the receiver, whose rights it would then run with.
struct PermissionRule {
    mode_t umask;
    bool preserve;  ///< Whether the sender's permissions win over the umask and over those they replace.

    mode_t for_file(mode_t sent, const std::optional<struct stat>& replaced) const noexcept {
        if (preserve) return sent & ACCESSPERMS;
        return (replaced && S_ISREG(replaced->st_mode) ? replaced->st_mode : sent & ~umask) & ACCESSPERMS;
    }

    mode_t for_folder(mode_t sent, const std::optional<struct stat>& existing) const noexcept {
        if (existing && !preserve) return existing->st_mode & ALLPERMS;
        return for_file(sent, std::nullopt) | (sent & S_ISVTX);
    }
};

}  // namespace belay::cli
