#include "interop/ucx/payload.hpp"

#include "base/failure.hpp"

namespace belay::detail::ucx {

Payload::Payload(Progress& progress, const MessageDescriptor& descriptor) noexcept
    : progress_(&progress), size_(descriptor.size), descriptor_(descriptor) {
    progress.track(static_cast<Resource&>(*this));
}

Payload::Payload(Progress& progress, ConstBytes data) noexcept : progress_(&progress), size_(data.size()) {
    keep_copy(data);
}

Payload::~Payload() {
    if (descriptor_) progress_->ucp().drop(*descriptor_);
}

void Payload::give_back() noexcept {
    ListNode<Resource>::unlink();
    gone_ = Progress::closed_error();
    progress_->ucp().drop(*std::exchange(descriptor_, std::nullopt));
}

void Payload::read(Reader& reader) {
    if (reader_ != nullptr) raise(Errc::invalid_argument, "the message's data is being read already");
    if (gone_) return reader.on_lost(*gone_);
    Engine& engine = progress_->engine();
    const Buffer& into = reader.destination();
    if (into && size_ > into.size())
        raise(Errc::too_large, "a message of {} bytes does not fit in a buffer of {}", size_, into.size());
    if (into && !is_backed(into, size_)) truncated_file().raise();
    if (!into && size_ > engine.options().max_message_size) {
        raise(Errc::too_large, "a UCX peer's message of {} bytes is over the Options::max_message_size of {}",
              size_, engine.options().max_message_size);
    }
    if (!descriptor_) {
        reader_ = &reader;
        if (data_) hand_over();
        return;
    }

    Buffer landing = into ? into.slice(0, size_) : engine.pool().allocate(size_, Pool::Fill::anything);
    const Bytes bytes = host_bytes(landing);
    arriving_.hold(std::move(landing), true);
    arriving_at_callers_ = static_cast<bool>(into);
    reader_ = &reader;
    ListNode<Resource>::unlink();
    progress_->track(static_cast<Request&>(*this));
    ++progress_->messages_arriving;
    retain();
    progress_->ucp().fetch(*std::exchange(descriptor_, std::nullopt), bytes, *this);
}

void Payload::abandon() noexcept {
    reader_ = nullptr;
    if (arriving_at_callers_) arriving_.abandon();
}

void Payload::put_back(Buffer data, bool is_callers) noexcept {
    gone_.reset();
    if (is_callers) {
        keep_copy(host_bytes(data));
        progress_->engine().discard(std::move(data));
    } else {
        data_ = std::move(data);
    }
}

void Payload::keep_copy(ConstBytes data) noexcept try {
    if (progress_->stopped()) Progress::closed_error().raise();  // The pool may have gone with the worker.
    data_ = progress_->engine().pool().copy(data);
} catch (const Exception& exception) {
    gone_ = exception.error().with(Effect::unknown);
}

void Payload::on_complete(const Error* error) noexcept {
    ListNode<Request>::unlink();
    --progress_->messages_arriving;
    if (error != nullptr) {
        gone_ = error->with(Effect::unknown);
    } else if (arriving_.abandoned()) {
        keep_copy(host_bytes(arriving_.buffer()));
    } else {
        data_ = arriving_.buffer();
    }
    progress_->engine().discard(arriving_.release());
    if (reader_ != nullptr) data_ ? hand_over() : std::exchange(reader_, nullptr)->on_lost(*gone_);
    release();
}

void Payload::on_leaked() noexcept {
    arriving_.abandon();
    gone_ = Progress::closed_error().with(Effect::unknown);
    if (reader_ != nullptr) std::exchange(reader_, nullptr)->on_lost(*gone_);
}

void Payload::hand_over() noexcept {
    static const Error already_read(Errc::invalid_argument, "the message's data has been read already");
    Reader& reader = *std::exchange(reader_, nullptr);
    Buffer data = std::move(data_);
    gone_ = already_read;
    if (const Buffer& into = reader.destination(); into && range_of(into).start != range_of(data).start) {
        std::ranges::copy(host_bytes(data), host_bytes(into).begin());
        data = into.slice(0, size_);
    }
    reader.on_read(std::move(data));
}

}  // namespace belay::detail::ucx
