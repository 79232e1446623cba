// The model that random programs are checked against. It knows nothing of Belay but its contract.
#pragma once

#include "simulation/ledger.hpp"

#include <map>
#include <set>

namespace belay::test {

/// What the program has learnt of an operation.
enum class Fate {
    pending,
    succeeded,
    detached,  ///< It will succeed if nothing goes wrong, and nobody will hear of it.
    unknown,   ///< It was dropped, or failed with Effect::unknown.
    nothing,   ///< It failed with Effect::none.
};

/// Things that each arrive once, if at all: messages, offers, notifications or buffers handed back.
class Deliveries {
public:
    explicit Deliveries(bool in_order = true) : in_order_(in_order) {}

    /// Ids rise in the order of sending.
    void on_sent(std::uint64_t id) { items_[id]; }
    void on_fate(std::uint64_t id, Fate fate) { items_.at(id).fate = fate; }
    void on_arrival(std::uint64_t id);

    /// `complete` says that nothing was left unread, and that no failure excuses a loss.
    void check(bool complete) const;

private:
    struct Item {
        Fate fate = Fate::pending;
        bool arrived = false;
    };

    bool in_order_;
    std::map<std::uint64_t, Item> items_;
    std::uint64_t latest_arrival_ = 0;
};

/// A piece of lent memory that is written and read as a whole. Times are the program's own ticks.
class Cell {
public:
    static constexpr std::size_t most_writes = 200;

    /// Every byte tells its write, and differs with its position. None is 0 or Block::reuse_mark.
    static void encode(std::span<std::byte> bytes, std::size_t write);

    bool full() const { return writes_.size() > most_writes; }
    std::size_t on_write(std::uint64_t now);
    void on_fate(std::size_t write, Fate fate, std::uint64_t now);
    /// Its notification has arrived.
    void on_landed(std::size_t write, std::uint64_t now);
    /// `contents` were read at some moments from `start` to `end`.
    void on_seen(Bytes contents, std::uint64_t start, std::uint64_t end);

    void check() const;

private:
    static constexpr std::uint64_t not_yet = UINT64_MAX;

    struct Write {
        std::uint64_t began = 0;
        std::uint64_t over = not_yet;  // finished or abandoned: from here on it never lands on a new write
        std::uint64_t landed = not_yet;
        bool did_nothing = false;
    };
    struct Sighting {
        std::size_t write;
        std::uint64_t start, end;
    };

    std::vector<Write> writes_{{0, 0, 0}};  // the first stands for the zeroes that it began with
    std::vector<Sighting> sightings_;
};

/// A word that begins at zero, and that atomics only ever add one to.
class Counter {
public:
    void on_submitted() { ++at_most_; }
    void on_fate(Fate fate, const std::uint64_t* previous);
    void on_final_value(std::uint64_t value) { final_value_ = value; }

    void check() const;

private:
    std::uint64_t at_most_ = 0;
    std::set<std::uint64_t> previous_values_;
    std::optional<std::uint64_t> final_value_;
};

}  // namespace belay::test
