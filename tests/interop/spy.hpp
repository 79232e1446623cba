// Stands between the `verbs` module and libibverbs, for what Soft-RoCE neither reports nor does.
#pragma once

#include <infiniband/verbs.h>

#include <optional>
#include <string>

namespace belay::test {

struct Spy {
    ibv_qp* newest = nullptr;
    ibv_qp_cap capacities{};  ///< As they were asked of it.
    ibv_qp_attr receiving{};  ///< Of the last move to RTR,
    ibv_qp_attr sending{};    ///< and to RTS.
    int deregistration_error = 0;
    int halt_error = 0;     ///< Moving a queue pair to the error state fails with this.
    int destroy_error = 0;  ///< Destroying a queue pair fails with this.

    std::string device;                     ///< What the rest applies to.
    std::optional<ibv_async_event> forged;  ///< The next event to be read, though it wakes nobody.
    bool hidden = false;                    ///< From the list of devices.
};

inline Spy spy;

}  // namespace belay::test
