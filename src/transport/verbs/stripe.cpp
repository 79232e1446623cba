#include "transport/verbs/stripe.hpp"

#include "transport/verbs/verbs_link.hpp"

namespace belay::detail::verbs {

namespace {

Settings without_receives(Settings settings) noexcept {
    settings.receives = 1;  // Some devices refuse a queue of none.
    return settings;
}

}  // namespace

// The link has set room aside in the completion queue for all of its queue pairs.
Stripe::Stripe(VerbsLink& link)
    : queue_pair(link.queue_pair_.route(), link.completions_->get(), link.options_,
                 without_receives(link.queue_pair_.settings())),
      send_queue(queue_pair, link.completions_->join(*this, 0), 0),
      windows(link.loop_, link.device_, send_queue, [this] { post(); }),
      failure_watch(queue_pair, std::bind_front(&VerbsLink::lose, &link)),
      link_(link) {
    link.monitor_->add(failure_watch);
}

Stripe::~Stripe() { link_.completions_->leave(send_queue.id(), 0); }

void Stripe::post() noexcept {
    if (link_.stopped_) return;
    windows.add_waiting(0);
    if (!send_queue.has_unposted()) return;
    send_queue.post();
    link_.on_posted();
    if (send_queue.failure() != 0)
        link_.lose_soon(device_failure(link_.device_.name(), "post work", send_queue.failure()));
}

void Stripe::on_completion(const ibv_wc& completion) {
    if (link_.stopped_) return;
    send_queue.retire(send_queue.succeeded_by(completion),
                      [this](const SendQueue::Receipt& receipt, std::size_t index) {
                          if (receipt.context != nullptr) link_.rail_.on_succeeded(receipt, index);
                          if (receipt.changes_window) windows.on_succeeded();
                      });
    if (link_.events_ == nullptr) return link_.on_early_completion(completion.status);
    if (completion.status != IBV_WC_SUCCESS) return link_.fail(completion.status, send_queue);
    post();
    link_.rail_.announce_progress();
}

}  // namespace belay::detail::verbs
