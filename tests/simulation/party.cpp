#include "simulation/party.hpp"

namespace belay::test {

Party::Party(Commons& commons, Worker& worker, Connection connection)
    : commons_(commons),
      worker_(worker),
      connection_(std::move(connection)),
      juggler_(commons.simulation, worker) {}

void Party::introduce(Party& one, Party& other) {
    one.peer_ = &other;
    other.peer_ = &one;
}

void Party::act() {
    if (gone_ || !connection_) return;
    static constexpr std::array calls{&Party::send,           &Party::send,           &Party::send,
                                      &Party::receive,        &Party::receive,        &Party::receive,
                                      &Party::receive,        &Party::lend,           &Party::open,
                                      &Party::open,           &Party::offer,          &Party::receive_region,
                                      &Party::receive_region, &Party::request_region, &Party::write,
                                      &Party::write,          &Party::write,          &Party::write,
                                      &Party::write,          &Party::write,          &Party::read,
                                      &Party::read,           &Party::read,           &Party::read,
                                      &Party::add_one,        &Party::add_one,        &Party::notification,
                                      &Party::notification,   &Party::hand_back,      &Party::receive_buffer,
                                      &Party::end_lease,      &Party::drop_region,    &Party::peek};
    const std::uint64_t choice = pick(calls.size() + 5);
    if (choice < calls.size()) return (this->*calls[choice])();
    if (choice > calls.size()) return juggler_.interrupt_one();
    toss("flush", connection_.flush(), nullptr, [](Fate, void*, const Error*) {});
}

void Party::judge(std::string_view call, const Error& error, const Plot* about) const {
    const auto is = [&error](Errc code) { return error.code() == code; };
    if (is(Errc::cancelled) || is(Errc::timed_out)) return;
    if (doomed_ && (is(Errc::closed) || is(Errc::peer_lost) || is(Errc::revoked))) return;
    if (is(Errc::revoked) && about != nullptr && about->may_have_ended) return;
    if (is(Errc::access_denied) && about != nullptr && !about->writable) return;
    if (is(Errc::out_of_memory) && commons_.short_of_memory) return;
    const bool repeatable = call != "fetch_add" && !commons_.short_of_memory;
    if (is(Errc::device_error) && error.effect() == Effect::unknown && commons_.rails_fail && !repeatable)
        return;
    give_up("nothing explains this error: " + error.message());
}

void Party::leave() {
    if (gone_ || !connection_) return;
    doom();
    discarded_input_ = true;
    switch (pick(4)) {
        case 0: return connection_.abort();
        case 1: connection_ = {}; return;
        default:
            toss("close", connection_.close(), nullptr, [this](Fate fate, void*, const Error*) {
                closed_cleanly_ = closed_cleanly_ || fate == Fate::succeeded;
            });
    }
}

void Party::on_worker_gone() {
    doom();
    gone_ = discarded_input_ = true;
}

bool Party::take_all() {
    const std::size_t before = juggler_.size();
    juggler_.collect(true);
    bool any = juggler_.size() < before;
    const auto take_from = [&any](auto next, auto take) {
        for (auto operation = next(); operation.ready(); operation = next()) {
            auto result = std::move(operation).take();
            if (!result) return;
            take(*result);
            any = true;
        }
    };
    if (gone_ || !connection_) return any;
    // Requested regions may be using up the room that messages are waiting for.
    regions_.remove_if([&](const Borrowed& borrowed) {
        if (borrowed.plot->block != nullptr || !commons_.short_of_memory) return false;
        return any = borrowed.plot->may_have_ended = true;
    });
    take_from([this] { return connection_.receive(); },
              [this](const Message& message) { on_message(message); });
    take_from([this] { return connection_.receive_region(); },
              [this](RemoteRegion& region) { on_region(region); });
    take_from([this] { return connection_.receive_buffer(); },
              [this](const Buffer& buffer) { on_buffer(buffer); });
    const auto notified = [this](std::uint32_t value) { on_notification(value); };
    take_from([this] { return connection_.notification(); }, notified);
    for (const auto& lent : leases_) take_from([&lent] { return lent->lease.notification(); }, notified);
    return any;
}

void Party::stop() {
    for (const auto& [call, count] : unfinished_) {
        const bool waits_for_the_peer =
            call.starts_with("receive") || call == "notification" || call == "ended";
        if (count > 0 && !waits_for_the_peer) give_up(std::string(call) + " never finishes");
    }
    juggler_.drop_all();
    if (gone_ || !connection_) return;
    Operation<RemoteRegion> probe = connection_.open(Token{});
    while (!probe.ready())
        insist(commons_.simulation.step(std::chrono::minutes(1)), "the peer does not answer");
    connected_to_the_end_ = std::move(probe).take().error().code() == Errc::revoked;
    insist(connected_to_the_end_ || doomed_, "the connection broke for no reason");
}

void Party::drop_all() {
    for (const RailStats& rail : connection_.rails()) {
        commons_.outcomes["rails given up"] += rail.failures;
        commons_.outcomes["bytes repeated"] += rail.bytes_repeated;
    }
    doom();
    juggler_.collect(true);
    leases_.clear();
    regions_.clear();
    connection_ = {};
}

void Party::check() {
    insist(juggler_.size() == 0, "an operation outlives its connection");
    const bool intact = connected_to_the_end_ && peer_->connected_to_the_end_;
    for (const Deliveries& messages : messages_)
        messages.check((intact || closed_cleanly_) && !peer_->discarded_input_);
    offers_.check(intact);
    for (auto& [size, plot] : plots_) {
        if (plot.block != nullptr) plot.on_seen(plot.block->contents(), commons_.tick(), true);
        plot.check();
        plot.notifications.check(intact && !plot.may_have_ended);
        insist(!intact || !plot.handed_back || plot.came_back, "memory that was handed back is lost");
    }
}

}  // namespace belay::test
