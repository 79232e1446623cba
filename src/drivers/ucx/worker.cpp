#include "drivers/ucx/worker.hpp"

#include "base/failure.hpp"
#include "drivers/ucx/preferred_address.hpp"

namespace belay::detail::ucx {

Worker::Worker(std::shared_ptr<Context> context, const SocketAddress& local) : context_(std::move(context)) {
    const PreferredAddress preference(local);
    ucp_worker_params_t parameters{};
    parameters.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE;
    parameters.thread_mode = UCS_THREAD_MODE_SERIALIZED;
    ucp_worker_h worker = nullptr;
    check(ucp_worker_create(context_->get(), &parameters, &worker), "make a worker");
    worker_.reset(worker);
    // Only now does UCX know which settings none of its transports has taken.
    if (const std::string warning = take_warning();
        warning.starts_with("invalid configuration") && context_->names_users_setting(warning))
        raise(Errc::invalid_argument, "UCX does not know all of Options::ucx.settings; it says: {}", warning);
    check(ucp_worker_get_efd(worker, &fd_), "give a descriptor to wait on");
}

std::vector<std::byte> Worker::address() const {
    ucp_address_t* address = nullptr;
    std::size_t size = 0;
    check(ucp_worker_get_address(get(), &address, &size), "give its address");
    const auto* first = reinterpret_cast<const std::byte*>(address);
    std::vector<std::byte> bytes(first, first + size);
    ucp_worker_release_address(get(), address);
    return bytes;
}

ucp_ep_h Worker::connect(ConstBytes address, ucp_err_handler_t on_error) {
    // UCX is not told how long an address is, so one that was cut short has to end in zeroes.
    std::vector<std::byte> padded(address.begin(), address.end());
    padded.resize(address.size() + (4 * kibibyte));
    ucp_ep_params_t parameters{};
    parameters.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                            UCP_EP_PARAM_FIELD_ERR_HANDLER;
    parameters.address = reinterpret_cast<const ucp_address_t*>(padded.data());
    parameters.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    parameters.err_handler = on_error;
    ucp_ep_h endpoint = nullptr;
    if (const ucs_status_t status = ucp_ep_create(get(), &parameters, &endpoint); status != UCS_OK)
        ucx_failure("reach the peer", status).with(Errc::unsupported).raise();
    return endpoint;
}

}  // namespace belay::detail::ucx
