// The two ends of what a transfer carries: a stream of bytes, whatever it stands for.
#pragma once

#include "files/attributes.hpp"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

namespace belay::cli {

/// What a sender has.
struct Description {
    enum class Kind { file, stream, folder };

    Kind kind;
    std::uint64_t size = 0;  ///< Exact for a file, an estimate for a folder, and zero for a stream.
    std::optional<Attributes> attributes{};
    std::string name{};  ///< A plain name, or empty if there is none.
};

/// Every failure is ExitCode::file, and names the file.
class Source {
public:
    virtual ~Source() = default;

    virtual Description describe() const = 0;
    /// Returns how much it filled, which is zero only at the end. A file fills as much as it has left.
    virtual std::size_t read(std::span<std::byte> bytes) = 0;
    /// Throws if what was read is of no version that ever existed.
    virtual void check_unchanged() const {}
    /// Whether another program decides how long read() takes.
    virtual bool may_stall() const { return false; }
    virtual bool is_terminal() const { return false; }
};

/// Every failure is ExitCode::file and names the file, unless the bytes themselves are at fault.
class Sink {
public:
    virtual ~Sink() = default;

    /// Returns how many of `bytes` it took, which is at least one.
    virtual std::size_t write(std::span<const std::byte> bytes) = 0;
    /// Waits for the disk, which is when some file systems report their errors.
    virtual void sync() = 0;
    /// Puts what was written in its place. Until it succeeds, what was there is untouched.
    virtual void commit() = 0;
    /// Whether another program decides how long write() takes.
    virtual bool may_stall() const { return false; }
    virtual bool is_terminal() const { return false; }
};

}  // namespace belay::cli
