#include "interop/fabric/engine/intake.hpp"

namespace belay::fabric::detail {

void Intake::add_peer(ClientId client, const Address& address) {
    // Outside the lock, or submitters would wait while the endpoint is busy.
    auto peer = std::make_shared<Peer>(client, address, endpoint_.insert_peer(address));
    std::unique_lock lock(mutex_);
    const auto [known, added] = peers_.try_emplace(client, std::move(peer));
    if (added) return;
    const Address first = known->second->address;
    lock.unlock();

    endpoint_.remove_peer(address);
    if (first == address) return;
    failure(Errc::invalid_argument, "client {} has the address {} already; call remove_peer first", client,
            first.to_string())
        .raise();
}

std::future<void> Intake::remove_peer(ClientId client) {
    std::promise<void> done;
    std::future<void> future = done.get_future();
    std::unique_lock lock(mutex_);
    auto known = peers_.extract(client);
    if (known.empty() || collected_last_) {
        done.set_value();
    } else {
        mail_.removals.push_back({std::move(known.mapped()), std::move(done)});
        announce(lock);
    }
    return future;
}

std::optional<Error> Intake::submit(const std::shared_ptr<Job>& job) {
    const Order& order = job->order();
    if (!job->can_go(order.direction)) {
        return Error(Errc::invalid_argument,
                     order.direction == Direction::to_client
                         ? "a transfer to a client needs a context with source()"
                         : "a transfer from a client needs a context with destination()");
    }
    Tickets one(1);
    Ticket& ticket = one.front();
    ticket.job = job;
    ticket.deadline = after(Clock::now(), order.options.timeout);

    std::unique_lock lock(mutex_);
    if (const auto known = peers_.find(order.client); known != peers_.end()) ticket.peer = known->second;
    if (std::optional<Error> error = objection(order, ticket.peer.get())) return error;
    job->accept({ticket.peer, &ticket.peer->backlog});
    ++outstanding_;
    mail_.submitted.splice(mail_.submitted.end(), one);
    announce(lock);
    return std::nullopt;
}

std::optional<Error> Intake::objection(const Order& order, const Peer* peer) const {
    if (stop_by_) return service_stopped();
    if (peer == nullptr) {
        return failure(Errc::invalid_argument, "client {} is unknown; call add_peer first", order.client);
    }
    if (peer->address != order.advertisement.address) {
        return failure(Errc::invalid_argument, "client {} was added with the address {}, and advertises {}",
                       order.client, peer->address.to_string(), order.advertisement.address.to_string());
    }
    if (peer->backlog >= max_outstanding_) {
        return failure(Errc::queue_full,
                       "client {} has {} transfers outstanding (max_outstanding_per_client)", order.client,
                       max_outstanding_);
    }
    return std::nullopt;
}

void Intake::withdraw(std::shared_ptr<Job> job) {
    std::unique_lock lock(mutex_);
    if (collected_last_) return;
    mail_.withdrawn.push_back(std::move(job));
    announce(lock);
}

void Intake::close(TimePoint deadline) noexcept {
    std::unique_lock lock(mutex_);
    stop_by_ = std::min(deadline, stop_by_.value_or(never));
    announce(lock);
}

void Intake::announce(std::unique_lock<std::mutex>& lock) noexcept {
    news_ = true;
    const bool was_asleep = std::exchange(asleep_, false);
    lock.unlock();
    if (was_asleep) endpoint_.wake();
}

Intake::Mail Intake::collect() {
    const std::lock_guard lock(mutex_);
    news_ = asleep_ = false;
    mail_.stop_by = stop_by_;
    return std::exchange(mail_, {});
}

Intake::Mail Intake::collect_last() {
    const std::lock_guard lock(mutex_);
    collected_last_ = true;
    return std::exchange(mail_, {});
}

bool Intake::may_sleep() noexcept {
    const std::lock_guard lock(mutex_);
    asleep_ = !news_;
    return asleep_;
}

}  // namespace belay::fabric::detail
