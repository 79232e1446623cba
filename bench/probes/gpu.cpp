// Measures GPU memory between two processes, against the same work in the same run.
//
//   belay_gpu_bench [MEBIBYTES [ROUNDS]]
#include "probe.hpp"

#include <belay/belay.hpp>
#include <belay/cuda.hpp>

#include <dlfcn.h>

#include <array>
#include <numeric>
#include <random>

namespace belay::bench {
namespace {

constexpr std::size_t page_size = 32 << 10;
const Options spinning{.polling = Polling::busy};

/// Calls CUDA's driver, which the library has loaded by then.
template <class... Arguments>
auto driver(const char* name) {
    const auto function =
        reinterpret_cast<int (*)(Arguments...)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), name));
    return [=](Arguments... arguments) {
        if (const int status = function(arguments...))
            throw std::runtime_error(fmt::format("{} failed with {}", name, status));
    };
}

/// What Belay is compared with: copies within this process, on a stream of its own.
class PlainCopies {
public:
    PlainCopies() {
        void* context = nullptr;
        driver<void**, int>("cuDevicePrimaryCtxRetain")(&context, 0);
        driver<void*>("cuCtxPushCurrent_v2")(context);
        driver<void**, unsigned, int>("cuStreamCreateWithPriority")(&stream_, 1, 0);
    }

    void copy(const Buffer& to, const Buffer& from, std::span<const Segment> segments) const {
        static const auto start = driver<void*, const void*, std::size_t, void*>("cuMemcpyAsync");
        static const auto wait = driver<void*>("cuStreamSynchronize");
        auto* const target = static_cast<char*>(cuda::mutable_data(to));
        const auto* const source = static_cast<const char*>(cuda::data(from));
        for (const Segment& part : segments)
            start(target + part.remote_offset, source + part.local_offset, part.size, stream_);
        wait(stream_);
    }

private:
    void* stream_ = nullptr;
};

// On each connection, it offers GPU memory and then host memory.
void lend_memory(std::size_t size, int pipe) {
    Worker worker(spinning);
    Listener listener = worker.listen("127.0.0.1:0");
    const std::string address = listener.address();
    checked(write(pipe, address.data(), address.size()), "write");
    const std::array memories{cuda::allocate(size), worker.allocate(size)};
    for (std::vector<Connection> clients;;) {
        clients.push_back(worker.run(listener.accept()));
        for (const Buffer& memory : memories) worker.run(clients.back().offer(memory));
    }
}

struct Borrowed {
    Borrowed(Worker& worker, const std::string& address)
        : connection(worker.run(worker.connect(address))),
          on_gpu(worker.run(connection.receive_region())),
          on_host(worker.run(connection.receive_region())) {}

    Connection connection;
    RemoteRegion on_gpu, on_host;
};

std::vector<Segment> scattered_pages(std::size_t size) {
    std::vector<std::size_t> sources(size / page_size);
    std::iota(sources.begin(), sources.end(), 0);
    std::vector targets = sources;
    std::mt19937 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp): every run is to have the same pages.
    std::ranges::shuffle(sources, random);
    std::ranges::shuffle(targets, random);
    std::vector<Segment> pages(sources.size());
    for (std::size_t i = 0; i < pages.size(); ++i)
        pages[i] = {sources[i] * page_size, targets[i] * page_size, page_size};
    return pages;
}

/// Times the two by turns, and prints the median speed of each, and the median of the rounds' ratios.
void compare(std::string_view row, double target, std::size_t size, int rounds,
             const std::function<void()>& ours, const std::function<void()>& reference) {
    ours();
    reference();
    std::vector<double> our_times, reference_times, ratios;
    for (int round = 0; round < rounds; ++round) {
        our_times.push_back(seconds_for(ours));
        reference_times.push_back(seconds_for(reference));
        ratios.push_back(reference_times.back() / our_times.back());
    }
    const double gigabytes = static_cast<double>(size) / 1e9;
    fmt::print("| {} | {:.1f} | {:.1f} | {:.2f} | {} |\n", row, gigabytes / median(our_times),
               gigabytes / median(reference_times), median(ratios), target);
}

void measure(std::size_t size, int rounds) {
    std::array<int, 2> ends{};
    checked(pipe(ends.data()), "pipe");
    const Child lender([&] { lend_memory(size, ends[1]); });
    close(ends[1]);
    std::array<char, 64> text{};
    const std::string address(text.data(), checked(read(ends[0], text.data(), text.size()), "read"));

    const Buffer source = cuda::allocate(size), target = cuda::allocate(size);
    Worker worker(spinning);
    const Buffer host = worker.allocate(size);
    std::ranges::fill(host.mutable_bytes(), std::byte{0x5a});
    Borrowed shm(worker, "shm://" + address), tcp(worker, "tcp://" + address);
    const PlainCopies plain;
    const std::array whole{Segment{0, 0, size}};
    const std::vector pages = scattered_pages(size);

    fmt::print("{} MiB on \"{}\", in {} paired rounds\n\n", size >> 20, cuda::devices().front().name, rounds);
    fmt::print("| Write | GB/s | Against, GB/s | Ratio | Wanted |\n|---|---|---|---|---|\n");
    const auto in_one_copy = [&] { plain.copy(target, source, whole); };
    const auto write_pages = [&] { worker.run(shm.connection.write_segments(source, shm.on_gpu, pages)); };
    compare(
        "shm, contiguous, against one cuMemcpyAsync", 0.9, size, rounds,
        [&] { worker.run(shm.connection.write(source, shm.on_gpu)); }, in_one_copy);
    compare("shm, 32 KiB pages, against one cuMemcpyAsync", 0.7, size, rounds, write_pages, in_one_copy);
    compare("shm, 32 KiB pages, against a call for each", 5, size, rounds, write_pages,
            [&] { plain.copy(target, source, pages); });
    compare(
        "tcp, staged, against host memory", 0.9, size, rounds,
        [&] { worker.run(tcp.connection.write(source, tcp.on_gpu)); },
        [&] { worker.run(tcp.connection.write(host, tcp.on_host)); });
}

}  // namespace
}  // namespace belay::bench

int main(int count, char** arguments) {
    using namespace belay::bench;
    return reporting_errors([=] {
        measure((count > 1 ? positive<std::size_t>(arguments[1]) : 1024) << 20,
                count > 2 ? positive<int>(arguments[2]) : 15);
    });
}
