#include "transport/shm/channel.hpp"

#include "base/failure.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <bit>
#include <csignal>
#include <cstring>
#include <fstream>
#include <sstream>

namespace belay::detail::shm {

namespace {

// A Notice, and room for one descriptor.
class Envelope {
public:
    explicit Envelope(Notice& notice) noexcept : part_{&notice, sizeof notice} {
        message.msg_iov = &part_;
        message.msg_iovlen = 1;
        message.msg_control = control_.data();
        message.msg_controllen = CMSG_LEN(sizeof(int));
    }

    msghdr message{};

private:
    iovec part_;
    alignas(cmsghdr) std::array<std::byte, CMSG_SPACE(sizeof(int))> control_{};
};

}  // namespace

void Channel::attach(const Descriptor& segment, bool is_server) {
    segment_ = Mapping::shared(segment);
    if (!segment_) system_failure(Errc::unsupported, "cannot map the shared segment").raise();
    const Bytes bytes = segment_.bytes();
    const std::size_t ring_size = (bytes.size() / 2) - sizeof(End);
    if (ring_size < smallest_ring || ring_size > largest_ring || !std::has_single_bit(ring_size))
        raise(Errc::protocol_error, "the shared segment has an impossible size");
    auto* ends = reinterpret_cast<End*>(bytes.data());
    const std::size_t side = is_server ? 1 : 0;
    mine_ = &ends[side];
    theirs_ = &ends[1 - side];
    outgoing_ = bytes.subspan((2 * sizeof(End)) + (side * ring_size), ring_size);
    incoming_ = bytes.subspan((2 * sizeof(End)) + ((1 - side) * ring_size), ring_size);
}

bool Channel::send(Notice notice, const Descriptor* file) const noexcept {
    Envelope envelope(notice);
    if (file != nullptr) {
        cmsghdr* header = CMSG_FIRSTHDR(&envelope.message);
        header->cmsg_level = SOL_SOCKET;
        header->cmsg_type = SCM_RIGHTS;
        header->cmsg_len = CMSG_LEN(sizeof(int));
        const int fd = file->get();
        std::memcpy(CMSG_DATA(header), &fd, sizeof fd);
    } else {
        envelope.message.msg_controllen = 0;
    }
    return sendmsg(fd(), &envelope.message, MSG_NOSIGNAL) > 0;
}

std::optional<Notice> Channel::receive(Descriptor& file) const {
    Notice notice{};
    Envelope envelope(notice);
    if (recvmsg(fd(), &envelope.message, MSG_CMSG_CLOEXEC) <= 0) return std::nullopt;
    int fd = -1;
    const cmsghdr* header = CMSG_FIRSTHDR(&envelope.message);
    if (header != nullptr && header->cmsg_type == SCM_RIGHTS && header->cmsg_len >= CMSG_LEN(sizeof fd))
        std::memcpy(&fd, CMSG_DATA(header), sizeof fd);
    file = Descriptor(fd);
    return notice;
}

void Channel::hang_up() const noexcept { shutdown(fd(), SHUT_WR); }

bool Channel::peer_gone() const noexcept {
    pollfd entry{fd(), POLLRDHUP, 0};
    return poll(&entry, 1, 0) > 0 && (entry.revents & POLLRDHUP) != 0;
}

// A pidfd would say the same, but gVisor, which many GPU hosts run, has none.
bool Channel::peer_exited() const {
    if (kill(peer_, 0) != 0 && errno == ESRCH) return true;
    std::string line;
    std::getline(std::ifstream(fmt::format("/proc/{}/stat", peer_)), line, '\0');
    // The state follows the program's name, and the number of threads comes 17 fields later.
    std::istringstream fields(line.substr(line.rfind(')') + 1));
    std::string state, threads;
    fields >> state;
    for (int field = 0; field < 17; ++field) fields >> threads;
    return state == "Z" && (threads == "1" || threads == "0");
}

}  // namespace belay::detail::shm
