// Calls for each module, and prints the log, which says where it was found or why it was not.
#include <belay/belay.hpp>
#include <belay/diagnostics.hpp>
#include <belay/fabric.hpp>
#include <belay/verbs.hpp>

#include <iostream>

namespace {

void attempt(auto call) {
    try {
        call();
    } catch (const belay::Exception& exception) {
        std::cout << exception.what() << '\n';
    }
}

}  // namespace

int main() {
    belay::set_log_sink([](belay::LogLevel /*level*/, std::string_view line) { std::cout << line << '\n'; },
                        belay::LogLevel::debug);
    std::cout << "version " << belay::version() << '\n';

    belay::Worker worker;
    belay::diagnose();
    attempt([] { belay::fabric::domains(); });
    attempt([&] { belay::verbs::listen(worker, "127.0.0.1:0"); });
}
