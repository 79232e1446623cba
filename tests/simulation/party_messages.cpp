#include "simulation/party.hpp"

namespace belay::test {

// A tag is twice the message's number, plus a bit for filters to choose by.

void Party::send() {
    const std::size_t size = pick(std::size_t{2} << pick(12));
    message_sizes_.push_back(size);
    const Tag tag{(2 * message_sizes_.size()) + pick(2)};
    Deliveries& deliveries = messages_[tag.value % 2];
    deliveries.on_sent(tag.value);

    Block& block = new_block(size);
    write_pattern(block.memory().mutable_bytes(), tag.value);
    Operation<void> sending;
    if (pick(4) == 0) {
        sending = connection_.send(block.contents(), tag);
        block.reuse();
    } else {
        const Buffer whole = block.handle();
        const std::size_t split = pick(size + 1);
        const std::array parts{whole.slice(0, split), whole.slice(split, size - split)};
        sending = pick(3) == 0 ? connection_.send(parts, tag) : connection_.send(whole, tag);
    }
    toss("send", std::move(sending), nullptr,
         [this, &deliveries, &block, tag](Fate fate, void*, const Error*) {
             deliveries.on_fate(tag.value, fate);
             commons_.ledger.reuse_when_idle(block);
         });
}

void Party::receive() {
    if (!awaits_.message && pick(4) == 0) {
        if (const std::optional<Message> message = connection_.try_receive()) on_message(*message);
        return;
    }
    wait_for<Message>(
        "receive", awaits_.message,
        [this] { return pick(4) == 0 ? connection_.receive({pick(2), 1}) : connection_.receive(); },
        [this](const Message& message) { on_message(message); });
}

void Party::on_message(const Message& message) {
    peer_->messages_[message.tag() % 2].on_arrival(message.tag());
    insist(has_pattern(message.bytes(), peer_->message_sizes_[(message.tag() / 2) - 1], message.tag()));
}

}  // namespace belay::test
