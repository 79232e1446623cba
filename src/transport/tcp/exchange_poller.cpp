#include "transport/tcp/exchange_poller.hpp"

namespace belay::detail {

namespace {

// Leaving the epoll set and joining it again cost about what this many exchanges save.
constexpr unsigned exchanges_before_polling = 16;
// Any more is bulk data, which counts whether or not it is answered.
constexpr std::size_t largest_exchange = 32 * kibibyte;
constexpr unsigned most_empty_reads = 256;
constexpr unsigned reads_per_descriptor_check = 8;

}  // namespace

void ExchangePoller::on_read(std::size_t size) noexcept {
    const std::uint64_t previous = std::exchange(last_read_turn_, loop_.turns());
    const bool brisk = previous >= loop_.spinning_since() && loop_.turns() - previous < most_empty_reads;
    const bool answered = std::exchange(answered_, false);
    note_size(size);
    exchanges_ = brisk && (answered || small_reads_ < small_reads_amid_bulk) ? exchanges_ + 1 : 0;
    if (exchanges_ < exchanges_before_polling || std::exchange(loop_.polls_a_socket, true)) return;
    holds_place_ = true;
    exchanges_ = empty_reads_ = 0;
    watch_.stop();
    loop_.wake(*this);
}

std::size_t ExchangePoller::poll() {
    const std::size_t size = read_();
    if (size != 0) note_size(size);
    if (++reads_ % reads_per_descriptor_check == 0 || size > largest_exchange) loop_.check_descriptors_soon();
    empty_reads_ = size == 0 ? empty_reads_ + 1 : 0;
    if (active() && empty_reads_ >= most_empty_reads) hand_back();
    return size != 0 ? 1 : 0;
}

void ExchangePoller::note_size(std::size_t size) noexcept {
    small_reads_ = size > largest_exchange ? 0 : std::min(small_reads_ + 1, small_reads_amid_bulk);
}

bool ExchangePoller::hand_back() noexcept try {
    watch_.start(loop_.reactor(), socket_.get(), EPOLLIN);
    stop();
    loop_.expect_descriptors();
    return true;
} catch (const Exception&) {
    return false;
}

void ExchangePoller::stop() noexcept {
    unlink();
    if (std::exchange(holds_place_, false)) loop_.polls_a_socket = false;
}

}  // namespace belay::detail
