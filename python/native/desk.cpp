#include "desk.hpp"

#include "arguments.hpp"
#include "pending.hpp"

namespace belay::python {

class Desk::Asking {
public:
    Asking(Desk& desk, Question question, Promise<Answer> promise)
        : desk_(desk), number_(++desk.last_number_) {
        desk.unanswered_.emplace(number_, std::move(promise));
        desk.untaken_.emplace(number_, std::move(question));
        if (desk.untaken_.size() == 1) desk.home_.signal(desk.key_);
    }
    Asking(const Asking&) = delete;
    Asking& operator=(const Asking&) = delete;
    ~Asking() {
        if (desk_.unanswered_.erase(number_) == 0 || desk_.untaken_.erase(number_) != 0) return;
        desk_.withdrawn_.push_back(number_);
        if (desk_.withdrawn_.size() == 1) desk_.home_.signal(desk_.key_);
    }

private:
    Desk& desk_;
    std::uint64_t number_;
};

Task<Desk::Answer> Desk::ask(std::shared_ptr<Desk> desk, Question question) {
    Promise<Answer> promise = desk->worker_.promise<Answer>();
    const Asking asking(*desk, std::move(question), promise);
    co_return co_await promise.operation();
}

void Desk::answer(std::uint64_t number, Answer answer) {
    if (auto entry = unanswered_.extract(number)) entry.mapped().set(std::move(answer));
}

std::shared_ptr<Desk> desk_in(const Home& home, OwnedDesk& desk) {
    if (desk.home().get() != &home) raise_value_error("the desk is another worker's");
    return desk.use();
}

std::vector<rpc::Attachment> attachments(const nb::tuple& given) {
    std::vector<rpc::Attachment> all;
    for (const nb::handle each : given) {
        Buffer memory = nb::cast<const Memory&>(each[0]).buffer;
        const LeaseOptions options = lease_options(nb::tuple(each[2]));
        if (each[1].is_none()) {
            all.emplace_back(std::move(memory), options);
        } else {
            all.emplace_back(std::move(memory), rows<Range>(each[1], "pages"), options);
        }
    }
    return all;
}

namespace {

// Each question is owned before any Python object is made, as that can let other threads run.
struct Taken {
    std::uint64_t number;
    std::string method;
    Applicant applicant;
    std::optional<Received> body{};
    std::optional<Owned<Connection>> connection{};
    std::vector<Owned<RemoteRegion>> regions{};
    Duration timeout{};
};

std::vector<Taken> take_all(OwnedDesk& desk) {
    std::vector<Taken> all;
    auto questions = desk.use()->take_questions();
    all.reserve(questions.size());
    for (auto& [number, question] : questions) {
        Taken& taken = all.emplace_back(Taken{number, {}, {}});
        auto* const call = std::get_if<Desk::Call>(&question);
        if (call == nullptr) {
            taken.applicant = std::get<Applicant>(std::move(question));
            continue;
        }
        taken.method = std::move(call->method);
        taken.body.emplace(std::move(call->request.body));
        taken.connection.emplace(desk.home(), std::move(call->request.connection));
        taken.regions.reserve(call->request.regions.size());
        for (RemoteRegion& region : call->request.regions)
            taken.regions.emplace_back(desk.home(), std::move(region));
        taken.timeout = call->request.timeout;
    }
    return all;
}

nb::list take_questions(OwnedDesk& desk) {
    nb::list questions;
    for (Taken& taken : take_all(desk)) {
        const std::string& greeting = taken.applicant.greeting;
        questions.append(nb::make_tuple(
            taken.number,
            taken.body ? nb::make_tuple(taken.method, std::move(*taken.body), std::move(*taken.connection),
                                        std::move(taken.regions), seconds_of(taken.timeout))
                       : nb::make_tuple(taken.applicant.peer, nb::bytes(greeting.data(), greeting.size()))));
    }
    return questions;
}

void reply(OwnedDesk& desk, std::uint64_t number, nb::handle body, const nb::tuple& lend) {
    rpc::Reply reply = nb::isinstance<nb::bytes>(body) ? rpc::Reply(bytes_of(nb::borrow<nb::bytes>(body)))
                                                       : rpc::Reply(nb::cast<const Memory&>(body).buffer);
    for (const rpc::Attachment& attachment : attachments(lend)) reply.lend(attachment);
    desk.use()->answer(number, std::move(reply));
}

}  // namespace

void bind_desks(nb::module_& module) {
    nb::class_<OwnedDesk>(module, "Desk", nb::is_final())
        .def("__init__",
             [](OwnedDesk* place, Home& home, Home::Key key) {
                 new (place) OwnedDesk(home.shared_from_this(), std::make_shared<Desk>(home, key));
             })
        .def("take_questions", take_questions)
        .def("take_withdrawn", [](OwnedDesk& desk) { return desk.use()->take_withdrawn(); })
        .def("reply", reply)
        .def("fail", [](OwnedDesk& desk, std::uint64_t number, const nb::tuple& fields) {
            Error error = error_from(fields);
            desk.use()->answer(number, std::move(error));
        });
}

}  // namespace belay::python
