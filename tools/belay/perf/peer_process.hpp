#pragma once

#include <belay/options.hpp>

#include <sys/types.h>

#include <string>

namespace belay::cli {

/// `belay perf --listen` as a child, which ends with this object or this process, however that dies.
class PeerProcess {
public:
    /// Returns once it listens, with the polling and the secret of `options`.
    PeerProcess(const std::string& address, const Options& options);
    PeerProcess(const PeerProcess&) = delete;
    PeerProcess& operator=(const PeerProcess&) = delete;
    ~PeerProcess() { stop(); }

    /// With the real port.
    const std::string& address() const noexcept { return address_; }

private:
    /// Gives its wait status.
    int stop() const noexcept;

    pid_t id_;
    std::string address_;
};

}  // namespace belay::cli
