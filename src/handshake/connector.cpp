#include <belay/first_of.hpp>

#include "base/failure.hpp"
#include "base/log.hpp"
#include "connection/session.hpp"
#include "handshake/handshake.hpp"

namespace belay::detail {

namespace {

// After this, the next address of a host is dialled too, as RFC 8305 suggests.
constexpr Duration head_start = std::chrono::milliseconds(250);

/// A connection that nobody ends up taking is withdrawn, so that the server's user never sees it either.
class Connect final : public Outcome<Connection> {
public:
    Connect(Engine& engine, std::string_view greeting)
        : Outcome(&engine), engine_(engine), greeting_(greeting) {}

    void start(Address address) { task_ = engine_.spawn(run(std::move(address))); }

private:
    struct Dial {
        SocketAddress host;
        TimePoint deadline;  // For the handshake too.
        Operation<std::unique_ptr<Stream>> stream;
    };

    struct Untaken : Immovable {
        ~Untaken() {
            if (connection) Session::of(connection)->begin_close(true);
        }
        Connection connection;
    };

    ~Connect() override {
        if (const Connection* connection = untaken()) Session::of(*connection)->begin_close(true);
    }
    void on_cancel(Errc why) noexcept override {
        task_ = {};
        dials_.clear();
        stream_.reset();
        fail(Error(why));
    }

    Task<> run(Address address) {
        try {
            if (address.port == 0) raise(Errc::invalid_argument, "cannot connect to port 0");
            Transport* named = nullptr;
            if (!address.transport.empty()) named = co_await engine_.load_transport(address.transport);
            const std::vector<SocketAddress> hosts =
                co_await engine_.network->look_up(address.host, address.port);
            if (named != nullptr) co_await open_ahead(*named, hosts.front());
            untried_.assign(hosts.begin(), hosts.end());
            while (co_await dial_until_one_answers()) {
                const Dial& dial = dials_.front();
                Operation<void> attempt = limited(engine_.spawn(shake_hands(address)), dial.deadline);
                const Result<void> result = co_await attempt.result();
                if (result) co_return;
                note_failure(result.error(), dial.host, true);
                dials_.clear();
            }
        } catch (const Exception& exception) {
            error_ = exception.error();
        }
        dials_.clear();
        log(LogLevel::warning, "could not connect to {}, port {}: {}", address.host, address.port,
            error_->message());
        fail(error_->with(Effect::none));
    }

    // A library may take seconds to start, which neither end should count against the handshake's time.
    Task<> open_ahead(Transport& transport, SocketAddress host) {
        const std::optional<SocketAddress> local = local_address_towards(host);
        std::function<void()> opening = local ? transport.opening_at(*local) : nullptr;
        if (!opening) co_return;
        Operation<void> errand = engine_.errands.run(std::move(opening));
        static_cast<void>(co_await errand.result());  // The handshake tries again, and reports a failure.
    }

    // If this returns true, dials_ has just that one. Only one handshake runs at a time, so that the server's
    // user never sees a second connection.
    Task<bool> dial_until_one_answers() {
        while (!untried_.empty() || !dials_.empty()) {
            if (!untried_.empty()) dial_next();
            Operation<void> next_is_due = untried_.empty() ? Operation<void>() : engine_.sleep(head_start);
            FirstOfAwaiter first(dials_.size() + 1);
            for (Dial& dial : dials_) first.add(dial.stream);
            first.add(next_is_due);
            const std::size_t index = co_await std::move(first);
            if (index == dials_.size()) continue;

            std::swap(dials_[index], dials_.front());
            Result<std::unique_ptr<Stream>> stream = std::move(dials_.front().stream).take();
            if (stream) {
                stream_ = std::move(stream).value();
                for (; dials_.size() > 1; dials_.pop_back()) untried_.push_back(dials_.back().host);
                co_return true;
            }
            note_failure(stream.error(), dials_.front().host, false);
            dials_.erase(dials_.begin());
        }
        co_return false;
    }

    void dial_next() {
        const SocketAddress host = untried_.front();
        untried_.pop_front();
        const TimePoint deadline = engine_.deadline_after(engine_.options().handshake_timeout);
        dials_.push_back({host, deadline, limited(engine_.spawn(engine_.network->connect(host)), deadline)});
    }

    // The first transfer should find the other rails up.
    Task<> shake_hands(Address address) {
        const TimePoint deadline = dials_.front().deadline;
        Untaken made;
        {
            Handshake handshake(engine_, std::move(stream_), std::move(address));
            made.connection = co_await handshake.run_as_client(deadline, greeting_);
        }
        if (Operation<void> rails = Session::of(made.connection)->when_rails_tried()) {
            rails = limited(std::move(rails), engine_.deadline_after((deadline - engine_.now()) / 2));
            static_cast<void>(co_await rails.result());
        }
        succeed(std::exchange(made.connection, {}));
    }

    template <class T>
    Operation<T> limited(Operation<T> operation, TimePoint deadline) const {
        if (deadline == never) return operation;
        return std::move(operation).timeout(deadline - engine_.now());
    }

    // The error tells of every address. Its code is that of the first to be reached, or else of the last.
    void note_failure(Error error, const SocketAddress& host, bool reached) {
        if (error.code() == Errc::timed_out) {
            error = failure(
                Errc::timed_out, "{} {} within the Options::handshake_timeout of {} ms", host.to_string(),
                reached ? "is not Belay, or is stalled: it did not finish the handshake" : "did not answer",
                engine_.options().handshake_timeout / std::chrono::milliseconds(1));
        }
        if (error_)
            error =
                failure(code_of(reached_ ? *error_ : error), "{}; {}", cause_of(*error_), cause_of(error));
        error_ = error;
        reached_ = reached_ || reached;
    }

    Engine& engine_;
    std::string greeting_;
    std::deque<SocketAddress> untried_;
    std::vector<Dial> dials_;
    std::unique_ptr<Stream> stream_;
    std::optional<Error> error_;
    bool reached_ = false;
    Operation<void> task_;
};

}  // namespace

Operation<Connection> Engine::connect(std::string_view address, std::string_view greeting) {
    if (greeting.size() > max_greeting_size) {
        return failed<Connection>(
            this, failure(Errc::too_large, "a greeting of {} bytes is over the limit of {}", greeting.size(),
                          max_greeting_size));
    }
    auto state = make_ref<Connect>(*this, greeting);
    try {
        state->start(parse(address));
    } catch (const Exception& exception) {
        state->fail(exception.error());
    }
    return submitted(std::move(state));
}

}  // namespace belay::detail
