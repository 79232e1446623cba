#include "connection/staging/download.hpp"

#include "connection/context.hpp"

namespace belay::detail {

namespace {

constexpr std::size_t parts_ahead = 3;

}  // namespace

Download::Download(StagedMemory& memory, Scatter source) noexcept
    : memory_(memory), outbox_(memory.context().outbox), stager_(memory.context().stager()), source_(source) {
    copy_ahead();
}

void Download::copy_ahead() noexcept {
    while (parts_.size() < parts_ahead && !source_.done() && memory_.error() == nullptr) {
        stager_.flush();
        Pinned bytes = memory_.download(source_, Gpu::chunk_size);
        parts_.push_back({std::move(bytes), stager_.flush()});
    }
}

std::size_t Download::ready() noexcept {
    if (parts_.empty() || !stager_.reached(parts_.front().ticket) || memory_.error() != nullptr) return 0;
    return std::min(parts_.front().unsent.bytes.size(), outbox_.limits().max_payload);
}

void Download::send(ConstBytes head, std::size_t size) {
    Pinned& unsent = parts_.front().unsent;
    const Piece piece{unsent.bytes.data(), size};
    last_sent_ = unsent.chunk;
    unsent.bytes = unsent.bytes.subspan(size);
    if (unsent.bytes.empty()) parts_.pop_front();
    copy_ahead();
    outbox_.send(head, {&piece, 1}, this);
}

}  // namespace belay::detail
