// A store of blobs over RPC, served by a thread on each core. Run it as two processes:
//
//     example_blob_server server 127.0.0.1:7471
//     example_blob_server client 127.0.0.1:7471
#include <belay/rpc.hpp>
#include <belay/when_all.hpp>

#include <algorithm>
#include <array>
#include <iostream>
#include <map>
#include <mutex>
#include <semaphore>

using namespace std::chrono_literals;
namespace rpc = belay::rpc;

// ---- The server

// A Buffer may be used on any thread and with any worker, so the threads share blobs without copying them.
class Store {
public:
    void put(std::string key, belay::Buffer blob) {
        const std::lock_guard lock(mutex_);
        blobs_[std::move(key)] = std::move(blob);
    }
    belay::Buffer find(const std::string& key) {
        const std::lock_guard lock(mutex_);
        const auto found = blobs_.find(key);
        return found != blobs_.end() ? found->second : belay::Buffer();
    }

private:
    std::mutex mutex_;
    std::map<std::string, belay::Buffer> blobs_;
};

// The request is the key, and the caller lends the blob.
belay::Task<rpc::Reply> put(belay::Worker& worker, Store& store, rpc::Request request) {
    constexpr std::size_t largest_blob = 64 << 20;
    if (request.regions.size() != 1 || request.regions[0].size() > largest_blob) {
        co_return belay::Error(belay::Errc::invalid_argument, "put takes one attachment, of at most 64 MiB");
    }
    const belay::Buffer blob = worker.allocate_for_overwrite(request.regions[0].size());
    co_await request.connection.read(blob, request.regions[0]);  // if the call is cancelled, it ends here
    store.put(std::string(request.body.text()), blob);
    co_return {};
}

// The caller reads a large blob straight from the store. A put may replace it meanwhile, but not free it.
belay::Task<rpc::Reply> get(Store& store, rpc::Request request) {
    const std::string key(request.body.text());
    if (belay::Buffer blob = store.find(key)) co_return blob;
    co_return belay::Error(belay::Errc::invalid_argument, "there is no blob named " + key);
}

belay::Task<rpc::Reply> stop(std::counting_semaphore<>& stopping) {
    stopping.release();
    co_return {};
}

void serve(std::string_view address) {
    Store store;
    std::counting_semaphore<> stopping(0);
    rpc::ServerGroup group(address, [&](belay::Worker& worker, rpc::Server& server) {
        server.add("put", [&](rpc::Request request) { return put(worker, store, std::move(request)); });
        server.add("get", [&](rpc::Request request) { return get(store, std::move(request)); });
        server.add("stop", [&](rpc::Request) { return stop(stopping); });
    });
    std::cout << "listening on " << group.address() << '\n';
    stopping.acquire();
    std::cout << (group.stop() ? "stopped" : "stopped, with calls cut short") << '\n';
}

// ---- The client

// Each of the two connections may have reached another thread.
belay::Task<> store_and_check(belay::Worker& worker, rpc::Channel writer, rpc::Channel reader,
                              std::size_t size) {
    const std::string key = "blob-" + std::to_string(size);
    const belay::Buffer blob = worker.allocate_for_overwrite(size);
    std::ranges::generate(blob.mutable_bytes(), [next = size]() mutable { return std::byte(next++ % 251); });

    const std::array lent{rpc::Attachment(blob, {.access = belay::Access::read})};
    co_await writer.call("put", key, {.timeout = 60s, .lend = lent});
    const belay::Message copy = co_await reader.call("get", key, {.timeout = 60s});
    if (!std::ranges::equal(copy.bytes(), blob.bytes())) throw std::runtime_error(key + " came back changed");
    std::cout << key << " came back whole\n";
}

belay::Task<> use(belay::Worker& worker, std::string address) {
    rpc::Channel writer(worker, address), reader(worker, address);  // They reconnect by themselves.
    const auto check = [&](std::size_t size) { return store_and_check(worker, writer, reader, size); };
    co_await when_all(check(0), check(100), check(1'000'000));
    std::cout << "connected over " << writer.connection().info().transport << '\n';

    const belay::Result<belay::Message> missing = co_await reader.call("get", "nonesuch").result();
    if (!missing) std::cout << missing.error().message() << '\n';
    co_await reader.call("stop");
}

int main(int argc, char** argv) try {
    const std::string_view role = argc == 3 ? argv[1] : "";
    std::cout << std::unitbuf;
    if (role == "server") {
        serve(argv[2]);
    } else if (role == "client") {
        belay::Worker worker;
        worker.run(use(worker, argv[2]));
    } else {
        std::cerr << "usage: " << argv[0] << " server|client HOST:PORT\n";
        return 2;
    }
    return 0;
} catch (const std::exception& error) {
    std::cerr << argv[0] << ": " << error.what() << '\n';
    return 1;
}
