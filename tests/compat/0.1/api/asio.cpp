// Every declaration of <belay/asio.hpp>. This is a program of its own, built for each flavour of Asio.
#include <belay/asio.hpp>

#include "check.hpp"

#ifdef BELAY_USE_BOOST_ASIO
namespace asio = boost::asio;
#endif

int main() {
    using namespace std::chrono_literals;
    asio::io_context io;
    belay::Worker worker;
    belay::AsioDriver driver(io, worker);

    int handlers = 0;
    belay::Promise<int> promise = worker.promise<int>();
    belay::Operation<void> watched = worker.sleep(1ms);
    driver.async(worker.sleep(1ms), [&](std::exception_ptr thrown) { handlers += thrown == nullptr; });
    driver.async(promise.operation(),
                 [&](std::exception_ptr thrown, int value) { handlers += !thrown && value == 3; });
    driver.async_result(worker.sleep(1h).timeout(1ms), [&](belay::Result<void> result) {
        handlers += result.error().code() == belay::Errc::timed_out;
    });
    driver.async_ready(watched, [&](std::exception_ptr thrown) { handlers += !thrown && watched.ready(); });
    promise.set(3);
    io.run();
    CHECK(handlers == 4);
}
