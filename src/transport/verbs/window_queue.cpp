#include "transport/verbs/window_queue.hpp"

namespace belay::detail::verbs {

void WindowQueue::bind_now(std::shared_ptr<Binding> binding) {
    binding->bound = true;
    ++binding->unfinished;
    changes_.insert(changes_.end() - static_cast<std::ptrdiff_t>(waiting_++),
                    {std::move(binding), IBV_WR_BIND_MW});
    add_next();
}

void WindowQueue::bind(std::shared_ptr<Binding> binding) {
    binding->bound = true;
    enqueue({std::move(binding), IBV_WR_BIND_MW});
}

void WindowQueue::invalidate(std::shared_ptr<Binding> binding) {
    enqueue({std::move(binding), IBV_WR_LOCAL_INV});
}

void WindowQueue::enqueue(Change change) {
    ++change.binding->unfinished;
    changes_.push_back(std::move(change));
    ++waiting_;
    on_waiting_();
}

void WindowQueue::add_waiting(std::size_t reserved) noexcept {
    while (has_waiting() && send_queue_.room() > reserved) add_next();
}

void WindowQueue::add_next() noexcept {
    const auto& [binding, opcode] = changes_[changes_.size() - waiting_--];
    ibv_send_wr& request = send_queue_.add(opcode, {}, {.changes_window = true});
    if (opcode == IBV_WR_BIND_MW) {
        request.bind_mw = {binding->window.get(), binding->key, binding->range};
    } else {
        request.invalidate_rkey = binding->key;
    }
    send_queue_.signal_next();
}

void WindowQueue::on_succeeded() noexcept {
    const auto [binding, opcode] = std::move(changes_.front());
    changes_.pop_front();
    --binding->unfinished;
    if (binding->waiter != nullptr) loop_.schedule(*binding->waiter);
    if (opcode != IBV_WR_LOCAL_INV) return;
    // The next bind names the window by this key, and libibverbs leaves it to us to keep that up to date.
    binding->window->rkey = binding->key;
    device_.keep_window(std::move(binding->window));
}

void WindowQueue::clear() noexcept {
    for (const Change& change : changes_) static_cast<void>(try_destroy(change.binding->window));
    changes_.clear();
    waiting_ = 0;
}

}  // namespace belay::detail::verbs
