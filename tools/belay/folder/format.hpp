// A folder as a stream of entries. docs/command-protocol.md has the layout.
//
// An entry has a plain name, never a path: what follows a `folder` entry is inside it, until its `end`.
#pragma once

#include "files/attributes.hpp"

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace belay::cli {

/// How many folders may lie inside one another, the outermost included. Each costs up to two descriptors.
constexpr std::size_t deepest_nesting = 256;

enum class EntryKind : std::uint8_t { file = 1, folder, link, end };

struct Entry {
    EntryKind kind;
    std::string name{};
    Attributes attributes{};
    std::uint64_t size = 0;  ///< Of a file's contents, which follow the entry.
    std::string target{};    ///< Of a link.
};

/// The bytes of `entry`, without a file's contents.
std::string encode_entry(const Entry& entry);

/// Puts entries together from bytes that arrive in any pieces.
class EntryDecoder {
public:
    /// Takes from the front of `bytes` up to the end of an entry, and gives it if it is complete. Its name
    /// is plain. Throws ExitCode::peer for one that is malformed.
    std::optional<Entry> take(std::span<const std::byte>& bytes);

private:
    bool gather(std::span<const std::byte>& bytes, std::size_t total);

    std::string gathered_;
};

/// Throws ExitCode::peer.
[[noreturn]] void throw_malformed_folder(std::string_view fault);

}  // namespace belay::cli
