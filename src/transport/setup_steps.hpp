// The steps of a LinkSetup, which are taken on another thread if they may block.
#pragma once

#include "runtime/errands.hpp"
#include "transport/transport.hpp"

namespace belay::detail {

Task<Blob> make_proposal(Errands& errands, std::shared_ptr<LinkSetup> setup);
/// These two also attach the setup.
Task<Blob> answer_proposal(Errands& errands, std::shared_ptr<LinkSetup> setup, Blob proposal);
Task<> accept_answer(Errands& errands, std::shared_ptr<LinkSetup> setup, Blob answer);

}  // namespace belay::detail
