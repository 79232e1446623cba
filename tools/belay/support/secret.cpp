#include "support/secret.hpp"

#include "support/console.hpp"
#include "support/failure.hpp"

#include <fmt/core.h>

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstdlib>

namespace belay::cli {
namespace {

constexpr std::size_t largest_secret = 65536;
constexpr std::string_view blank_letters = " \t\r\n";

std::string read_secret_to_end(int descriptor, const std::string& name) {
    std::string contents;
    std::array<char, 4096> chunk{};
    while (contents.size() <= largest_secret) {
        const ssize_t count = ::read(descriptor, chunk.data(), chunk.size());
        if (count < 0) throw_errno(ExitCode::file, "read", name);
        if (count == 0) return contents;
        contents.append(chunk.data(), static_cast<std::size_t>(count));
    }
    throw Failure(ExitCode::file, fmt::format("{} is too large, at over {} bytes; is it the right file?",
                                              name, largest_secret));
}

/// As Windows PowerShell's `>` writes it. The zero byte tells it from a random key that starts alike.
bool is_utf16(std::string_view contents) {
    return contents.size() >= 4 && ((contents.starts_with("\xff\xfe") && contents[3] == '\0') ||
                                    (contents.starts_with("\xfe\xff") && contents[2] == '\0'));
}

std::string read_secret_file(const std::string& path) {
    const std::string name = fmt::format("the secret file '{}'", path);
    const Descriptor file(::open(path.c_str(), O_RDONLY | O_CLOEXEC));
    if (!file) throw_errno(ExitCode::file, "open", name);
    std::string secret = read_secret_to_end(file.get(), name);
    if (is_utf16(secret)) throw Failure(ExitCode::file, name + " is in UTF-16; save it as UTF-8");

    // What editors add unasked.
    constexpr std::string_view byte_order_mark = "\xef\xbb\xbf";
    if (secret.starts_with(byte_order_mark)) secret.erase(0, byte_order_mark.size());
    if (secret.ends_with('\n')) secret.resize(secret.size() - (secret.ends_with("\r\n") ? 2 : 1));

    if (secret.find_first_not_of(blank_letters) == std::string::npos)
        throw Failure(ExitCode::file, name + " is empty or blank");
    return secret;
}

/// What is in a secret of text that its writer may not have meant to be. Empty if nothing is.
std::string_view likely_slip(std::string_view secret) {
    const auto is_blank = [](char letter) { return blank_letters.find(letter) != std::string_view::npos; };
    const auto is_binary = [&](char letter) {
        return static_cast<unsigned char>(letter) < ' ' && !is_blank(letter);
    };
    if (std::ranges::any_of(secret, is_binary)) return {};
    if (is_blank(secret.front()) || is_blank(secret.back())) return "the white space at its start or end";
    if (secret.find("BELAY_SECRET=") != std::string_view::npos) return "the words BELAY_SECRET=";
    const bool quoted = secret.front() == secret.back() && (secret.front() == '"' || secret.front() == '\'');
    return quoted ? "the quotation marks around it" : "";
}

}  // namespace

std::string read_secret(const SecretSource& source) {
    if (source.descriptor >= 0)
        return read_secret_to_end(Descriptor(source.descriptor).get(), "the parent's secret");
    const char* variable = std::getenv("BELAY_SECRET");
    if (!source.file && variable == nullptr) return {};

    std::string secret = source.file ? read_secret_file(*source.file) : variable;
    // More likely a script that failed to find the secret than a wish to let everybody in.
    if (secret.empty())
        throw Failure(ExitCode::usage, "BELAY_SECRET is empty; unset it to go without a secret");
    if (const std::string_view slip = likely_slip(secret); !slip.empty()) {
        print_warning(
            fmt::format("the secret in {} includes {}", source.file.value_or("BELAY_SECRET"), slip));
    }
    return secret;
}

Descriptor share_secret(const std::string& secret) {
    Descriptor file(::memfd_create("belay-secret", 0));
    if (!file ||
        ::pwrite(file.get(), secret.data(), secret.size(), 0) != static_cast<ssize_t>(secret.size())) {
        throw_errno(ExitCode::other, "pass on", "the secret");
    }
    return file;
}

}  // namespace belay::cli
