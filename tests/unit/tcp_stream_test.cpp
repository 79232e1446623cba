// The writer and the reader of tcp, on a pair of sockets, without a link around them.
#include "transport/tcp/tcp_reader.hpp"
#include "transport/tcp/tcp_writer.hpp"

#include <gtest/gtest.h>
#include <sys/socket.h>

namespace belay::detail {
namespace {

using Bytestring = std::vector<std::byte>;

Bytestring counting(std::size_t size, std::size_t from) {
    Bytestring bytes(size);
    for (std::byte& each : bytes) each = static_cast<std::byte>(from++ % 251);
    return bytes;
}

/// Keeps each frame's head and payload, joined.
struct KeptFrames final : LinkEvents {
    void on_frame(ConstBytes head, ConstBytes payload) override {
        on_frame_head(head, payload.size());
        std::ranges::copy(payload, std::span(frames.back()).last(payload.size()).begin());
    }
    void on_frame_head(ConstBytes head, std::size_t payload_size) override {
        frames.emplace_back(head.begin(), head.end()).resize(head.size() + payload_size);
        missing = payload_size;
    }
    std::size_t payload_destination(std::span<Piece> pieces) override {
        pieces.front() = {std::span(frames.back()).last(missing).data(), missing};
        return 1;
    }
    void on_payload(std::size_t size) override { missing -= size; }
    void on_immediate(std::uint32_t /*value*/) override {}
    void on_room() override {}
    void on_link_lost(const Error& error) override { ADD_FAILURE() << error.message(); }

    std::vector<Bytestring> frames;
    std::size_t missing = 0;
};

struct SocketPair {
    static std::array<int, 2> open() {
        std::array<int, 2> ends{};
        EXPECT_EQ(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends.data()), 0);
        return ends;
    }
    /// Returns whether the socket took everything in the end.
    bool write_and_read() {
        bool taken = false;
        for (int turn = 0; turn < 10'000 && !taken; ++turn) {
            taken = writer.write();
            reader.read(kept);
        }
        return taken;
    }
    /// Returns how many frames of a kibibyte that took.
    std::size_t fill_batch() {
        Bytestring payload(kibibyte);
        std::size_t count = 0;
        for (; writer.has_room(); ++count)
            writer.add(counting(8, 0), {{{payload.data(), kibibyte}}}, kibibyte);
        return count;
    }

    std::shared_ptr<TcpReader::Scratch> scratch = std::make_shared<TcpReader::Scratch>();
    std::array<int, 2> ends = open();
    Descriptor near{ends[0]}, far{ends[1]};
    TcpWriter writer{near};
    TcpReader reader{far, scratch};
    KeptFrames kept{};
};

TEST(TcpStream, ReadersThatShareAScratchKeepTheirOwnUnfinishedHeads) {
    SocketPair first, second{first.scratch};
    const std::array heads{counting(max_head_size, 1), counting(max_head_size, 2)};
    for (std::size_t at = 0; at < sizeof(FramePrefix) + max_head_size; at += 5) {
        for (SocketPair* pair : {&first, &second}) {
            Bytestring frame(sizeof(FramePrefix) + max_head_size);
            std::ranges::copy(heads.at(pair == &first ? 0 : 1), put_prefix(frame.data(), max_head_size, 0));
            ASSERT_GT(send(pair->near.get(), &frame[at], std::min<std::size_t>(5, frame.size() - at), 0), 0);
            pair->reader.read(pair->kept);
        }
    }
    EXPECT_EQ(first.kept.frames, std::vector(1, heads[0]));
    EXPECT_EQ(second.kept.frames, std::vector(1, heads[1]));
}

TEST(TcpStream, APayloadOfAboutSixteenPacketsArrivesWholeWhereverItsLeadEnds) {
    constexpr std::size_t sixteen_packets = 992 * kibibyte, head_size = 16;
    constexpr std::size_t exactly = sixteen_packets - sizeof(FramePrefix) - head_size;
    for (const std::size_t size :
         {exactly, exactly + 1, sixteen_packets, sixteen_packets + 100, 3 * mebibyte}) {
        SocketPair pair;
        Bytestring frame = counting(head_size + size, size);
        const std::array pieces{Piece{&frame[head_size], 100}, Piece{&frame[head_size + 100], size - 100}};
        pair.writer.add(std::span(frame).first(head_size), pieces, 0);
        ASSERT_TRUE(pair.write_and_read());
        EXPECT_TRUE(pair.writer.empty());
        EXPECT_TRUE(pair.kept.frames == std::vector(1, frame)) << size;
    }
}

// The socket takes a few hundred kibibytes, so the sizes put its end in heads, in payloads and between
// frames.
TEST(TcpStream, GatheredFramesFollowTheBatchAndAreNotReadAfterTheCall) {
    std::size_t cut_short = 0;
    for (std::size_t size = 10'000; size < 10'300; ++size) {
        SocketPair pair;
        std::vector<Bytestring> frames(1 + max_gathered_frames);
        std::vector<GatheredFrame> gathered;
        for (std::size_t index = 0; Bytestring & frame : frames) {
            frame = counting(size, index++);
            const Piece payload{&frame[max_gathered_head_size], size - max_gathered_head_size};
            gathered.push_back({std::span(frame).first(max_gathered_head_size), payload});
        }
        std::vector<Bytestring> sent = frames;
        pair.writer.add(gathered.front().head, {&gathered.front().payload, 1}, size);
        sent.resize(1 + pair.writer.write_gathered(std::span(gathered).subspan(1)));
        for (Bytestring& frame : frames) std::ranges::fill(frame, std::byte{0});
        cut_short += pair.writer.empty() ? 0 : 1;

        ASSERT_GT(sent.size(), 1U);
        ASSERT_TRUE(pair.write_and_read());
        ASSERT_TRUE(pair.kept.frames == sent) << size;
    }
    EXPECT_GT(cut_short, 0U);
}

TEST(TcpStream, AFullSocketTakesNoGatheredFrame) {
    SocketPair pair;
    std::size_t sent = 0;
    Bytestring frame = counting(20'000, 1);
    const GatheredFrame gathered{std::span(frame).first(8), {&frame[8], frame.size() - 8}};
    while (sent < 1000 && pair.writer.write_gathered({&gathered, 1}) == 1) ++sent;
    ASSERT_LT(sent, 1000U);
    ASSERT_TRUE(pair.write_and_read());
    EXPECT_TRUE(pair.kept.frames == std::vector(sent, frame));
}

TEST(TcpStream, ALargeBatchIsFreedOnceItHasBeenWrittenAndIsNoLongerNeeded) {
    SocketPair pair;
    Bytestring frame = counting(200 * kibibyte, 1);
    pair.writer.add(std::span(frame).first(8), {{{&frame[8], frame.size() - 8}}}, frame.size());
    pair.writer.trim();
    ASSERT_TRUE(pair.write_and_read());
    EXPECT_TRUE(pair.kept.frames == std::vector(1, frame));
    pair.writer.trim();
    EXPECT_TRUE(pair.writer.holds_much_memory());
    pair.writer.trim();
    EXPECT_FALSE(pair.writer.holds_much_memory());
}

TEST(TcpStream, BatchesGrowWhileTheSocketKeepsUpAndShrinkOnceItDoesNot) {
    SocketPair pair;
    const std::size_t first = pair.fill_batch();
    ASSERT_TRUE(pair.write_and_read());
    const std::size_t second = pair.fill_batch();
    EXPECT_GT(second, 2 * first);

    std::size_t sent = first + second;
    for (int batch = 0; batch < 100 && pair.writer.write(); ++batch) sent += pair.fill_batch();
    ASSERT_FALSE(pair.writer.empty()) << "nothing has been read, so the socket should be full";
    ASSERT_TRUE(pair.write_and_read());
    EXPECT_EQ(pair.kept.frames.size(), sent);
    EXPECT_LE(pair.fill_batch(), second);
}

}  // namespace
}  // namespace belay::detail
