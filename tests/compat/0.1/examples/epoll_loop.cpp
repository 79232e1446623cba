// A worker inside a plain epoll loop, next to a descriptor of the program's own. It serves any number of
// `example_hand_back client`s, until Ctrl-C.
#include <belay/belay.hpp>

#include <sys/epoll.h>
#include <sys/signalfd.h>

#include <cerrno>
#include <csignal>
#include <cstdint>
#include <iostream>
#include <system_error>

belay::Task<> serve(belay::Connection client) {
    const belay::Buffer memory = co_await client.receive_buffer();
    std::cout << "a client wrote " << memory.load<std::uint64_t>() << '\n';
}

belay::Task<> accept_all(belay::Worker& worker, belay::Listener listener) {
    std::cout << "listening on " << listener.address() << '\n';
    belay::TaskGroup clients(worker);
    for (;;) clients.spawn(serve(co_await listener.accept()));
}

int checked(int result) {
    if (result < 0 && errno != EINTR) throw std::system_error(errno, std::generic_category());
    return result;
}

int main(int argc, char** argv) try {
    if (argc != 2) {
        std::cerr << "usage: " << argv[0] << " HOST:PORT\n";
        return 2;
    }
    std::cout << std::unitbuf;

    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    checked(sigprocmask(SIG_BLOCK, &signals, nullptr));
    const int interrupt = checked(signalfd(-1, &signals, SFD_CLOEXEC));

    belay::Worker worker;
    belay::Operation<void> server = worker.spawn(accept_all(worker, worker.listen(argv[1])));

    const int epoll = checked(epoll_create1(EPOLL_CLOEXEC));
    for (const int fd : {worker.fd(), interrupt}) {
        epoll_event event{.events = EPOLLIN, .data = {.fd = fd}};
        checked(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &event));
    }

    while (!server.ready()) {
        // Sleep only if the worker found nothing to do, and has agreed to signal what comes next.
        const bool idle = worker.poll() == 0 && worker.arm();
        epoll_event event{};
        if (checked(epoll_wait(epoll, &event, 1, idle ? -1 : 0)) == 1 && event.data.fd == interrupt) {
            std::cout << "interrupted\n";
            return 0;  // which cancels the server, and with it the task of each client
        }
    }
    std::move(server).take().value();  // throws what stopped it
} catch (const std::exception& error) {
    std::cerr << argv[0] << ": " << error.what() << '\n';
    return 1;
}
