#include "handshake/published_host.hpp"

#include <mutex>

namespace belay::detail {

struct PublishedHost::Table {
    std::mutex mutex;
    Map hosts;
};

PublishedHost::PublishedHost(const SocketAddress& published, const std::string& host) {
    auto& table = process_wide<Table>();
    const std::lock_guard lock(table.mutex);
    entry_ = table.hosts.emplace(std::pair(published.host(), published.port()), host);
}

PublishedHost::~PublishedHost() {
    if (fork_guard_.inherited()) return;
    auto& table = process_wide<Table>();
    const std::lock_guard lock(table.mutex);
    table.hosts.erase(entry_);
}

std::string PublishedHost::behind(const std::string& host, std::uint16_t port) {
    auto& table = process_wide<Table>();
    const std::lock_guard lock(table.mutex);
    const auto known = table.hosts.find({host, port});
    return known != table.hosts.end() ? known->second : host;
}

}  // namespace belay::detail
