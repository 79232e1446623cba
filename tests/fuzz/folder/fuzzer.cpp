// Unpacks a folder from any bytes, in any pieces, inside a temporary folder whose links lead out of OUTPUT.
//
// An input is a byte of choices, a byte that sets the size of the pieces, and the stream.
#include "fuzzer.hpp"

#include "folder/format.hpp"
#include "folder/output_folder.hpp"
#include "folder/picture.hpp"
#include "support/failure.hpp"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <string>

namespace belay::fuzz {
namespace {

using namespace cli;

enum Choice : std::uint8_t { joins_existing = 1, preserves_permissions = 2, is_abandoned = 4 };

constexpr std::size_t longest_path = 3000;  // a Picture works by paths, which must fit in PATH_MAX

/// On a disk, nearly all of the time goes on waiting for it.
std::filesystem::path fast_temporary_folder() {
    return ::access("/dev/shm", W_OK) == 0 ? "/dev/shm" : std::filesystem::temp_directory_path();
}

/// A temporary folder, with `output` and `outside` in it.
class Sandbox {
public:
    explicit Sandbox(bool with_tree) {
        check(::mkdtemp(root_.data()) != nullptr, "a temporary folder can be made");
        before_ = {{"output", {S_IFDIR}}, {"outside", {S_IFDIR}}, {"outside/a", {S_IFREG, "precious"}}};
        if (with_tree) {
            before_.insert({{"output/tree", {S_IFDIR}},
                            {"output/tree/a", {S_IFREG, "old"}},
                            {"output/tree/b", {S_IFDIR}},
                            {"output/tree/b/a", {S_IFLNK, path("outside/a")}},
                            {"output/tree/c", {S_IFLNK, path("outside")}}});
        }
        paint(before_, root_);
    }
    Sandbox(const Sandbox&) = delete;
    Sandbox& operator=(const Sandbox&) = delete;
    ~Sandbox() { std::filesystem::remove_all(root_); }

    std::string path(const std::string& inside) const { return root_ + '/' + inside; }
    const Picture& before() const { return before_; }
    Picture now() const { return take_picture(root_); }

private:
    std::string root_ = fast_temporary_folder() / "belay-fuzz-XXXXXX";
    Picture before_;
};

void append_entry(Blob& stream, const Entry& entry) {
    const std::string bytes = encode_entry(entry);
    append(stream, std::as_bytes(std::span(bytes)));
}

/// What an input asks for, found without touching a file.
struct Reading {
    Blob stream;       // the input, with its links redirected so that not even a bug leaves the sandbox
    Picture picture;   // of what it holds
    bool well_formed;  // as far as the format goes
};

Reading read_stream(View rest, const Sandbox& sandbox) {
    Reading reading{{}, {{"output/tree", {S_IFDIR}}}, true};
    std::vector<std::string> folders{"output/tree"};
    EntryDecoder decoder;
    while (!rest.empty() && !folders.empty() && folders.back().size() < longest_path) {
        const View start = rest;
        std::optional<Entry> entry;
        try {
            entry = decoder.take(rest);
        } catch (const Failure&) {
            // The unpacker gets these bytes too, and must refuse them.
        }
        if (!entry) {
            append(reading.stream, start);
            break;
        }
        const std::string encoded = encode_entry(*entry);
        check(same(start.first(start.size() - rest.size()), std::as_bytes(std::span(encoded))),
              "an entry is encoded as it was decoded");
        check(entry->name != ".." && entry->name.find('/') == std::string::npos, "a name is no path");

        if (entry->target.find_first_of("/.") != std::string::npos) {
            entry->target = sandbox.path(entry->target.ends_with('a') ? "outside/a" : "outside");
        }
        Input after(rest);
        const View contents = after.bytes(entry->size);
        rest = after.rest();
        append_entry(reading.stream, *entry);
        append(reading.stream, contents);

        const std::string path = folders.back() + '/' + entry->name;
        if (entry->kind == EntryKind::end) {
            folders.pop_back();
            continue;
        }
        Node node{S_IFREG, std::string(reinterpret_cast<const char*>(contents.data()), contents.size())};
        if (entry->kind == EntryKind::link) node = {S_IFLNK, entry->target};
        if (entry->kind == EntryKind::folder) {
            node = {S_IFDIR};
            folders.push_back(path);
        }
        reading.well_formed &=
            reading.picture.emplace(path, node).second && folders.size() <= deepest_nesting;
    }
    if (folders.empty()) append(reading.stream, rest);
    reading.well_formed &= folders.empty() && rest.empty();
    return reading;
}

bool clashes(const Picture& arriving, const Picture& present) {
    return std::ranges::any_of(present, [&](const auto& old) {
        const auto found = arriving.find(old.first);
        return found != arriving.end() && (found->second.type == S_IFDIR) != (old.second.type == S_IFDIR);
    });
}

/// Returns whether it was committed.
bool unpack(Input stream, std::size_t piece_size, std::uint8_t choices, const Sandbox& sandbox) {
    const Description folder{.kind = Description::Kind::folder, .attributes = Attributes{0755, {}}};
    const PermissionRule rule{.umask = 022, .preserve = (choices & preserves_permissions) != 0};
    try {
        OutputFolder output(Directory(sandbox.path("output"), "output"), "tree", folder, rule);
        while (!stream.empty()) output.write(stream.bytes(piece_size));
        if ((choices & is_abandoned) != 0) return false;
        output.commit();
        return true;
    } catch (const Failure&) {
        return false;
    }
}

Blob make_seed(std::uint8_t choices, const std::vector<Entry>& entries) {
    Blob seed = blob_of(choices, std::uint8_t{7});
    for (const Entry& entry : entries) {
        append_entry(seed, entry);
        seed.resize(seed.size() + entry.size, std::byte{'x'});
    }
    append_entry(seed, {EntryKind::end});
    return seed;
}

}  // namespace

std::vector<Blob> make_seeds() {
    const Entry end{EntryKind::end}, file{EntryKind::file, "a", {06755, {1, 2}}, 5};
    const auto folder = [](const char* name) { return Entry{EntryKind::folder, name, {02500, {}}}; };
    const auto link = [](const char* name, const char* to) {
        return Entry{EntryKind::link, name, {}, 0, to};
    };
    const std::vector<std::vector<Entry>> streams{
        {},
        {file, folder("b"), file, folder("d"), end, end, link("c", "b")},
        {folder("c"), file, end},
        {link("d", "../outside"), folder("d"), file, end},
        {link("a", "../outside/a"), file},
        {folder(".."), file, end},
        {end, file},
    };
    std::vector<Blob> seeds;
    for (const std::vector<Entry>& entries : streams) {
        seeds.push_back(make_seed(preserves_permissions, entries));
        seeds.push_back(make_seed(joins_existing, entries));
    }
    return seeds;
}

void run(Input input) {
    const auto choices = input.take();
    const std::size_t piece_size = std::size_t{1} + input.take();
    const Sandbox sandbox((choices & joins_existing) != 0);
    Reading reading = read_stream(input.rest(), sandbox);

    const bool committed = unpack(Input(reading.stream), piece_size, choices, sandbox);
    const bool acceptable = reading.well_formed && !clashes(reading.picture, sandbox.before());
    check(committed == (acceptable && (choices & is_abandoned) == 0),
          "just the acceptable folders are committed");
    if (!committed) reading.picture.clear();
    reading.picture.insert(sandbox.before().begin(), sandbox.before().end());
    check(sandbox.now() == reading.picture, "a commit adds what was sent, and nothing else ever changes");
}

}  // namespace belay::fuzz
