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

}  // namespace
}  // namespace belay::detail
