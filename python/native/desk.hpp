#pragma once

#include "home.hpp"

#include <belay/rpc/handler.hpp>

#include <map>
#include <variant>

namespace belay::python {

/// Where the worker's tasks leave questions for Python's: calls for a handler, or applicants for a screen.
/// Python may not run inside the library, so it comes for them after the poll.
class Desk {
public:
    struct Call {
        std::string method;
        rpc::Request request;
    };
    using Question = std::variant<Call, Applicant>;
    using Answer = Result<rpc::Reply>;

    Desk(Home& home, Home::Key key) : home_(home), worker_(home.worker()), key_(key) {}

    /// Destroying the task withdraws the question.
    static Task<Answer> ask(std::shared_ptr<Desk> desk, Question question);

    /// Each of these is given once, by its number.
    std::map<std::uint64_t, Question> take_questions() noexcept { return std::exchange(untaken_, {}); }
    std::vector<std::uint64_t> take_withdrawn() noexcept { return std::exchange(withdrawn_, {}); }
    /// Does nothing if the question was withdrawn.
    void answer(std::uint64_t number, Answer answer);

private:
    class Asking;

    Home& home_;
    Worker& worker_;
    Home::Key key_;
    std::uint64_t last_number_ = 0;
    std::map<std::uint64_t, Question> untaken_;
    std::map<std::uint64_t, Promise<Answer>> unanswered_;
    std::vector<std::uint64_t> withdrawn_;
};

using OwnedDesk = Owned<std::shared_ptr<Desk>>;

/// Raises ValueError unless the desk is of this home.
std::shared_ptr<Desk> desk_in(const Home& home, OwnedDesk& desk);
/// Reads tuples of (Buffer, pages or None, terms).
std::vector<rpc::Attachment> attachments(const nb::tuple& given);

}  // namespace belay::python
