#include "transport/setup_steps.hpp"

namespace belay::detail {

namespace {

using SetupStep = Blob (*)(LinkSetup& setup, ConstBytes input);

Task<Blob> take_step(Errands& errands, std::shared_ptr<LinkSetup> setup, SetupStep step, Blob input) {
    if (!setup->may_block()) co_return step(*setup, input);
    const auto output = std::make_shared<Blob>();
    Operation<void> errand =
        errands.run([step, setup, input = std::move(input), output] { *output = step(*setup, input); });
    co_await errand;
    co_return std::move(*output);
}

}  // namespace

Task<Blob> make_proposal(Errands& errands, std::shared_ptr<LinkSetup> setup) {
    const SetupStep step = [](LinkSetup& own, ConstBytes /*input*/) { return own.propose(); };
    return take_step(errands, std::move(setup), step, {});
}

Task<Blob> answer_proposal(Errands& errands, std::shared_ptr<LinkSetup> setup, Blob proposal) {
    const SetupStep step = [](LinkSetup& own, ConstBytes input) { return own.answer(input); };
    Blob answer = co_await take_step(errands, setup, step, std::move(proposal));
    setup->attach();
    co_return answer;
}

Task<> accept_answer(Errands& errands, std::shared_ptr<LinkSetup> setup, Blob answer) {
    const SetupStep step = [](LinkSetup& own, ConstBytes input) {
        own.complete(input);
        return Blob();
    };
    co_await take_step(errands, setup, step, std::move(answer));
    setup->attach();
}

}  // namespace belay::detail
