#include "array.hpp"
#include "options.hpp"
#include "pending.hpp"
#include "stats.hpp"

#include <belay/kv.hpp>

namespace belay::python {

template <>
struct ToPython<kv::Outcome> {
    static nb::object from(const std::shared_ptr<Home>& /*home*/, kv::Outcome outcome) {
        return nb::cast(to_string(outcome));
    }
};

namespace {

struct KvEngine {
    KvEngine() = default;
    KvEngine(KvEngine&&) noexcept = default;
    ~KvEngine() {
        const WithoutGil lingering(engine && !home);
        engine.reset();
    }

    SweepLast sweep_last;
    std::shared_ptr<Home> home;  ///< It is set in a simulation, whose threadless workers only the GIL guards.
    std::unique_ptr<kv::Engine> engine;
};

struct KvPool {
    SweepLast sweep_last;
    kv::Pool pool;
};

KvEngine open_engine(nb::handle address, const nb::dict& given, std::optional<Home*> home) {
    const std::string where = text(address, "address");
    Keywords keywords(given);
    kv::EngineOptions options;
    keywords.read("advertise", options.advertise);
    keywords.read("max_jobs", options.max_jobs);
    keywords.read("max_waiting", options.max_waiting);
    keywords.read("max_remembered", options.max_remembered);
    Options for_worker = worker_options(keywords);
    keywords.finish();
    KvEngine opened;
    if (home) {
        opened.home = (*home)->shared_from_this();
        opened.engine = std::make_unique<kv::Engine>((*home)->worker(), where, options);
    } else {
        const WithoutGil starting;
        opened.engine = std::make_unique<kv::Engine>(where, std::move(for_worker), options);
    }
    return opened;
}

int axis_of(nb::handle value, std::string_view name) {
    int axis = 0;
    if (!nb::try_cast(value, axis)) raise_wrong_type(name, "the number of an axis", value);
    return axis;
}

// Each is (Buffer, type, element size, shape, strides).
KvPool register_tensors(KvEngine& self, const nb::tuple& given, nb::handle block_axis) {
    std::vector<kv::Tensor> tensors;
    for (const nb::handle each : given) {
        tensors.push_back({nb::cast<const Memory&>(each[0]).buffer, text(each[1], "a type"),
                           natural(each[2], "an element's size"), naturals(each[3], "a shape"),
                           naturals(each[4], "the strides")});
    }
    return {{}, self.engine->register_tensors(std::move(tensors), axis_of(block_axis, "block_axis"))};
}

std::optional<kv::Part> part_of(Maybe given, const std::string& name) {
    if (!given) return std::nullopt;
    if (!nb::isinstance<nb::sequence>(*given) || nb::len(*given) != 3)
        raise_wrong_type(name, "a tuple of (axis, start, stop)", *given);
    const nb::handle part = *given;
    return kv::Part{axis_of(part[0], "the axis of " + name), natural(part[1], "the start of " + name),
                    natural(part[2], "the stop of " + name)};
}

kv::Grant grant(const KvPool& self, nb::handle blocks, nb::handle access, Maybe lifetime, nb::handle claims,
                Maybe id, nb::handle stream) {
    constexpr std::size_t without_atomics = 3;
    const auto allowed = index_among(std::span(names_of<Access>).first(without_atomics), access, "access");
    const kv::GrantOptions options{static_cast<Access>(allowed), duration(lifetime, "lifetime"),
                                   natural(claims, "claims"), id ? text(*id, "id") : kv::new_id(),
                                   stream_at(stream)};
    if (options.id.empty()) raise_value_error("a grant's id must be from belay.kv.new_id(), and not empty");
    return self.pool.grant(naturals(blocks, "blocks"), options);
}

template <auto start>
kv::Transfer transfer(const KvPool& self, nb::handle ticket, nb::handle blocks, Maybe timeout,
                      Maybe positions, Maybe tensors, Maybe remote_part, Maybe local_part, bool last,
                      nb::handle stream) {
    kv::TransferOptions options{.timeout = duration(timeout, "timeout"),
                                .remote_part = part_of(remote_part, "remote_part"),
                                .local_part = part_of(local_part, "local_part"),
                                .last = last,
                                .stream = stream_at(stream)};
    if (positions) options.positions = naturals(*positions, "positions");
    if (tensors) options.tensors = {natural((*tensors)[0], "tensors"), natural((*tensors)[1], "tensors")};
    return (self.pool.*start)(text(ticket, "ticket"), naturals(blocks, "blocks"), std::move(options));
}

// Waits without the GIL, unless it is not to wait at all.
template <class Wait>
auto waiting(nb::handle seconds, Wait wait) {
    const Duration timeout = duration(seconds, "timeout");
    const SweepLast sweep_last;
    const WithoutGil released(timeout > Duration::zero());
    return wait(timeout);
}

nb::tuple tuple_of(const kv::Histogram& histogram) {
    const std::vector buckets(histogram.buckets.begin(), histogram.buckets.end());
    return nb::make_tuple(nb::tuple(nb::cast(buckets)), seconds_of(histogram.total));
}

nb::dict dict_of(const kv::Outcomes& outcomes) {
    nb::dict counts;
    for (std::size_t index = 0; index < outcomes.counts.size(); ++index)
        counts[nb::cast(to_string(static_cast<kv::Outcome>(index)))] = outcomes.counts[index];
    return counts;
}

nb::dict engine_stats(const KvEngine& self) {
    const kv::Stats stats = self.engine->stats();
    nb::dict figures;
    BELAY_FIGURE(grants);
    BELAY_FIGURE(transfers);
    BELAY_FIGURE(waiting);
    BELAY_FIGURE(remembered);
    BELAY_FIGURE(bytes_read);
    BELAY_FIGURE(bytes_written);
    BELAY_FIGURE(bytes_served);
    BELAY_FIGURE(early);
    BELAY_FIGURE(late);
    figures["grant_outcomes"] = dict_of(stats.grant_outcomes);
    figures["transfer_outcomes"] = dict_of(stats.transfer_outcomes);
    figures["transfer_time"] = tuple_of(stats.transfer_time);
    figures["grant_time"] = tuple_of(stats.grant_time);
    figures["fence_time"] = tuple_of(stats.fence_time);
    return figures;
}

std::optional<std::string_view> wait_for_job(const kv::Job& job, nb::handle seconds) {
    const std::optional<kv::Outcome> outcome =
        waiting(seconds, [&](Duration timeout) { return job.wait(timeout); });
    return outcome ? std::optional(to_string(*outcome)) : std::nullopt;
}

}  // namespace

void bind_kv(nb::module_& module) {
    module.def("new_id", kv::new_id);
    module.def("ticket", [](nb::handle address, nb::handle id) {
        return kv::ticket(text(address, "address"), text(id, "id"));
    });

    nb::class_<kv::Job>(module, "Job")
        .def("number", &kv::Job::number)
        .def("is_grant", &kv::Job::is_grant)
        .def("ticket", &kv::Job::ticket)
        .def("wait", wait_for_job)
        .def("error",
             [](const kv::Job& job) { return job.error().code() ? exception_for(job.error()) : nb::none(); })
        .def("finished", [](const kv::Job& job, Home& home) {
            return started(home.shared_from_this(), job.finished(home.worker()));
        });
    nb::class_<kv::Grant, kv::Job>(module, "Grant", nb::is_final())
        .def("renew",
             [](const kv::Grant& self, Maybe lifetime) { return self.renew(duration(lifetime, "lifetime")); })
        .def("revoke", &kv::Grant::revoke);
    nb::class_<kv::Transfer, kv::Job>(module, "Transfer", nb::is_final())
        .def("cancel", &kv::Transfer::cancel);

    nb::class_<KvPool>(module, "Pool", nb::is_final())
        .def("blocks", [](const KvPool& self) { return self.pool.blocks(); })
        .def("grant", grant)
        .def("read", transfer<&kv::Pool::read>)
        .def("write", transfer<&kv::Pool::write>);

    nb::class_<KvEngine>(module, "Engine", nb::is_final())
        .def_static("open", open_engine)
        .def("address", [](const KvEngine& self) { return self.engine->address(); })
        .def("register", register_tensors)
        .def("decline",
             [](KvEngine& self, nb::handle ticket) { self.engine->decline(text(ticket, "ticket")); })
        .def("poll",
             [](KvEngine& self, nb::handle seconds) {
                 return waiting(seconds, [&](Duration timeout) { return self.engine->poll(timeout); });
             })
        .def("stats", engine_stats)
        .def("close", [](KvEngine& self) {
            const SweepLast sweep_last;
            const WithoutGil lingering(!self.home);
            self.engine->close();
        });
}

}  // namespace belay::python
