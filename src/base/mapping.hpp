#pragma once

#include <belay/detail/export.hpp>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"

#include <string>
#include <utility>

namespace belay::detail {

std::size_t page_size() noexcept;
constexpr std::size_t huge_page_size = 2 * mebibyte;

/// The kernel's choice for one of its settings of transparent huge pages, such as "enabled". It is empty if
/// there is no such setting.
std::string huge_page_policy(std::string_view setting);

enum class Pages { ordinary, reserved_huge };

/// Makes a zeroed memfd that nobody can shrink. On failure the result is empty, with errno set.
Descriptor make_memory_file(const char* name, std::size_t size, Pages pages = Pages::ordinary);

/// Whether touching `address` would raise SIGBUS, as it does past the end of a mapped file. Before Linux 5.14
/// the answer is always no.
bool is_past_end_of_file(const std::byte* address) noexcept;
/// Whether no file is behind any of `memory`. This is slow.
bool is_anonymous(ConstBytes memory);

/// Owns a readable and writable mapping. One that could not be made is empty, with errno set. One of whole
/// huge pages starts at one.
class BELAY_API Mapping {
public:
    Mapping() noexcept = default;
    Mapping(Mapping&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
    Mapping& operator=(Mapping other) noexcept {
        std::swap(bytes_, other.bytes_);
        return *this;
    }
    ~Mapping();

    static Mapping anonymous(std::size_t size) noexcept;
    /// Maps all of a memfd. It refuses one that could shrink, as that would let a peer raise SIGBUS here.
    static Mapping shared(const Descriptor& file) noexcept;

    /// Asks for transparent huge pages, unless it is so small that one would be most of it.
    void advise_huge_pages() const noexcept;

    explicit operator bool() const noexcept { return !bytes_.empty(); }
    Bytes bytes() const noexcept { return bytes_; }

private:
    Mapping(int flags, int fd, std::size_t size) noexcept;

    Bytes bytes_;
};

}  // namespace belay::detail
