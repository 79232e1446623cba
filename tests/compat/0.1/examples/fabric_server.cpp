// A server that takes a value out of a client's memory and puts another in. See fabric_target.c.
#include <belay/fabric.hpp>

#include <iostream>
#include <string>

namespace fabric = belay::fabric;
using namespace std::chrono_literals;

// A context: it owns the memory of one transfer.
struct Value {
    std::string text;

    std::span<const std::byte> source() const { return std::as_bytes(std::span(text)); }
    std::span<std::byte> destination() {
        text.resize(12);
        return std::as_writable_bytes(std::span(text));
    }
};

int main(int argc, char** argv) try {
    // Values are freed without invalidate(), so their registrations must not be cached.
    fabric::Options options{.cache_entries = 0};
    if (argc > 1) options.endpoint.provider = argv[1];
    if (argc > 2) options.endpoint.bind_address = argv[2];
    fabric::Service service(options);

    std::string line;
    std::getline(std::cin, line);
    const fabric::Advertisement memory = fabric::Advertisement::parse(line).value();
    const fabric::ClientId client = 1;
    service.add_peer(client, memory.address);

    fabric::Request get(client, memory, fabric::Direction::from_client, Value{}, {.timeout = 10s});
    const fabric::Completion got = service.transfer(std::move(get)).wait();
    const fabric::Receipt read = got.outcome.value();
    std::cout << "read " << read.size << " bytes: " << got.context->text << '\n';

    fabric::Request put(client, memory, fabric::Direction::to_client, Value{"hello from Belay"},
                        {.timeout = 10s, .checksum = true});
    const fabric::Receipt wrote = service.transfer(std::move(put)).wait().outcome.value();
    std::cout << "wrote " << wrote.size << " bytes with CRC-32C " << std::hex << *wrote.crc32c << '\n';
} catch (const belay::Exception& exception) {
    std::cerr << exception.what() << '\n';
    return 1;
}
