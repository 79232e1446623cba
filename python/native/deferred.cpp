#include "deferred.hpp"

#include "module.hpp"

#include <belay/log.hpp>

#include <atomic>
#include <string>

namespace belay::python {

namespace {

// It has no lock, since a fork could leave one held.
template <class Node>
class Pile {
public:
    void push(Node* node) noexcept {
        node->next = top_.load(std::memory_order_relaxed);
        while (!top_.compare_exchange_weak(node->next, node, std::memory_order_release)) {
        }
    }
    bool empty() const noexcept { return top_.load(std::memory_order_relaxed) == nullptr; }
    /// Returns the newest, which leads to the rest.
    Node* take_all() noexcept { return top_.exchange(nullptr, std::memory_order_acquire); }

private:
    std::atomic<Node*> top_{nullptr};
};

struct LogLine {
    LogLevel level;
    std::string text;
    LogLine* next = nullptr;
};

// An engine goes on logging in a program that never calls in.
constexpr std::size_t most_waiting_lines = 4096;

Pile<NeedsGil> doomed;
Pile<LogLine> log_lines;
std::atomic<std::size_t> lines_logged{0};

void queue_line(LogLevel level, std::string_view text) {
    if (lines_logged++ < most_waiting_lines) log_lines.push(new LogLine{level, std::string(text)});
}

nb::list take_log() {
    nb::list lines;
    if (const std::size_t count = lines_logged.exchange(0); count > most_waiting_lines) {
        const std::string text = std::to_string(count - most_waiting_lines) + " lines were dropped unread";
        lines.append(nb::make_tuple(to_string(LogLevel::warning), text));
    }
    for (LogLine* next = log_lines.take_all(); next != nullptr;) {
        const std::unique_ptr<LogLine> line(std::exchange(next, next->next));
        lines.append(nb::make_tuple(to_string(line->level), line->text));
    }
    lines.reverse();
    return lines;
}

}  // namespace

void destroy_later(NeedsGil* object) noexcept { doomed.push(object); }

void sweep() noexcept {
    while (!doomed.empty()) {
        const nb::error_scope exception_under_way;
        for (NeedsGil* next = doomed.take_all(); next != nullptr;) delete std::exchange(next, next->next);
    }
}

bool log_is_waiting() noexcept { return !log_lines.empty(); }

void bind_log(nb::module_& module) {
    module.def("capture_log", [] { set_log_sink(queue_line, LogLevel::debug); });
    module.def("take_log", take_log);
}

}  // namespace belay::python
