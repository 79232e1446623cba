#include "check/catalogue.hpp"

#include <array>

namespace belay::cli::check {

const std::vector<Trial>& all_trials() {
    static const std::vector<Trial> all = [] {
        std::vector<Trial> trials;
        for (const auto& group :
             {cancelling_trials(), lease_trials(), data_trials(), failure_trials(), speed_trials()})
            trials.insert(trials.end(), group.begin(), group.end());
        return trials;
    }();
    return all;
}

std::span<const Untried> untried_rules() {
    static constexpr std::array rules{
        Untried{"C6", "Cancelling a task involves neither a device nor a peer"},
        Untried{"C8", "The cost of a cancel involves neither a device nor a peer"},
        Untried{"F1", "Losing a host takes a cut link, and a stall must outlast peer_timeout to count"},
        Untried{"F2", "Malformed frames take a peer that does not use the library"},
        Untried{"F4", "Signals, output and files involve no peer"},
        Untried{"F7", "stall_timeout would have to be on, and the other trials need it off"},
        Untried{"G1", "The trials use host memory, which the processor may touch"},
        Untried{"G2", "The trials use host memory, and so launch no kernel"},
        Untried{"G3", "The trials use host memory, and so queue no copy on a GPU"},
        Untried{"R1", "The other trials use every rail that both ends name, and so stand for it"},
        Untried{"R2", "Losing a rail takes a cut link"},
        Untried{"K1", "The KV engine adds only bookkeeping to the cancels and fences that are tried"},
    };
    return rules;
}

}  // namespace belay::cli::check
