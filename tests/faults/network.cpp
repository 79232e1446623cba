#include "faults/network.hpp"

#include "support/checks.hpp"

#include <arpa/inet.h>
#include <fcntl.h>
#include <net/if.h>
#include <net/if_arp.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <bit>
#include <cstdlib>
#include <fstream>
#include <sstream>

namespace belay::test {

namespace {

Socket current_namespace() { return Socket(::open("/proc/self/ns/net", O_RDONLY | O_CLOEXEC)); }

void enter_namespace(const Socket& name) {
    if (::setns(name.fd(), CLONE_NEWNET) != 0) give_up("cannot change the network namespace");
}

// As root of a user namespace, so that `ip` keeps the privilege.
bool become_root_of_own_namespace() {
    const uid_t user = ::geteuid();
    if (::unshare(CLONE_NEWUSER | CLONE_NEWNET) != 0) return false;
    return static_cast<bool>(std::ofstream("/proc/self/uid_map") << "0 " << user << " 1" << std::flush);
}

std::string interface_of(Network::Side side) { return side == Network::near ? "near" : "far"; }

const char* veth_host(Network::Side side) { return side == Network::near ? "198.51.100.1" : "198.51.100.2"; }

sockaddr address_of(Network::Side side) {
    sockaddr_in address{};
    address.sin_family = AF_INET;
    ::inet_pton(AF_INET, veth_host(side), &address.sin_addr);
    return std::bit_cast<sockaddr>(address);
}

// System calls rather than `ip`, which takes most of a second to start in a VM.
bool configure(unsigned long call, void* request) {
    const Socket socket(::socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0));
    return ::ioctl(socket.fd(), call, request) == 0;
}

ifreq request_for(const std::string& interface) {
    ifreq request{};
    interface.copy(request.ifr_name, IFNAMSIZ - 1);
    return request;
}

bool bring_up(Network::Side side) {
    ifreq request = request_for(interface_of(side));
    request.ifr_addr = address_of(side);
    if (!configure(SIOCSIFADDR, &request)) return false;
    request.ifr_flags = IFF_UP;
    return configure(SIOCSIFFLAGS, &request);
}

bool set_loopback_up(bool up) {
    ifreq request = request_for("lo");
    request.ifr_flags = up ? IFF_UP : 0;
    return configure(SIOCSIFFLAGS, &request);
}

// Frames go to a hardware address that nobody has. Unlike netem, that needs no kernel module.
bool set_misrouted(const std::string& interface, const sockaddr& neighbour, bool misrouted) {
    arpreq request{};
    request.arp_pa = neighbour;
    request.arp_ha = {ARPHRD_ETHER, {2, 0, 0, 0, 0, 1}};
    request.arp_flags = ATF_COM | ATF_PERM;
    interface.copy(request.arp_dev, sizeof request.arp_dev - 1);
    return configure(misrouted ? SIOCSARP : SIOCDARP, &request);
}

}  // namespace

std::vector<DeviceLink> cuttable_links(const std::string& variable) {
    const char* value = std::getenv(variable.c_str());
    std::istringstream list(value != nullptr ? value : "");
    std::vector<DeviceLink> links;
    for (DeviceLink link; std::getline(list, link.device, ':') && std::getline(list, link.interface, ',');) {
        links.push_back(link);
    }
    if (!list.str().empty() && links.size() != 2) {
        give_up(variable + " must be DEVICE:INTERFACE,DEVICE:INTERFACE");
    }
    return links;
}

bool set_cut(const std::vector<DeviceLink>& links, bool cut) {
    bool done = true;
    for (std::size_t i = 0; i < links.size(); ++i) {
        ifreq other = request_for(links[1 - i].interface);
        done &= configure(SIOCGIFADDR, &other) && set_misrouted(links[i].interface, other.ifr_addr, cut);
    }
    return done;
}

std::optional<Network> Network::make(std::vector<DeviceLink> links) {
    Network network;
    network.links_ = std::move(links);
    network.original_ = current_namespace();
    // From a user namespace, the links would be out of reach.
    if (::unshare(CLONE_NEWNET) != 0 && !(network.links_.empty() && become_root_of_own_namespace()))
        return {};
    network.near_ = current_namespace();
    if (::unshare(CLONE_NEWNET) != 0) return {};
    network.far_ = current_namespace();

    std::ostringstream command;
    command << "PATH=$PATH:/usr/sbin:/sbin; ip link add name far type veth peer name near netns /proc/"
            << ::getpid() << "/fd/" << network.near_.fd();
    if (std::system(command.str().c_str()) != 0) return {};
    for (const Side side : {near, far}) {
        network.enter(side);
        if (!bring_up(side)) give_up("cannot set up the veth pair");
    }
    return network;
}

std::optional<Network> Network::make_loopback() {
    if ((::unshare(CLONE_NEWNET) != 0 && !become_root_of_own_namespace()) || !set_loopback_up(true))
        return {};
    return Network();
}

std::string Network::host(Side side) const { return near_ ? veth_host(side) : "127.0.0.1"; }

void Network::enter(Side side) const {
    if (near_) enter_namespace(side == near ? near_ : far_);
}

void Network::leave() const { enter_namespace(original_); }

void Network::set_partitioned(bool partitioned) const {
    if (!near_) {
        if (!set_loopback_up(!partitioned)) give_up("cannot change the loopback interface");
        return;
    }
    if (!links_.empty()) enter_namespace(original_);
    bool done = set_cut(links_, partitioned);
    for (const Side side : {near, far}) {
        enter(side);
        done &= set_misrouted(interface_of(side), address_of(side == near ? far : near), partitioned);
    }
    if (!done) give_up("cannot change the neighbour table");
}

}  // namespace belay::test
