// A client of `belay receive` that is not `belay send`. It follows docs/command-protocol.md by hand.
//
//   odd_client ADDRESS silent COUNT     connects that often, prints "connected", and says nothing
//   odd_client ADDRESS leave            connects and closes
//   odd_client ADDRESS file NAME        announces an empty file
//   odd_client ADDRESS folder NAME      announces a folder, and sends standard input as its one chunk
//
// The last two print the receiver's refusal and exit with 1, or else exit with 0 before the commit.
#include <belay/belay.hpp>

#include <chrono>
#include <cstdint>
#include <iostream>
#include <iterator>
#include <string>
#include <vector>

namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t first_tag = 0x66696c65'0001'0000;
constexpr belay::Tag file_tag{first_tag}, failed_tag{first_tag + 6}, folder_tag{first_tag + 8};

int report(const belay::Message& answer) {
    if (answer.tag() != failed_tag.value) return 0;
    std::cout << answer.text() << '\n';
    return 1;
}

belay::Task<int> announce(belay::Worker& worker, belay::Connection receiver, bool is_folder,
                          std::string name) {
    const struct {
        std::uint64_t size = 0, seconds = 0;
        std::uint32_t nanoseconds = 0;
        std::uint16_t mode = 0755, name_size;
    } fixed{.name_size = static_cast<std::uint16_t>(name.size())};
    const std::string body = std::string(reinterpret_cast<const char*>(&fixed), sizeof fixed) + name;
    co_await receiver.send(body, is_folder ? folder_tag : file_tag);
    const belay::Message offer = co_await receiver.receive();
    if (offer.tag() == failed_tag.value || !is_folder) co_return report(offer);

    const std::string entries(std::istreambuf_iterator<char>(std::cin), {});
    const belay::RemoteRegion ring = co_await receiver.open(offer.load<belay::Token>());
    const auto notice = static_cast<std::uint32_t>(entries.size() * 8);
    receiver.write(worker.copy(entries), ring, {.notify = notice}).detach();
    const belay::Message answer = co_await receiver.receive();
    co_return report(answer);
}

}  // namespace

int main(int argc, char** argv) {
    const std::vector<std::string> words(argv + 1, argv + argc);
    const std::string& behaviour = words.at(1);
    belay::Worker worker;
    std::vector<belay::Connection> connections(behaviour == "silent" ? std::stoul(words.at(2)) : 1);
    for (belay::Connection& connection : connections) connection = worker.run(worker.connect(words[0]));

    if (behaviour == "leave") {
        worker.run(connections[0].close());
    } else if (behaviour == "silent") {
        std::cout << "connected\n" << std::flush;
        worker.run(worker.sleep(300s));
    } else {
        return worker.run(announce(worker, connections[0], behaviour == "folder", words.at(2)));
    }
}
