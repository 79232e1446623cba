#include "folder/picture.hpp"

#include "fuzzer.hpp"

#include <fstream>
#include <iterator>

namespace belay::fuzz {

namespace fs = std::filesystem;

Picture take_picture(const fs::path& root) {
    Picture picture;
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(root)) {
        struct stat status{};
        check(::lstat(entry.path().c_str(), &status) == 0, "what was made can be inspected");
        check((status.st_mode & (S_ISUID | S_ISGID)) == 0, "nothing becomes setuid or setgid");
        Node node{status.st_mode & S_IFMT};
        if (node.type == S_IFLNK) {
            node.contents = fs::read_symlink(entry);
        } else {
            fs::permissions(entry, fs::perms::owner_all);
        }
        if (node.type == S_IFREG) {
            std::ifstream file(entry.path(), std::ios::binary);
            node.contents.assign(std::istreambuf_iterator<char>(file), {});
        }
        picture[entry.path().native().substr(root.native().size() + 1)] = node;
    }
    return picture;
}

void paint(const Picture& picture, const fs::path& root) {
    for (const auto& [path, node] : picture) {
        if (node.type == S_IFDIR) fs::create_directories(root / path);
        if (node.type == S_IFLNK) fs::create_symlink(node.contents, root / path);
        if (node.type == S_IFREG) std::ofstream(root / path, std::ios::binary) << node.contents;
    }
}

}  // namespace belay::fuzz
