#include "array.hpp"
#include "listing.hpp"
#include "options.hpp"
#include "pending.hpp"
#include "simulation.hpp"
#include "stats.hpp"

namespace belay::python {

namespace {

std::shared_ptr<Home> open_home(const nb::dict& given, Maybe loop, std::optional<World*> world) {
    Keywords keywords(given);
    Options options = worker_options(keywords);
    keywords.finish();
    if (world) options.simulation = &(*world)->simulation;
    auto home = std::make_shared<Home>(std::move(options), loop.value_or(nb::handle()));
    if (world) (*world)->homes.push_back(home);
    return home;
}

Owned<Listener> listen(Home& home, nb::handle address, bool share_port, bool first_on_port) {
    const std::string where = text(address, "address");
    Worker& worker = home.worker();
    return {home.shared_from_this(),
            home.blocking([&] { return worker.listen(where, {share_port, first_on_port}); })};
}

Started connect(Home& home, nb::handle address, nb::handle greeting) {
    const std::string where = text(address, "address"), words = text(greeting, "greeting");
    return started(home.shared_from_this(), home.worker().connect_with(where, words));
}

Memory allocate(Home& home, nb::handle size, nb::handle alignment, bool zeroed) {
    const std::size_t bytes = natural(size, "size");
    const std::align_val_t aligned{natural(alignment, "alignment")};
    Worker& worker = home.worker();
    return listed(home.moving(bytes, [&] {
        return zeroed ? worker.allocate(bytes, aligned) : worker.allocate_for_overwrite(bytes, aligned);
    }));
}

Started prepare(Home& home, const Memory& memory) {
    return started(home.shared_from_this(), home.worker().prepare(memory.buffer));
}

using Wait = Operation<void> (Worker::*)(Buffer);

Task<> wait_for_each(Worker& worker, Wait wait, std::vector<Buffer> buffers) {
    for (Buffer& buffer : buffers) co_await (worker.*wait)(std::move(buffer));
}

template <Wait wait>
Started about_memory(Home& home, const Memory& memory) {
    Worker& worker = home.worker();
    std::vector<Buffer> buffers = aliases_of(AddressRange::of(memory.buffer));
    buffers.push_back(memory.buffer);
    return started(home.shared_from_this(), worker.spawn(wait_for_each(worker, wait, std::move(buffers))));
}

}  // namespace

void bind_workers(nb::module_& module) {
    nb::class_<Pending>(module, "Pending", nb::is_final())
        .def("ready", &Pending::ready)
        .def("succeeded", &Pending::succeeded)
        .def("watch", &Pending::watch)
        .def("take", &Pending::take)
        .def("cancel", &Pending::cancel)
        .def("timeout",
             [](Pending& pending, Maybe seconds) { pending.timeout(duration(seconds, "a timeout")); })
        .def("detach", &Pending::detach)
        .def("drop", [](Pending& pending) {
            pending.drop();
            sweep();
        });

    nb::class_<Home>(module, "Home", nb::is_final())
        .def_static("open", open_home)
        .def_static("close", Home::close)
        .def_ro_static("log_key", &Home::log_key)
        .def("is_open", &Home::is_open)
        .def("check_access", &Home::check_access)
        .def("poll", &Home::poll)
        .def("arm", &Home::arm)
        .def("has_signals",
             [](Home& home) {
                 home.check_access();
                 return home.has_signals();
             })
        .def("fd", [](Home& home) { return home.worker().fd(); })
        .def("listen", listen)
        .def("connect", connect)
        .def("allocate", allocate)
        .def("prepare", prepare)
        .def("settled", about_memory<&Worker::settled>)
        .def("not_busy", about_memory<&Worker::not_busy>)
        .def("shutdown",
             [](Home& home) { return started(home.shared_from_this(), home.worker().shutdown()); })
        .def("stats", [](Home& home) { return dict_of(home.worker().stats()); });
}

}  // namespace belay::python
