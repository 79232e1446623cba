#include "connection/messages/messages.hpp"

#include "part_rig.hpp"
#include "thrown.hpp"

namespace belay::detail {
namespace {

class MessagesAlone : public PartTest {
protected:
    MessagesAlone() {
        context->step = [this] { return messages.sender.step(); };
    }

    Operation<void> send(std::string_view text) {
        return messages.sender.send(std::as_bytes(std::span(text)), {});
    }

    Messages messages{*context, wire::item_cost, kibibyte};
};

TEST_F(MessagesAlone, ALongMessageGoesInFramesThatTheLinkCanTake) {
    const std::string text = std::string(64, 'a') + std::string(36, 'b');
    EXPECT_TRUE(send(text).ready());
    ASSERT_EQ(link.frames.size(), 2U);
    EXPECT_EQ(wire::parse<wire::Message>(link.frames[0].head).size, text.size());
    EXPECT_EQ(link.frames[1].kind(), wire::Kind::message_part);
    EXPECT_EQ(link.frames[0].payload + link.frames[1].payload, text);
}

TEST_F(MessagesAlone, ASenderWithoutCreditAsksOnceAndWaits) {
    EXPECT_TRUE(send("first").ready());
    const Operation<void> second = send("second");
    context->pump();
    ASSERT_EQ(link.frames.size(), 2U);
    EXPECT_EQ(link.frames[1].kind(), wire::Kind::need);
    EXPECT_FALSE(second.ready());

    messages.sender.window(wire::Lane::messages).on_credit(2 * wire::item_cost);
    context->pump();
    EXPECT_TRUE(second.ready());
    EXPECT_EQ(link.frames.back().payload, "second");
}

TEST_F(MessagesAlone, AMessageIsReceivedOnlyWhenItIsWhole) {
    Operation<Message> receive = messages.receiver.inbox.take();
    messages.receiver.on_message({.tag = 7, .size = 100}, 64);
    messages.receiver.on_payload_placed();
    EXPECT_FALSE(receive.ready());
    messages.receiver.on_part(36);
    messages.receiver.on_payload_placed();
    const Message message = std::move(receive).take().value();
    EXPECT_EQ(message.size(), 100U);
    EXPECT_EQ(message.tag(), 7U);
}

class GatherAlone : public PartTest {
protected:
    struct GatheringLink final : Link {
        GatheringLink() {
            limits_ = {.max_payload = mebibyte, .max_copied_payload = size, .max_gathered_bytes = mebibyte};
        }
        void start(LinkEvents& /*events*/) override {}
        void stop() noexcept override {}
        void send(ConstBytes head, std::span<const Piece> /*payload*/) override {
            if (wire::parse<wire::Kind>(head) != wire::Kind::need) calls.push_back(1);
        }
        std::size_t send_gathered(std::span<const GatheredFrame> frames) override {
            return calls.emplace_back(frames.size());
        }
        bool in_burst() const noexcept override { return true; }

        std::vector<std::size_t> calls;  ///< How many messages each had.
    };
    static constexpr std::size_t size = 16 * kibibyte;

    GatherAlone() {
        own_context->step = [this] { return sender.step(); };
    }

    // Returns the link's calls for them.
    std::vector<std::size_t> send_in_a_row(std::size_t count) {
        std::vector<Operation<void>> sends;
        for (std::size_t sent = 0; sent < count; ++sent) {
            Buffer message = host_memory(size);
            sends.push_back(sender.send(message, {}));
        }
        host->poll();
        EXPECT_TRUE(std::ranges::all_of(sends, &Operation<void>::ready));
        return std::exchange(gathering.calls, {});
    }
    static std::vector<std::size_t> singly(std::size_t count) { return std::vector<std::size_t>(count, 1); }

    GatheringLink gathering;
    Ref<LoneContext> own_context{new LoneContext(*host, gathering)};
    MessageSender sender{*own_context, 8 * mebibyte, mebibyte};
};

TEST_F(GatherAlone, ARunIsGatheredOnceItOrTheOneBeforeIsLong) {
    EXPECT_EQ(send_in_a_row(15), singly(15));
    std::vector<std::size_t> start_then_rest = singly(15);
    start_then_rest.push_back(17);
    EXPECT_EQ(send_in_a_row(32), start_then_rest);
    EXPECT_EQ(send_in_a_row(100), (std::vector<std::size_t>{max_gathered_frames, 100 - max_gathered_frames}));
    EXPECT_EQ(send_in_a_row(3), std::vector<std::size_t>{3});
    EXPECT_EQ(send_in_a_row(3), singly(3));
}

TEST_F(GatherAlone, AParkedMessageThatGetsCreditGoesBeforeARun) {
    send_in_a_row(32);
    SendWindow& calls = sender.window(wire::Lane::calls);
    calls.take(8 * mebibyte);
    const Operation<void> call = sender.send({}, {}, wire::Lane::calls);
    calls.on_full((8 * mebibyte) + wire::item_cost);
    own_context->pump();
    ASSERT_FALSE(call.ready());
    calls.on_credit(9 * mebibyte);
    EXPECT_EQ(send_in_a_row(3), (std::vector<std::size_t>{1, 3}));
    EXPECT_TRUE(call.ready());
}

class RunsAlone : public MessagesAlone {
protected:
    struct Record {
        wire::WholeMessage head;
        std::array<char, few_bytes> payload{"contents"};
    };

    // The inbox has no room for a run until it has had one message.
    RunsAlone() { messages.receiver.on_small_message({.tag = 1}, {}); }

    std::size_t queue(std::initializer_list<Record> records) {
        std::vector<SmallFrame> frames;
        for (const Record& record : records) frames.push_back({bytes_of(record.head).data(), 8});
        return messages.receiver.queue_usual_messages(frames);
    }
};

TEST_F(RunsAlone, ARunIsQueuedInOrderUpToAFrameThatIsNotUsual) {
    EXPECT_EQ(queue({{{.tag = 2}}, {{.tag = 3}}, {{.lane = wire::Lane::calls, .tag = 4}}, {{.tag = 5}}}), 2U);
    EXPECT_EQ(context->counters.messages_received, 3U);
    EXPECT_EQ(context->counters.bytes_received, 16U);
    static_cast<void>(messages.receiver.inbox.take(TagFilter{3}));  // It is put back, behind the others.
    for (const std::uint64_t tag : {1, 2, 3}) {
        const Message message = messages.receiver.inbox.try_take().value();
        EXPECT_EQ(message.tag(), tag);
        EXPECT_EQ(message.text(), tag == 1 ? "" : "contents");
    }
    EXPECT_FALSE(messages.receiver.inbox.try_take());
}

TEST_F(RunsAlone, ARunIsNotQueuedPastAReceiveThatWaits) {
    const Operation<Message> waiting = messages.receiver.inbox.take(TagFilter{2});
    EXPECT_EQ(queue({{{.tag = 2}}}), 0U);
}

TEST_F(RunsAlone, ARunIsNotQueuedBeyondItsCredit) {
    messages.receiver.window(wire::Lane::messages)
        .on_arrival(initial_credit(host->options()) - (2 * wire::item_cost));
    EXPECT_EQ(queue({{{.tag = 2}}, {{.tag = 3}}}), 0U);
    EXPECT_EQ(queue({{{.tag = 2}}}), 1U);
    EXPECT_EQ(queue({{{.tag = 3}}}), 0U);
}

}  // namespace
}  // namespace belay::detail
