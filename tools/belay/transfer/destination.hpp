#pragma once

#include "files/output_file.hpp"
#include "files/payload.hpp"

#include <filesystem>
#include <memory>
#include <string>

namespace belay::cli {

/// What OUTPUT stands for, which also depends on what arrives. Every failure is ExitCode::file.
class Destination {
public:
    /// Refuses an OUTPUT that could take nothing, before any sender is troubled.
    Destination(std::string output, bool preserve_permissions);

    /// Call it once. The sink lasts as long as this does.
    Sink& open_for(const Description& arriving);

private:
    void open_inside_folder(const Description& arriving);
    void open_as_output(const Description& arriving);

    std::string output_;              // as the user typed it
    std::filesystem::path resolved_;  // with the user's own links followed
    PermissionRule rule_;
    std::unique_ptr<OutputFile> file_;
    std::unique_ptr<Sink> other_;  // standard output, or a folder
};

}  // namespace belay::cli
