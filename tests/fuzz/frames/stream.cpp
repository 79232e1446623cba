// Frames laid end to end. Both parsers are compared with a plain one that sees all the bytes at once.
#include "frames/parsers.hpp"
#include "transport/framing.hpp"
#include "transport/tcp/tcp_reader.hpp"

#include <sys/ioctl.h>
#include <sys/socket.h>

#include <random>

namespace belay::fuzz {

using namespace detail;

namespace {

Blob make_stream(Input input) {
    Blob stream;
    for (int count = 0; count < 64 && !input.empty() && stream.size() < 128 * kibibyte; ++count) {
        const auto part = input.take<StreamPart>();
        if (part.kind % 2 == StreamPart::raw) {
            append(stream, input.bytes(part.head_size));
            continue;
        }
        const FramePrefix prefix{part.head_size % 2200U, part.payload_size % 70000};
        append(stream, bytes_of(prefix));
        append(stream, filler(prefix.head_size + prefix.payload_size, stream.size()));
    }
    return stream;
}

struct ExpectedFrame {
    enum State { whole, payload_cut_short, head_cut_short, head_too_long };

    State state = whole;
    View head{}, payload{};
    std::size_t payload_size = 0;
};

ExpectedFrame next_frame(Input& stream) {
    if (stream.rest().size() < sizeof(FramePrefix)) return {ExpectedFrame::head_cut_short};
    const auto prefix = stream.take<FramePrefix>();
    if (prefix.head_size > max_head_size) return {ExpectedFrame::head_too_long};
    if (prefix.head_size > stream.rest().size()) return {ExpectedFrame::head_cut_short};
    const View head = stream.bytes(prefix.head_size);
    const View payload = stream.bytes(prefix.payload_size);
    return {payload.size() == prefix.payload_size ? ExpectedFrame::whole : ExpectedFrame::payload_cut_short,
            head, payload, prefix.payload_size};
}

/// Sizes of every order of magnitude, from 1 byte to 128 KiB.
std::size_t any_size(std::minstd_rand& random) {
    const std::size_t limit = std::size_t{1} << (random() % 18);
    return 1 + (random() % limit);
}

class ComparingEvents final : public LinkEvents {
public:
    ComparingEvents(TcpReader& reader, View stream, std::minstd_rand& random)
        : reader_(reader), stream_(stream), random_(random) {}

    bool stopped() const { return stopped_; }

    void on_frame(ConstBytes head, ConstBytes payload) override {
        on_frame_head(head, payload.size());
        check(same(payload, frame_.payload), "a payload arrives as it was sent");
        payload_left_ = 0;
    }
    void on_frame_head(ConstBytes head, std::size_t payload_size) override {
        check(!stopped_ && payload_left_ == 0, "a frame comes after the last, and not after a stop");
        advance();
        check(!head.empty() && same(head, frame_.head) && payload_size == frame_.payload_size,
              "a head arrives as it was sent");
        payload_left_ = payload_size;
        sometimes_stop();
    }

    std::size_t payload_destination(std::span<Piece> pieces) override {
        check(!stopped_ && payload_left_ > 0, "a destination is asked for only inside a payload");
        const std::size_t wanted = std::min<std::size_t>(pieces.size(), random_() % 4);
        destinations_.clear();
        for (std::size_t left = payload_left_; left > 0 && destinations_.size() < wanted;) {
            Blob& memory = destinations_.emplace_back(std::min(left, any_size(random_)));
            pieces[destinations_.size() - 1] = {memory.data(), memory.size()};
            left -= memory.size();
        }
        return destinations_.size();
    }
    void on_payload(std::size_t size) override {
        check(!stopped_ && size > 0 && size <= frame_.payload.size(),
              "no more payload arrives than was sent");
        Input expected(frame_.payload.first(size));
        for (const Blob& memory : destinations_) {
            const View part = expected.bytes(memory.size());
            check(same(View(memory).first(part.size()), part), "a payload is placed as it was sent");
        }
        check(destinations_.empty() || expected.empty(), "no more is placed than there was room for");
        destinations_.clear();
        frame_.payload = frame_.payload.subspan(size);
        payload_left_ -= size;
        sometimes_stop();
    }

    void on_link_lost(const Error& error) override {
        check(!stopped_ && (payload_left_ == 0 || frame_.payload.empty()),
              "the end comes after all that arrived");
        advance();
        const bool malformed =
            frame_.state == ExpectedFrame::head_too_long || (frame_.head.empty() && frame_.payload_size > 0);
        check(malformed || frame_.state == ExpectedFrame::head_cut_short, "no frame is lost");
        check(error.code() == (malformed ? Errc::protocol_error : Errc::peer_lost),
              "the end has the right cause");
        stop();
    }

    void on_immediate(std::uint32_t /*value*/) override {}
    void on_room() override {}

private:
    void advance() {
        const auto is_ping = [this] {
            return frame_.state == ExpectedFrame::whole && frame_.head.empty() && frame_.payload_size == 0;
        };
        do {
            frame_ = next_frame(stream_);
        } while (is_ping());
    }
    void stop() {
        stopped_ = true;
        reader_.stop();
    }
    void sometimes_stop() {
        if (random_() % 256 == 0) stop();
    }

    TcpReader& reader_;
    Input stream_;
    std::minstd_rand& random_;
    ExpectedFrame frame_;
    std::size_t payload_left_ = 0;
    std::vector<Blob> destinations_;
    bool stopped_ = false;
};

int bytes_unread(const Descriptor& socket) {
    int count = 0;
    ioctl(socket.get(), FIONREAD, &count);
    return count;
}

}  // namespace

void fuzz_tcp_reader(Input input) {
    std::minstd_rand random(input.take<std::uint32_t>());
    const Blob stream = make_stream(input);
    std::array<int, 2> ends{};
    check(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()) == 0,
          "there are sockets to spare");
    const Descriptor near(ends[0]);
    Descriptor far(ends[1]);
    const auto scratch = std::make_shared<TcpReader::Scratch>();
    TcpReader reader(near, scratch);
    ComparingEvents events(reader, stream, random);

    for (View unsent = stream; !unsent.empty() && !events.stopped();) {
        const ssize_t sent = send(far.get(), unsent.data(), std::min(unsent.size(), any_size(random)), 0);
        check(sent > 0, "an empty socket takes bytes");
        unsent = unsent.subspan(static_cast<std::size_t>(sent));
        for (int unread = bytes_unread(near); unread > 0 && !events.stopped();) {
            reader.read(events);
            std::fill_n(scratch->begin(), 2 * max_head_size, std::byte{0xff});  // As another reader would.
            const int before = std::exchange(unread, bytes_unread(near));
            check(unread < before, "a readable socket is read");
        }
    }
    far = {};
    reader.read(events);
    check(events.stopped(), "the end of the socket is reported");
}

void fuzz_slot_parser(Input input) {
    Blob slot = make_stream(input);
    slot.shrink_to_fit();
    Input unparsed(slot);
    const bool well_formed = parse_whole_frames(slot, [&](View head, View payload) {
        const ExpectedFrame frame = next_frame(unparsed);
        check(frame.state == ExpectedFrame::whole && same(head, frame.head) && same(payload, frame.payload),
              "a frame arrives as it was sent");
        return true;
    });
    check(well_formed == unparsed.empty(), "only what is left over is called malformed");
    check(well_formed || next_frame(unparsed).state != ExpectedFrame::whole, "no frame is lost");
}

}  // namespace belay::fuzz
