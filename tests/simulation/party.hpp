#pragma once

#include "simulation/juggler.hpp"
#include "simulation/plot.hpp"

namespace belay::test {

/// What the parties of one program share.
struct Commons {
    explicit Commons(const SimulationOptions& options) : simulation(options) {}

    std::uint64_t pick(std::uint64_t count) { return simulation.random(count); }
    std::uint64_t tick() { return ++ticks; }

    Ledger ledger;
    Simulation simulation;
    std::uint64_t ticks = 0;
    bool short_of_memory = false;  ///< Whether `out_of_memory` is a fair answer.
    bool rails_fail = false;       ///< Whether `device_error` is one, for work that cannot be repeated.
    std::uint64_t operations = 0;
    std::map<std::string, std::uint64_t> outcomes;  ///< By operation and result.
};

/// One end of a connection, which makes calls at random and checks what comes of them against the model.
class Party {
public:
    Party(Commons& commons, Worker& worker, Connection connection);
    static void introduce(Party& one, Party& other);

    void act();
    void collect() { juggler_.collect(false); }

    /// From here on the connection may be gone.
    void doom() { doomed_ = peer_->doomed_ = true; }
    bool doomed() const { return doomed_; }
    /// Closes, aborts or drops the connection.
    void leave();
    /// Its worker has been killed or destroyed, and it makes no more calls.
    void on_worker_gone();

    // Winding down, in this order.

    /// Takes the results and the input that are in, and returns whether there were any.
    bool take_all();
    /// Insists that all that remains is waiting for input, and notes whether the connection still works.
    void stop();
    void drop_all();
    void check();

private:
    struct Lent {
        Plot* plot;
        Lease lease;
        bool awaits_notification = false;
    };
    struct Borrowed {
        Plot* plot;
        RemoteRegion region;
    };
    struct Notice {
        Plot* plot;
        std::size_t cell, write;
    };

    template <class T>
    void toss(const char* name, Operation<T> operation, const Plot* about,
              std::type_identity_t<Juggler::Report<T>> report);
    template <class T, class Take>
    void wait_for(const char* name, bool& waiting, const std::function<Operation<T>()>& next, Take take,
                  const Plot* about = nullptr);
    void judge(std::string_view call, const Error& error, const Plot* about) const;

    // party_messages.cpp
    void send();
    void receive();
    void on_message(const Message& message);

    // party_leases.cpp
    Plot* new_plot();
    LeaseOptions options_for(Plot& plot);
    void lend();
    void offer();
    void open();
    void request_region();
    void receive_region();
    void on_region(RemoteRegion& region);
    void hand_back();
    void receive_buffer();
    void on_buffer(const Buffer& buffer);
    void notification();
    void on_notification(std::uint32_t value);
    void end_lease();
    void drop_region();
    void peek();

    // party_transfers.cpp
    void write();
    void read();
    void add_one();

    std::uint64_t pick(std::uint64_t count) { return commons_.pick(count); }
    Block& new_block(std::size_t size) { return commons_.ledger.zeroed(worker_, size, pick(2) == 0); }
    /// The newest are the likeliest to be live.
    template <class T>
    auto recent(std::list<T>& items) {
        return std::prev(items.end(),
                         static_cast<std::ptrdiff_t>(1 + pick(std::min<std::size_t>(items.size(), 3))));
    }

    Commons& commons_;
    Worker& worker_;
    Connection connection_;
    Party* peer_ = nullptr;

    // What this party has sent, or lent.
    std::array<Deliveries, 2> messages_;  // by the last bit of the tag
    std::vector<std::size_t> message_sizes_;
    Deliveries offers_;
    std::uint64_t offer_count_ = 0;
    std::map<std::size_t, Plot> plots_;
    std::vector<Notice> notices_;

    std::list<std::shared_ptr<Lent>> leases_;
    std::list<Borrowed> regions_;
    struct {
        bool message = false, region = false, buffer = false, notification = false;
    } awaits_;
    std::map<std::string_view, int> unfinished_;

    bool doomed_ = false;
    bool gone_ = false;
    bool discarded_input_ = false;
    bool closed_cleanly_ = false;
    bool connected_to_the_end_ = false;
    Juggler juggler_;
};

template <class T>
void Party::toss(const char* name, Operation<T> operation, const Plot* about,
                 std::type_identity_t<Juggler::Report<T>> report) {
    ++commons_.operations;
    ++unfinished_[name];
    juggler_.toss<T>(std::move(operation), [this, name, about, report = std::move(report)](
                                               Fate fate, T* value, const Error* error) {
        --unfinished_[name];
        if (error != nullptr) judge(name, *error, about);
        constexpr std::array fates{" pending", " succeeded", " detached", " may have happened",
                                   " did nothing"};
        ++commons_.outcomes[std::string(name) + fates[static_cast<std::size_t>(fate)]];
        report(fate, value, error);
    });
}

// One at a time, so that the order in which things are taken is the order in which they arrived.
template <class T, class Take>
void Party::wait_for(const char* name, bool& waiting, const std::function<Operation<T>()>& next, Take take,
                     const Plot* about) {
    if (std::exchange(waiting, true)) return;
    toss(name, next(), about, [&waiting, take](Fate, T* value, const Error*) {
        waiting = false;
        if (value != nullptr) take(*value);
    });
}

}  // namespace belay::test
