#include "support/blocking_call.hpp"

#include <pthread.h>

#include <chrono>
#include <csignal>
#include <mutex>

namespace belay::cli {
namespace {

constexpr int nudge_signal = SIGURG;  // which is ignored by default, so nobody else relies on it

thread_local std::stop_token call_cancellation;

void let_nudges_interrupt_this_thread() {
    static std::once_flag installed;
    std::call_once(installed, [] {
        struct sigaction without_restart{};
        without_restart.sa_handler = [](int) {};
        ::sigaction(nudge_signal, &without_restart, nullptr);
    });
    sigset_t nudges;  // the mask is inherited, even across exec
    ::sigemptyset(&nudges);
    ::sigaddset(&nudges, nudge_signal);
    ::pthread_sigmask(SIG_UNBLOCK, &nudges, nullptr);
}

}  // namespace

BlockingCall::BlockingCall(Worker& worker, std::function<void()> function)
    : outcome_(worker.promise<void>()),
      thread_([this, function = std::move(function)](const std::stop_token& cancellation) {
          call_cancellation = cancellation;
          let_nudges_interrupt_this_thread();
          std::exception_ptr failure;
          try {
              function();
          } catch (...) {
              failure = std::current_exception();
          }
          returned_ = true;
          failure ? outcome_.fail(Error(failure)) : outcome_.set();
      }) {}

BlockingCall::~BlockingCall() {
    thread_.request_stop();
    // One signal would not do: it may arrive between the function's check and its system call.
    while (!returned_) {
        ::pthread_kill(thread_.native_handle(), nudge_signal);
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
    }
}

void throw_if_call_was_cancelled() {
    if (call_cancellation.stop_requested()) throw Exception(Error(Errc::cancelled));
}

}  // namespace belay::cli
