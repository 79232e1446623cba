#include "transfer/destination.hpp"

#include "files/directory.hpp"
#include "files/standard_streams.hpp"
#include "folder/merge.hpp"
#include "folder/output_folder.hpp"
#include "support/failure.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <utility>

namespace belay::cli {
namespace {

namespace fs = std::filesystem;

std::string without_final_slashes(const std::string& path) {
    const std::size_t last = path.find_last_not_of('/');
    return last == std::string::npos ? path : path.substr(0, last + 1);
}

fs::path resolve_output(const std::string& path) {
    std::error_code error;
    fs::path resolved = fs::weakly_canonical(fs::absolute(without_final_slashes(path), error), error);
    if (path.empty()) error = std::make_error_code(std::errc::no_such_file_or_directory);
    if (error) throw Failure(ExitCode::file, fmt::format("cannot create {}: {}", path, error.message()));
    return resolved;
}

/// It can only be read by changing it, so this must come before there are other threads that make files.
mode_t current_umask() {
    const mode_t mask = ::umask(0077);
    ::umask(mask);
    return mask;
}

}  // namespace

Destination::Destination(std::string output, bool preserve_permissions)
    : output_(std::move(output)), rule_{current_umask(), preserve_permissions} {
    if (output_ == standard_stream_path) {
        other_ = std::make_unique<StandardOutput>();
        return;
    }
    resolved_ = resolve_output(output_);
    if (fs::is_directory(resolved_)) {
        if (::faccessat(AT_FDCWD, resolved_.c_str(), W_OK | X_OK, AT_EACCESS) == 0) return;
        throw_errno(ExitCode::file, "write to", output_);
    }
    // Renaming over a device or a FIFO would replace the node instead of writing to it.
    if (fs::exists(resolved_) && !fs::is_regular_file(resolved_)) {
        throw Failure(ExitCode::file,
                      fmt::format("{} is not a regular file or a folder; use - and a redirection", output_));
    }
    file_ = std::make_unique<OutputFile>(resolved_, output_, rule_);
}

Sink& Destination::open_for(const Description& arriving) {
    if (output_ != standard_stream_path) {
        file_ ? open_as_output(arriving) : open_inside_folder(arriving);
    } else if (arriving.kind == Description::Kind::folder) {
        throw Failure(ExitCode::file,
                      "a folder cannot go to standard output; pipe `tar c` into `belay send -` instead");
    }
    if (!file_) return *other_;
    file_->prepare_for(arriving);
    return *file_;
}

void Destination::open_inside_folder(const Description& arriving) {
    if (arriving.name.empty()) {
        throw Failure(ExitCode::file,
                      fmt::format("{} is a folder, and what was sent has no name to take in it", output_));
    }
    Directory folder(resolved_, output_);
    if (arriving.kind == Description::Kind::folder) {
        other_ = std::make_unique<OutputFolder>(std::move(folder), arriving.name, arriving, rule_);
        return;
    }
    if (const auto present = folder.find(arriving.name))
        check_mergeable(false, folder, arriving.name, *present);
    file_ = std::make_unique<OutputFile>(resolved_ / arriving.name, folder.label_of(arriving.name), rule_);
}

void Destination::open_as_output(const Description& arriving) {
    if (arriving.kind == Description::Kind::folder) {
        file_.reset();
        Directory parent(resolved_.parent_path(), fs::path(without_final_slashes(output_)).parent_path());
        other_ = std::make_unique<OutputFolder>(std::move(parent), resolved_.filename(), arriving, rule_);
    } else if (output_.ends_with('/')) {
        throw Failure(ExitCode::file, fmt::format("there is no folder {} to put a file in", output_));
    }
}

}  // namespace belay::cli
