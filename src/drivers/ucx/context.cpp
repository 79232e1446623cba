#include "drivers/ucx/context.hpp"

#include "base/failure.hpp"
#include "base/signals.hpp"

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

struct AsyncThread {
    std::mutex mutex;
    std::size_t users = 0;
    ForkGuard fork_guard;  // This belongs to the process of the first user.
} async_thread;

thread_local std::array<char, 256> last_warning;

// UCX prints to stdout. What it says is often the only clue, so it goes into the next error instead.
ucs_log_func_rc_t keep_warning(const char* /*file*/, unsigned /*line*/, const char* /*function*/,
                               ucs_log_level_t level, const ucs_log_component_config_t* /*component*/,
                               const char* format, va_list arguments) {
    if (level == UCS_LOG_LEVEL_FATAL) return UCS_LOG_FUNC_RC_CONTINUE;
    if (level <= UCS_LOG_LEVEL_WARN)
        std::vsnprintf(last_warning.data(), last_warning.size(), format, arguments);
    return UCS_LOG_FUNC_RC_STOP;
}

std::vector<std::string> rdma_ports_among(const std::string& devices) {
    std::vector<std::string> ports;
    std::istringstream list(devices);
    for (std::string name; std::getline(list, name, ','); ports.push_back(name)) {
        if (name.find(':') == std::string::npos) return {};
    }
    return ports;
}

using Config = std::map<std::string, std::string>;

std::string without_prefix(const std::string& name) {
    return name.starts_with("UCX_") ? name.substr(4) : name;
}

Config with_users_settings(Config settings, const UcxOptions& options) {
    for (const auto& [name, value] : options.settings) settings[without_prefix(name)] = value;
    if (settings.contains("NET_DEVICES"))
        raise(Errc::invalid_argument, "name UCX's devices in Options::ucx.devices, not in its settings");
    if (settings.contains("SHM_DEVICES") || settings.contains("SELF_DEVICES")) {
        raise(Errc::unsupported,
              "UCX's shared-memory lanes cannot be fenced, as a peer copies by itself; use shm://");
    }
    settings.insert({{"SHM_DEVICES", ""}, {"SELF_DEVICES", ""}, {"ACC_DEVICES", ""}});
    return settings;
}

// Before 1.17, UCX takes a transport's own settings only without that transport's prefix.
std::string tcp_prefix() { return is_older_than(17) ? "" : "TCP_"; }

// A registration cache would have UCX patch mmap and munmap, and keep a lease's key alive after its end.
void turn_caches_off(Config& settings) {
    settings["RCACHE_ENABLE"] = "n";
    // Before 1.16, each device has another cache of its own.
    if (is_older_than(16)) settings["REG_METHODS"] = "direct";
}

void add_tcp_settings(Config& settings, const Context::Settings& wanted) {
    const std::string tcp = tcp_prefix();
    if (wanted.ipv6) settings[tcp + "AF_PRIO"] = "inet6,inet";
    // A blocking connect waits for minutes on a peer whose firewall drops it.
    settings[tcp + "CONN_NB"] = "y";
    // The handshake's socket judges whether the peer is there.
    settings[tcp + "KEEPIDLE"] = "inf";
    // A packet that fits a segment is a "short" message: the socket gets it from where it is, and only what
    // the socket does not take is copied.
    settings[tcp + "TX_SEG_SIZE"] = settings[tcp + "RX_SEG_SIZE"] =
        std::to_string(wanted.tcp_message_size + room_for_headers);
    settings[tcp + "TX_BUFS_GROW"] = settings[tcp + "RX_BUFS_GROW"] = "1";
    // The newer protocols would end "short" early for these, and set 2 MiB aside for each worker.
    if (!is_older_than(16)) settings.insert({{"ZCOPY_THRESH", "inf"}, {"RNDV_THRESH", "inf"}});
}

void add_device_settings(Config& settings, const Context::Settings& wanted) {
    using namespace std::chrono_literals;
    // UCX's queues are sized for thousands of peers, and would pin tens of mebibytes for each of ours.
    settings.insert({{"IB_RX_QUEUE_LEN", "128"}, {"IB_RX_BUFS_GROW", "160"}, {"IB_TX_BUFS_GROW", "64"}});
    // A device tries again seven times, and UCX may round the time down by almost a third.
    if (std::getenv("UCX_RC_TIMEOUT") == nullptr)
        settings["RC_TIMEOUT"] =
            fmt::format("{}ms", std::clamp<Duration>(wanted.longest_outage / 4, 1s, 17s) / 1ms);
    // Left to itself, UCX takes the port's first address.
    if (wanted.gid_index && std::getenv("UCX_IB_GID_INDEX") == nullptr)
        settings[is_older_than(17) ? "GID_INDEX" : "IB_GID_INDEX"] = std::to_string(*wanted.gid_index);
}

Config settings_for(const Context::Settings& wanted, bool on_rdma, const UcxOptions& options) {
    Config settings{{"TLS", on_rdma ? "rc" : "tcp"},
                    {"KEEPALIVE_INTERVAL", "inf"},
                    {"WARN_UNUSED_ENV_VARS", "n"},
                    {"ATOMIC_MODE", on_rdma ? "device" : "cpu"}};
    turn_caches_off(settings);
    on_rdma ? add_device_settings(settings, wanted) : add_tcp_settings(settings, wanted);

    for (const auto& [name, value] : options.settings) {
        if (name.ends_with("X_SEG_SIZE")) {
            raise(Errc::invalid_argument,
                  "Options::ucx.settings cannot have {}, as UCX aborts on a packet that exceeds its segment",
                  name);
        }
    }
    settings = with_users_settings(std::move(settings), options);
    settings["NET_DEVICES"] = wanted.devices;
    return settings;
}

Config settings_for_plain_peers(const UcxOptions& options) {
    const std::string tcp = tcp_prefix();
    Config settings{{"WARN_UNUSED_ENV_VARS", "n"}, {tcp + "CONN_NB", "y"}};
    turn_caches_off(settings);
    // With TCP's own put, a rendezvous writes to a bare address, even after its receive has failed.
    settings[tcp + "PUT_ENABLE"] = "n";
    // Without error handling, UCX would name endpoints and requests to a peer by pointers that may dangle.
    settings["PROTO_INDIRECT_ID"] = "on";
    // A server that restarts would otherwise wait a minute for its port.
    settings["CM_REUSEADDR"] = "y";
    settings = with_users_settings(std::move(settings), options);
    if (!options.devices.empty()) settings["NET_DEVICES"] = options.devices;
    return settings;
}

}  // namespace

bool is_older_than(unsigned wanted_minor) {
    unsigned major = 0, minor = 0, release = 0;
    ucp_get_version(&major, &minor, &release);
    return major == 1 && minor < wanted_minor;
}

std::string take_warning() {
    std::string warning = last_warning.data();
    last_warning.front() = '\0';
    return warning;
}

Error ucx_failure(std::string_view action, ucs_status_t status) {
    const std::string warning = take_warning();
    const std::string text = fmt::format("UCX cannot {}: {}{}{}", action, ucs_status_string(status),
                                         warning.empty() ? "" : "; it says: ", warning);
    if (warning.find("ibv_reg_mr") != std::string::npos) return pinning_failure(text, ENOMEM);
    return {status == UCS_ERR_NO_MEMORY ? Errc::out_of_memory : Errc::device_error, text};
}

AsyncThreadUser::AsyncThreadUser() {
    const std::lock_guard lock(async_thread.mutex);
    if (async_thread.users > 0 && async_thread.fork_guard.inherited()) {
        raise(Errc::unsupported,
              "UCX cannot be used in a child that was forked while its parent had it running");
    }
    if (async_thread.users++ == 0) async_thread.fork_guard = {};
}

AsyncThreadUser::~AsyncThreadUser() {
    if (fork_guard_.inherited()) return;
    const std::lock_guard lock(async_thread.mutex);
    --async_thread.users;
}

void Context::Unmap::operator()(ucp_mem_h memory) const noexcept {
    if (!context->fork_guard_.inherited()) ucp_mem_unmap(context->get(), memory);
}

Context::Context(const Settings& settings, const UcxOptions& options)
    : rdma_ports_(rdma_ports_among(settings.devices)), has_one_sided_(settings.one_sided) {
    std::uint64_t features = UCP_FEATURE_AM;
    if (has_one_sided_) features |= UCP_FEATURE_RMA | (rdma_ports_.empty() ? 0 : UCP_FEATURE_AMO64);
    start(settings_for(settings, !rdma_ports_.empty(), options), features, options);
}

Context::Context(ForPlainPeers /*tag*/, const UcxOptions& options)
    : rdma_ports_(rdma_ports_among(options.devices)), has_one_sided_(true) {
    start(settings_for_plain_peers(options),
          UCP_FEATURE_TAG | UCP_FEATURE_STREAM | UCP_FEATURE_AM | UCP_FEATURE_RMA | UCP_FEATURE_AMO64,
          options);
}

void Context::start(const Config& settings, std::uint64_t features, const UcxOptions& options) {
    for (const auto& setting : options.settings) users_settings_.push_back(without_prefix(setting.first));
    if (!rdma_ports_.empty()) async_thread_.emplace();
    [[maybe_unused]] static const bool quiet =
        std::getenv("UCX_LOG_LEVEL") == nullptr && (ucs_log_push_handler(keep_warning), true);
    const KeepSignalHandlers handlers;

    ucp_config_t* read = nullptr;
    check(ucp_config_read(nullptr, nullptr, &read), "read its settings");
    const std::unique_ptr<ucp_config_t, decltype(&ucp_config_release)> config(read, ucp_config_release);
    for (const auto& [name, value] : settings) {
        if (const ucs_status_t status = ucp_config_modify(read, name.c_str(), value.c_str());
            status != UCS_OK) {
            ucx_failure(fmt::format("take the setting {}={}", name, value), status)
                .with(Errc::invalid_argument)
                .raise();
        }
    }

    ucp_params_t parameters{};
    parameters.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED;
    parameters.features = features | UCP_FEATURE_WAKEUP;
    parameters.mt_workers_shared = 1;  // Memory is registered and released on any thread.
    if (const ucs_status_t status = ucp_init(&parameters, read, &context_); status != UCS_OK) {
        const std::string devices =
            settings.contains("NET_DEVICES") ? settings.at("NET_DEVICES") : "any device";
        ucx_failure("use " + devices, status).with(Errc::unsupported).raise();
    }
}

bool Context::names_users_setting(std::string_view warning) const noexcept {
    return std::any_of(users_settings_.begin(), users_settings_.end(),
                       [warning](const std::string& name) { return warning.find(name) != warning.npos; });
}

Context::~Context() {
    if (!fork_guard_.inherited()) ucp_cleanup(context_);
}

Context::Memory Context::map(MemoryRange memory, unsigned protection) {
    ucp_mem_map_params_t parameters{};
    parameters.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                            UCP_MEM_MAP_PARAM_FIELD_PROT | UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE;
    parameters.address = opaque_pointer(memory.start);
    parameters.length = memory.size;
    parameters.prot = protection;
    parameters.memory_type = UCS_MEMORY_TYPE_HOST;
    ucp_mem_h handle = nullptr;
    errno = 0;
    const ucs_status_t status = ucp_mem_map(context_, &parameters, &handle);
    // UCX's status is the same whatever the kernel said.
    if (const int number = errno; status != UCS_OK && number != 0) {
        take_warning();
        pinning_failure(fmt::format("UCX cannot register {} bytes", memory.size), number).raise();
    }
    check(status, "register memory");
    return {handle, {shared_from_this()}};
}

bool Context::try_unmap(Memory& memory) noexcept {
    if (memory && ucp_mem_unmap(memory.get_deleter().context->get(), memory.get()) != UCS_OK) return false;
    static_cast<void>(memory.release());
    memory = {};  // The deleter keeps the context alive.
    return true;
}

ucp_mem_h Context::registration_of(Region& region) {
    if (rdma_ports_.empty() || !region.writable() || region.gpu() != nullptr) return nullptr;
    Registration* known = region.find(this);
    if (known == nullptr) {
        const unsigned protection = UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_LOCAL_WRITE;
        known = &region.attach(std::make_unique<LocalRegistration>(*this, map(region.range(), protection)));
    }
    return static_cast<LocalRegistration*>(known)->memory.get();
}

}  // namespace belay::detail::ucx
