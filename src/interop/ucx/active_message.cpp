#include "interop/ucx/active_message.hpp"

namespace belay::detail::ucx {

namespace {

class ReadData final : public Read<Buffer> {
public:
    static Operation<Buffer> submit(const api::ActiveMessage& handle, const Buffer* into) {
        return attempt<RawActiveMessage>(handle, [into](RawActiveMessage& message) {
            auto read = make_ref<ReadData>(message.engine(), into);
            read->start(message.payload);
            return submitted(std::move(read));
        });
    }

    using Read::Read;

private:
    Buffer result_of(Buffer data) noexcept override { return data; }
    Buffer data_of(Buffer&& result) noexcept override { return std::move(result); }
};

}  // namespace

}  // namespace belay::detail::ucx

namespace belay::ucx {

using detail::ucx::find_state;
using detail::ucx::RawActiveMessage;

std::span<const std::byte> ActiveMessage::header() const noexcept {
    const auto* message = find_state<RawActiveMessage>(*this);
    return message != nullptr ? message->header : std::span<const std::byte>();
}

std::size_t ActiveMessage::size() const noexcept {
    const auto* message = find_state<RawActiveMessage>(*this);
    return message != nullptr ? message->payload->size() : 0;
}

bool ActiveMessage::is_rendezvous() const noexcept {
    const auto* message = find_state<RawActiveMessage>(*this);
    return message != nullptr && message->is_rendezvous;
}

Endpoint ActiveMessage::sender() const {
    const auto* message = find_state<RawActiveMessage>(*this);
    return message != nullptr && message->sender ? message->sender->handle() : Endpoint();
}

Operation<Buffer> ActiveMessage::read() { return detail::ucx::ReadData::submit(*this, nullptr); }

Operation<Buffer> ActiveMessage::read(const Buffer& into) {
    return detail::ucx::ReadData::submit(*this, &into);
}

}  // namespace belay::ucx
