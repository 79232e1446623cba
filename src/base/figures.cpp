#include "base/figures.hpp"

namespace belay {

Counters& Counters::operator+=(const Counters& other) noexcept {
    for (const auto& figure : detail::counter_figures) this->*figure.field += other.*figure.field;
    return *this;
}

Stats& Stats::operator+=(const Stats& other) noexcept {
    for (const auto& figure : detail::worker_figures) this->*figure.field += other.*figure.field;
    unhandled_exceptions += other.unhandled_exceptions;
    totals += other.totals;
    return *this;
}

}  // namespace belay
