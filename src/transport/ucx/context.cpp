#include "transport/ucx/context.hpp"

#include "base/failure.hpp"
#include "base/signals.hpp"
#include "transport/carrier/carrier.hpp"

#include <ucs/debug/log_def.h>

#include <algorithm>
#include <cstdarg>
#include <cstdlib>
#include <mutex>
#include <sstream>

namespace belay::detail::ucx {

namespace {

struct LocalRegistration final : Registration {
    LocalRegistration(const Context& context, Context::Memory memory) noexcept
        : Registration(&context), memory(std::move(memory)) {}
    Context::Memory memory;
};

struct Census {
    std::mutex mutex;
    std::size_t users = 0;
    ForkGuard fork_guard;  // of the first of them
} census;

thread_local std::array<char, 256> last_complaint;

// UCX prints to stdout. What it says is often the only clue, so it goes into the next error instead.
ucs_log_func_rc_t keep_complaint(const char* /*file*/, unsigned /*line*/, const char* /*function*/,
                                 ucs_log_level_t level, const ucs_log_component_config_t* /*component*/,
                                 const char* format, va_list arguments) {
    if (level == UCS_LOG_LEVEL_FATAL) return UCS_LOG_FUNC_RC_CONTINUE;
    if (level <= UCS_LOG_LEVEL_WARN)
        std::vsnprintf(last_complaint.data(), last_complaint.size(), format, arguments);
    return UCS_LOG_FUNC_RC_STOP;
}

std::vector<std::string> split(const std::string& list) {
    std::vector<std::string> items;
    std::istringstream text(list);
    for (std::string item; std::getline(text, item, ',');) items.push_back(item);
    return items;
}

std::vector<std::string> rdma_ports_among(const std::string& devices) {
    std::vector<std::string> names = split(devices);
    if (!std::ranges::all_of(names,
                             [](const std::string& name) { return name.find(':') != std::string::npos; }))
        names.clear();
    return names;
}

using Settings = std::map<std::string, std::string>;

void add_tcp_settings(Settings& settings, bool ipv6) {
    const std::string tcp = is_older_than(16) ? "" : "TCP_";
    if (ipv6) settings[tcp + "AF_PRIO"] = "inet6,inet";
    // A packet that fits a segment is a "short" message: the socket gets it from where it is, and only what
    // the socket does not take is copied.
    settings[tcp + "TX_SEG_SIZE"] = settings[tcp + "RX_SEG_SIZE"] =
        std::to_string(Staging::socket_packet_size + room_for_headers);
    settings[tcp + "TX_BUFS_GROW"] = settings[tcp + "RX_BUFS_GROW"] = "1";
    // The newer protocols would end "short" early for these, and set 2 MiB aside for each worker.
    if (!is_older_than(16)) settings.insert({{"ZCOPY_THRESH", "inf"}, {"RNDV_THRESH", "inf"}});
}

Settings settings_for(const std::string& devices, bool on_rdma, bool ipv6, const UcxOptions& options) {
    Settings settings{{"TLS", on_rdma ? "rc" : "tcp"},
                      {"KEEPALIVE_INTERVAL", "inf"},
                      {"WARN_UNUSED_ENV_VARS", "n"},
                      {"ATOMIC_MODE", on_rdma ? "device" : "cpu"}};
    // A registration cache would have UCX patch mmap and munmap, and keep a lease's key alive after its end.
    settings["RCACHE_ENABLE"] = "n";
    if (on_rdma && is_older_than(15)) settings["REG_METHODS"] = "direct";
    // Its queues are sized for thousands of peers, and would pin tens of mebibytes for each of ours.
    if (on_rdma)
        settings.insert({{"IB_RX_QUEUE_LEN", "128"}, {"IB_RX_BUFS_GROW", "160"}, {"IB_TX_BUFS_GROW", "64"}});
    if (!on_rdma) add_tcp_settings(settings, ipv6);

    for (const auto& [name, value] : options.settings) {
        if (name.ends_with("X_SEG_SIZE")) {
            failure(
                Errc::invalid_argument,
                "Options::ucx.settings cannot have {}, as UCX aborts on a packet that exceeds its segment",
                name)
                .raise();
        }
        settings[name.starts_with("UCX_") ? name.substr(4) : name] = value;
    }
    if (settings.contains("NET_DEVICES"))
        raise(Errc::invalid_argument, "name UCX's devices in Options::ucx.devices, not in its settings");
    if (settings.contains("SHM_DEVICES") || settings.contains("SELF_DEVICES")) {
        raise(Errc::unsupported,
              "UCX's shared-memory lanes cannot be fenced, as a peer copies by itself; use shm://");
    }
    settings.insert(
        {{"NET_DEVICES", devices}, {"SHM_DEVICES", ""}, {"SELF_DEVICES", ""}, {"ACC_DEVICES", ""}});
    return settings;
}

}  // namespace

bool is_older_than(unsigned wanted_minor) {
    unsigned major = 0, minor = 0, release = 0;
    ucp_get_version(&major, &minor, &release);
    return major == 1 && minor < wanted_minor;
}

std::string take_complaint() {
    std::string complaint = last_complaint.data();
    last_complaint.front() = '\0';
    return complaint;
}

Error ucx_failure(std::string_view action, ucs_status_t status) {
    const std::string complaint = take_complaint();
    const std::string text = fmt::format("UCX cannot {}: {}{}{}", action, ucs_status_string(status),
                                         complaint.empty() ? "" : "; it says: ", complaint);
    if (complaint.find("ibv_reg_mr") != std::string::npos) return pinning_failure(text, ENOMEM);
    return {status == UCS_ERR_NO_MEMORY ? Errc::out_of_memory : Errc::device_error, text};
}

ThreadUse::ThreadUse() {
    const std::lock_guard lock(census.mutex);
    if (census.users > 0 && census.fork_guard.inherited()) {
        raise(Errc::unsupported,
              "UCX cannot be used in a child that was forked while its parent had it running");
    }
    if (census.users++ == 0) census.fork_guard = {};
}

ThreadUse::~ThreadUse() {
    if (fork_guard_.inherited()) return;
    const std::lock_guard lock(census.mutex);
    --census.users;
}

void Context::Unmap::operator()(ucp_mem_h memory) const noexcept {
    if (!context->fork_guard_.inherited()) ucp_mem_unmap(context->get(), memory);
}

Context::Context(const std::string& devices, bool ipv6, const Options& options)
    : rdma_ports_(rdma_ports_among(devices)), has_one_sided_(options.path != Path::checked) {
    if (!rdma_ports_.empty()) thread_use_.emplace();
    [[maybe_unused]] static const bool quiet =
        std::getenv("UCX_LOG_LEVEL") == nullptr && (ucs_log_push_handler(keep_complaint), true);
    const KeepSignalHandlers handlers;

    ucp_config_t* read = nullptr;
    check(ucp_config_read(nullptr, nullptr, &read), "read its settings");
    const std::unique_ptr<ucp_config_t, decltype(&ucp_config_release)> config(read, ucp_config_release);
    for (const auto& [name, value] : settings_for(devices, !rdma_ports_.empty(), ipv6, options.ucx)) {
        if (const ucs_status_t status = ucp_config_modify(read, name.c_str(), value.c_str());
            status != UCS_OK) {
            ucx_failure(fmt::format("take the setting {}={}", name, value), status)
                .with(Errc::invalid_argument)
                .raise();
        }
    }

    ucp_params_t parameters{};
    parameters.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED;
    parameters.features = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP;
    if (has_one_sided_)
        parameters.features |= UCP_FEATURE_RMA | (rdma_ports_.empty() ? 0 : UCP_FEATURE_AMO64);
    parameters.mt_workers_shared = 1;  // memory is registered and released on any thread
    if (const ucs_status_t status = ucp_init(&parameters, read, &context_); status != UCS_OK) {
        ucx_failure("use " + devices, status).with(Errc::unsupported).raise();
    }
}

Context::~Context() {
    if (!fork_guard_.inherited()) ucp_cleanup(context_);
}

Context::Memory Context::map(Bytes memory, unsigned protection) {
    ucp_mem_map_params_t parameters{};
    parameters.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                            UCP_MEM_MAP_PARAM_FIELD_PROT | UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE;
    parameters.address = memory.data();
    parameters.length = memory.size();
    parameters.prot = protection;
    parameters.memory_type = UCS_MEMORY_TYPE_HOST;
    ucp_mem_h handle = nullptr;
    check(ucp_mem_map(context_, &parameters, &handle), "register memory");
    return {handle, {shared_from_this()}};
}

ucp_mem_h Context::registration_of(Region& region) {
    if (rdma_ports_.empty() || !can_register(region)) return nullptr;
    Registration* known = region.find(this);
    if (known == nullptr) {
        const unsigned protection = UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_LOCAL_WRITE;
        known = &region.attach(std::make_unique<LocalRegistration>(*this, map(region.bytes(), protection)));
    }
    return static_cast<LocalRegistration*>(known)->memory.get();
}

}  // namespace belay::detail::ucx
