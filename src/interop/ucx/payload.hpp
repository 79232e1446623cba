#pragma once

#include "interop/ucx/progress.hpp"
#include "memory/claim.hpp"

namespace belay::detail::ucx {

/// The data of a message that has arrived. UCX gives it out only once and cannot be stopped half-way, so this
/// keeps whatever its reader did not stay for.
class Payload final : public RefCounted, public Recycled, Request, Resource {
public:
    class Reader {
    public:
        /// An empty handle asks for memory of the pool.
        virtual const Buffer& destination() const noexcept = 0;
        virtual void on_read(Buffer data) noexcept = 0;
        virtual void on_lost(const Error& error) noexcept = 0;

    protected:
        ~Reader() = default;
    };

    Payload(Progress& progress, const MessageDescriptor& descriptor) noexcept;
    /// Copies `data`.
    Payload(Progress& progress, ConstBytes data) noexcept;

    std::size_t size() const noexcept { return size_; }
    /// Tells `reader` of the outcome, perhaps before it returns. If it throws, nothing has changed.
    void read(Reader& reader);
    /// Forgets the reader. Its destination is busy for as long as the data goes on arriving there.
    void abandon() noexcept;
    /// Takes back the `data` that a reader was given. If that is the caller's own memory, it is copied.
    void put_back(Buffer data, bool is_callers) noexcept;

private:
    ~Payload() override;

    void keep_copy(ConstBytes data) noexcept;
    void hand_over() noexcept;
    void on_complete(const Error* error) noexcept override;
    void on_leaked() noexcept override;
    void give_back() noexcept override;

    Ref<Progress> progress_;
    std::size_t size_;
    Reader* reader_ = nullptr;

    // One of these four says where the data is.
    std::optional<MessageDescriptor> descriptor_;
    Claim arriving_;
    Buffer data_;
    std::optional<Error> gone_;

    bool arriving_at_callers_ = false;
};

/// An operation that reads a Payload. If its caller never takes the result, the payload has its data again.
template <class T>
class Read : public Outcome<T>, Payload::Reader {
public:
    /// Throws if `into` is given, and cannot be written.
    Read(Engine& engine, const Buffer* into) : Outcome<T>(&engine), engine_(engine) {
        if (into == nullptr) return;
        if (const Error* error = host_refusal(*into, true)) error->raise();
        into_.hold(*into, true);
        has_destination_ = true;
    }

    /// If it throws, nothing has changed.
    void start(Ref<Payload> payload) {
        payload_ = std::move(payload);
        try {
            payload_->read(*this);
        } catch (...) {
            payload_ = {};
            throw;
        }
    }
    /// Fails an operation that has no payload.
    void refuse(const Error& error) noexcept { on_lost(error); }
    bool has_destination() const noexcept { return has_destination_; }

protected:
    virtual T result_of(Buffer data) noexcept = 0;
    virtual Buffer data_of(T&& result) noexcept = 0;
    /// The operation is over, and has left `payload` unread.
    virtual void on_left(Ref<Payload> /*payload*/) noexcept {}

    void on_cancel(Errc why) noexcept override {
        Ref<Payload> payload = std::move(payload_);
        if (payload) payload->abandon();
        on_lost(Error(why));
        if (payload) on_left(std::move(payload));
    }

private:
    const Buffer& destination() const noexcept override { return into_.buffer(); }
    void on_read(Buffer data) noexcept override {
        engine_.discard(into_.release());
        this->succeed(result_of(std::move(data)));
    }
    void on_lost(const Error& error) noexcept override {
        engine_.discard(into_.release());
        this->fail(error);
    }

    void destroy() noexcept override {
        if (engine_.inherited()) return;
        if (T* result = this->untaken()) {
            payload_->put_back(data_of(std::move(*result)), has_destination_);
            on_left(std::move(payload_));
        }
        delete this;
    }
    void on_detach() noexcept override { into_.abandon(); }
    bool uses_connection() const noexcept override { return true; }

    Engine& engine_;
    Claim into_;
    bool has_destination_ = false;
    Ref<Payload> payload_;
};

}  // namespace belay::detail::ucx
