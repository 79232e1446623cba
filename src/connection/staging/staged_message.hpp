#pragma once

#include "connection/staging/download.hpp"

namespace belay::detail {

/// The contents of a message that has a part on a GPU, on their way out.
class StagedMessage {
public:
    StagedMessage(Context& context, Runnable& on_progress) : memory(context, {}, on_progress) {}

    void add(const Buffer& part) {
        memory.add(part);
        parts_.push_back({number_of(range_of(part).start), part.size()});
    }

    /// The first call starts the copies.
    Download& download() {
        if (!download_) download_.emplace(memory, Scatter(parts_));
        return *download_;
    }
    bool borrowed() const noexcept { return download_ && download_->borrowed(); }

    StagedMemory memory;
    /// What the send fails with once the GPU has let go, if the connection has ended meanwhile.
    std::optional<Error> interruption;

private:
    std::vector<Range> parts_;  // Their offsets are addresses.
    std::optional<Download> download_;
};

}  // namespace belay::detail
