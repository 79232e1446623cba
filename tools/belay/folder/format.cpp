#include "folder/format.hpp"

#include "files/names.hpp"
#include "support/failure.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <climits>
#include <cstring>

namespace belay::cli {
namespace {

/// The name follows, and then `size` bytes: a file's contents, or a link's target.
struct EntryHeader {
    EntryKind kind;
    std::uint8_t name_size;
    std::uint16_t mode;
    std::uint32_t nanoseconds;
    std::int64_t seconds;
    std::uint64_t size;
};
static_assert(sizeof(EntryHeader) == 24 && std::endian::native == std::endian::little);

void check_header(const EntryHeader& header) {
    if (header.kind < EntryKind::file || header.kind > EntryKind::end) {
        throw_malformed_folder("an entry is of an unknown kind");
    }
    const bool size_fits = header.kind == EntryKind::link
                               ? header.size > 0 && header.size < PATH_MAX
                               : header.kind == EntryKind::file || header.size == 0;
    if (!size_fits) throw_malformed_folder("an entry has an impossible size");
}

void check_entry(const Entry& entry) {
    if (entry.kind == EntryKind::end ? !entry.name.empty() : !is_plain_name(entry.name)) {
        throw_malformed_folder(fmt::format("'{}' is not allowed as a name", entry.name.c_str()));
    }
    if (entry.target.find('\0') != std::string::npos) throw_malformed_folder("a link holds a zero byte");
    if (!entry.attributes.are_valid()) throw_malformed_folder("an entry has an impossible mode or time");
}

}  // namespace

std::string encode_entry(const Entry& entry) {
    const EntryHeader header{.kind = entry.kind,
                             .name_size = static_cast<std::uint8_t>(entry.name.size()),
                             .mode = static_cast<std::uint16_t>(entry.attributes.mode),
                             .nanoseconds = static_cast<std::uint32_t>(entry.attributes.modified.tv_nsec),
                             .seconds = entry.attributes.modified.tv_sec,
                             .size = entry.kind == EntryKind::link ? entry.target.size() : entry.size};
    return std::string(reinterpret_cast<const char*>(&header), sizeof header) + entry.name + entry.target;
}

std::optional<Entry> EntryDecoder::take(std::span<const std::byte>& bytes) {
    EntryHeader header{};
    if (!gather(bytes, sizeof header)) return std::nullopt;
    std::memcpy(&header, gathered_.data(), sizeof header);
    check_header(header);
    const std::size_t target_size = header.kind == EntryKind::link ? header.size : 0;
    if (!gather(bytes, sizeof header + header.name_size + target_size)) return std::nullopt;

    Entry entry{.kind = header.kind,
                .name = gathered_.substr(sizeof header, header.name_size),
                .attributes = {header.mode, {.tv_sec = header.seconds, .tv_nsec = header.nanoseconds}},
                .size = header.size - target_size,
                .target = gathered_.substr(sizeof header + header.name_size)};
    check_entry(entry);
    gathered_.clear();
    return entry;
}

bool EntryDecoder::gather(std::span<const std::byte>& bytes, std::size_t total) {
    if (gathered_.size() >= total) return true;
    const std::size_t count = std::min(bytes.size(), total - gathered_.size());
    gathered_.append(reinterpret_cast<const char*>(bytes.data()), count);
    bytes = bytes.subspan(count);
    return gathered_.size() == total;
}

void throw_malformed_folder(std::string_view fault) {
    throw Failure(ExitCode::peer, fmt::format("the sender's folder is malformed: {}", fault));
}

}  // namespace belay::cli
