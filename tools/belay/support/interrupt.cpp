#include "support/interrupt.hpp"

#include "support/failure.hpp"

#include <semaphore.h>

#include <atomic>
#include <csignal>
#include <cstdlib>
#include <thread>

namespace belay::cli {
namespace {

std::atomic<int> caught_signal{0};
sem_t signal_arrived;

void on_signal(int number) {
    caught_signal = number;
    sem_post(&signal_arrived);
}

void catch_once(int number) {
    struct sigaction action{};
    sigaction(number, nullptr, &action);
    if (action.sa_handler == SIG_IGN) return;  // as under nohup
    action.sa_handler = on_signal;
    action.sa_flags = SA_RESETHAND | SA_RESTART;
    sigaction(number, &action, nullptr);
}

std::stop_token start_catching() {
    sem_init(&signal_arrived, 0, 0);
    for (const int number : {SIGINT, SIGTERM, SIGHUP}) catch_once(number);

    // A signal handler may not request a stop itself: that takes locks.
    const std::stop_source source;
    std::thread([source] {
        while (caught_signal == 0) sem_wait(&signal_arrived);
        source.request_stop();
    }).detach();
    return source.get_token();
}

}  // namespace

std::stop_token interrupt_token() {
    static const std::stop_token token = start_catching();
    return token;
}

void survive_failed_writes() {
    for (const int number : {SIGPIPE, SIGXFSZ}) std::signal(number, SIG_IGN);
}

void throw_if_interrupted() {
    if (caught_signal != 0) throw Failure(ExitCode::interrupted, "interrupted");
}

void exit_by_interrupt() {
    std::raise(caught_signal);
    std::_Exit(static_cast<int>(ExitCode::interrupted) + caught_signal);  // process 1 survives the raise
}

}  // namespace belay::cli
