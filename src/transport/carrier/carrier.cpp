#include "transport/carrier/carrier.hpp"

#include "base/failure.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "transport/carrier/carrier_link.hpp"

#include <sys/mman.h>

#include <algorithm>
#include <mutex>
#include <set>

namespace belay::detail {

namespace {

/// The proposal and the answer, each followed by the endpoint's address.
struct Introduction {
    std::uint64_t cookie;
    std::uint32_t packet_size;
    std::uint32_t has_atomics;
    std::array<char, 32> lanes;
    std::array<char, 32> library;
};

std::array<char, 32> padded(const std::string& text) {
    std::array<char, 32> field{};
    text.copy(field.data(), field.size());
    return field;
}

std::string unpadded(const std::array<char, 32>& field) {
    return printable(std::as_bytes(std::span(field.begin(), std::ranges::find(field, '\0'))));
}

class CarrierSetup final : public LinkSetup {
public:
    CarrierSetup(Loop& loop, OpenCarrier open) : loop_(loop), open_(std::move(open)) {}

    bool may_block() const noexcept override { return true; }
    Blob propose() override {
        std::unique_ptr<Carrier> carrier = open_();
        carrier_ = carrier.get();
        traits_ = carrier->traits();
        link_ = std::make_unique<CarrierLink>(loop_, std::move(carrier), cookie_);
        Blob blob = to_blob(
            Introduction{cookie_, static_cast<std::uint32_t>(carrier_->staging().packet_size()),
                         traits_.has_atomics ? 1U : 0U, padded(traits_.lanes), padded(traits_.library)});
        std::ranges::copy(carrier_->address(), std::back_inserter(blob));
        return blob;
    }
    Blob answer(ConstBytes proposal) override {
        Blob blob = propose();
        connect(proposal);
        return blob;
    }
    void complete(ConstBytes answer) override {
        connect(answer);
        link_->greet();
    }
    bool only_if_named() const noexcept override { return traits_.devices.empty(); }
    void attach() override { link_->attach(); }
    Operation<void> reach_server(ConstBytes /*filler*/) override { return link_->greeted(); }

    std::unique_ptr<Link> finish(Stream& stream, Liveness liveness) override {
        link_->adopt_socket(stream.release_socket(), liveness);
        return std::move(link_);
    }
    std::string reason() const override {
        return fmt::format("{} reaches the peer's {} over {}", traits_.library, peer_library_, traits_.lanes);
    }

private:
    void connect(ConstBytes introduction) {
        const auto peer = from_blob<Introduction>(introduction);
        peer_library_ = unpadded(peer.library);
        if (peer.lanes != padded(traits_.lanes) || peer.packet_size != carrier_->staging().packet_size()) {
            raise(Errc::unsupported, "one end has {} over {}, and the other {} over {}", traits_.library,
                  traits_.lanes, peer_library_, unpadded(peer.lanes));
        }
        if (peer.has_atomics == 0) carrier_->forgo_atomics();
        link_->connect(introduction.subspan(sizeof peer), peer.cookie);
    }

    Loop& loop_;
    OpenCarrier open_;
    std::uint64_t cookie_ = random_value<std::uint64_t>();
    Carrier* carrier_ = nullptr;
    CarrierTraits traits_;
    std::unique_ptr<CarrierLink> link_;
    std::string peer_library_;
};

}  // namespace

Staging::Staging(std::size_t packet_size)
    : packet_size_(packet_size),
      stride_(round_up(packet_size, cache_line)),
      memory_(Mapping::anonymous(first_slot + ((send_slots + receive_slots) * stride_))) {
    if (!memory_) system_failure(Errc::out_of_memory, "cannot map a connection's slots").raise();
    // Where huge pages are the default, the first packet would make two mebibytes resident.
    madvise(all().data(), all().size(), MADV_NOHUGEPAGE);
}

void Staging::free_pages(Bytes slot) noexcept {
    void* first = slot.data();
    std::size_t size = slot.size();
    if (std::align(page_size(), page_size(), first, size) != nullptr)
        madvise(first, size - (size % page_size()), MADV_DONTNEED);
}

std::unique_ptr<LinkSetup> make_carrier_setup(Loop& loop, OpenCarrier open) {
    return std::make_unique<CarrierSetup>(loop, std::move(open));
}

const void* atomic_domain_named(const std::string& name) {
    struct Names : std::set<std::string> {
        std::mutex mutex;
    };
    auto& names = process_wide<Names>();
    const std::lock_guard lock(names.mutex);
    return &*names.insert(name).first;
}

}  // namespace belay::detail
