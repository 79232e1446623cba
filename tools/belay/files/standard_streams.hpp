// What `-` stands for. A call that waits for the other program ends when its BlockingCall is cancelled.
#pragma once

#include "files/payload.hpp"
#include "support/descriptor.hpp"

#include <string_view>

namespace belay::cli {

constexpr std::string_view standard_stream_path = "-";

/// Whether `path` is another name for the pipe or file on standard input, as /dev/stdin is.
bool is_standard_input(const std::string& path);

class StandardInput final : public Source {
public:
    StandardInput();

    Description describe() const override { return {.kind = Description::Kind::stream}; }
    /// Waits only for the first byte, so that what a slow program writes is passed on promptly.
    std::size_t read(std::span<std::byte> bytes) override;
    bool may_stall() const override { return true; }
    bool is_terminal() const override { return ::isatty(STDIN_FILENO) == 1; }

private:
    bool ended_ = false;  // a terminal says so only once
};

class StandardOutput final : public Sink {
public:
    /// From here on, whatever else the process prints goes to standard error. That includes UCX's log.
    StandardOutput();

    /// Returns early if the reader is slow, so that the caller sees its progress.
    std::size_t write(std::span<const std::byte> bytes) override;
    void sync() override;
    void commit() override {}
    bool may_stall() const override { return true; }
    bool is_terminal() const override { return ::isatty(output_.get()) == 1; }

private:
    Descriptor output_;
};

}  // namespace belay::cli
