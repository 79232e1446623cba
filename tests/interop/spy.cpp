#include "interop/spy.hpp"

#include "profiles/verbs/genuine.hpp"

#include <algorithm>
#include <utility>

namespace {

thread_local bool last_event_was_forged = false;

}  // namespace

using belay::test::genuine;
using belay::test::spy;

ibv_device** ibv_get_device_list(int* num_devices) {
    ibv_device** list = genuine<ibv_get_device_list>("ibv_get_device_list")(num_devices);
    if (!spy.hidden) return list;
    const auto shown = [](const ibv_device* device) { return device->name != spy.device; };
    *num_devices = static_cast<int>(std::partition(list, list + *num_devices, shown) - list);
    return list;
}

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
    spy.capacities = qp_init_attr->cap;
    return spy.newest = genuine<ibv_create_qp>("ibv_create_qp")(pd, qp_init_attr);
}

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
    if (attr->qp_state == IBV_QPS_ERR && spy.halt_error != 0) return spy.halt_error;
    if (attr->qp_state == IBV_QPS_RTR) spy.receiving = *attr;
    if (attr->qp_state == IBV_QPS_RTS) spy.sending = *attr;
    return genuine<ibv_modify_qp>("ibv_modify_qp")(qp, attr, attr_mask);
}

int ibv_destroy_qp(ibv_qp* qp) {
    return spy.destroy_error != 0 ? spy.destroy_error : genuine<ibv_destroy_qp>("ibv_destroy_qp")(qp);
}

int ibv_dereg_mr(ibv_mr* mr) {
    return spy.deregistration_error != 0 ? spy.deregistration_error
                                         : genuine<ibv_dereg_mr>("ibv_dereg_mr")(mr);
}

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
    if (!spy.forged || context->device->name != spy.device)
        return genuine<ibv_get_async_event>("ibv_get_async_event")(context, event);
    *event = *std::exchange(spy.forged, std::nullopt);
    last_event_was_forged = true;
    return 0;
}

void ibv_ack_async_event(ibv_async_event* event) {
    if (!std::exchange(last_event_was_forged, false))
        genuine<ibv_ack_async_event>("ibv_ack_async_event")(event);
}
