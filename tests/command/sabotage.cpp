// Preloaded into `belay check`, in front of the library, so that a guarantee is broken and the check must
// notice. SABOTAGE names the way.
#include <belay/belay.hpp>

#include <dlfcn.h>

#include <cstdlib>
#include <functional>
#include <string_view>
#include <thread>

namespace belay {
namespace {

bool wanted(std::string_view sabotage) {
    const char* setting = std::getenv("SABOTAGE");
    return setting != nullptr && setting == sabotage;
}

/// The library's version of the function that calls this.
[[gnu::noinline]] void* original() {
    Dl_info caller{};
    ::dladdr(__builtin_return_address(0), &caller);
    return ::dlsym(RTLD_NEXT, caller.dli_sname);
}

/// A member function is called as a plain one whose first argument is the object.
template <class Result, class... Arguments>
#ifdef __clang__
[[clang::no_sanitize("function")]]
#endif
Result call(void* function, Arguments... arguments) {
    return reinterpret_cast<Result (*)(Arguments...)>(function)(std::move(arguments)...);
}

Buffer without_last_byte(const Buffer& buffer) { return buffer.slice(0, buffer.size() - 1); }

Connection last_lender;
/// What a device does after the library has called its work over. It happens in the next flush().
std::function<void()> straggler;
Connection straggling;

/// Each connection's first transfer is the one that straggles.
bool is_first_on(const Connection& connection) { return std::exchange(straggling, connection) != connection; }

}  // namespace

Operation<void> Connection::send(const Buffer& message, Tag tag) { return send(Buffer(message), tag); }

Operation<void> Connection::send(Buffer&& message, Tag tag) {
    const bool of_a_trial = tag.value < 1000;
    if (of_a_trial && wanted("lost_sends")) return flush();
    if (of_a_trial && wanted("short_sends")) message = without_last_byte(message);
    if (of_a_trial && wanted("blocking_sends")) std::this_thread::sleep_for(std::chrono::minutes(1));
    if (of_a_trial && wanted("fatal_sends")) std::_Exit(1);
    return call<Operation<void>>(original(), this, &message, tag);
}

Operation<Message> Connection::receive_into(Buffer destination, TagFilter filter) {
    if (wanted("receive_outlives_its_drop")) receive(filter).detach();
    return call<Operation<Message>>(original(), this, std::move(destination), filter);
}

Operation<void> Connection::write(Buffer local, RemoteRegion remote, WriteOptions options) {
    void* const function = original();
    if (wanted("short_writes")) local = without_last_byte(local);
    if (wanted("no_notifications")) options.notify.reset();
    if (wanted("late_write") && is_first_on(*this)) {
        straggler = [function, self = *this, local, remote]() mutable {
            call<Operation<void>>(function, &self, local, remote, WriteOptions()).detach();
        };
    }
    return call<Operation<void>>(function, this, std::move(local), std::move(remote), options);
}

Operation<void> Connection::read(Buffer local, RemoteRegion remote) {
    if (wanted("late_read") && is_first_on(*this))
        straggler = [local] { local.mutable_bytes().back() = std::byte{1}; };
    if (wanted("short_reads")) local = without_last_byte(local);
    return call<Operation<void>>(original(), this, std::move(local), std::move(remote));
}

Operation<void> Connection::flush() {
    if (straggler) std::exchange(straggler, nullptr)();
    return call<Operation<void>>(original(), this);
}

Operation<std::uint64_t> Connection::fetch_add(RemoteRegion word, std::uint64_t addend) {
    static unsigned count = 0;
    if (wanted("lost_addition") && ++count == 100) addend = 0;
    return call<Operation<std::uint64_t>>(original(), this, std::move(word), addend);
}

Operation<Lease> Connection::lend(Buffer memory, LeaseOptions options) {
    last_lender = *this;
    if (wanted("wide_access")) options.access = Access::all;
    if (wanted("no_expiry")) options.lifetime = Duration::max();
    return call<Operation<Lease>>(original(), this, std::move(memory), options);
}

Operation<Lease> Connection::lend_pages(Buffer memory, std::span<const Range> pages, LeaseOptions options) {
    if (wanted("gaps_are_lent")) return lend(std::move(memory), options);
    return call<Operation<Lease>>(original(), this, std::move(memory), pages, options);
}

Operation<RemoteRegion> Connection::open(Token token) {
    if (wanted("any_token")) return request_region(4096);
    return call<Operation<RemoteRegion>>(original(), this, token);
}

Operation<RemoteRegion> Connection::request_region(std::size_t size, LeaseOptions options) {
    void* const function = original();
    if (wanted("leaked_regions")) {
        static std::vector<Operation<RemoteRegion>> leaked;
        leaked.push_back(call<Operation<RemoteRegion>>(function, this, size, options));
    }
    if (wanted("tiny_regions")) size = 1;
    return call<Operation<RemoteRegion>>(function, this, size, options);
}

Operation<void> Connection::close() {
    if (wanted("close_only_flushes")) return flush();
    return call<Operation<void>>(original(), this);
}

void Connection::abort() noexcept {
    if (wanted("abort_closes") && *this) return close().detach();
    call<void>(original(), this);
}

bool Lease::renew(Duration lifetime) {
    const bool renewed = call<bool>(original(), this, lifetime);
    return renewed || wanted("endless_renewal");
}

Operation<void> Lease::revoke() {
    if (wanted("no_fence")) return last_lender.flush();
    if (wanted("failing_fence")) return Connection().flush();
    if (wanted("fence_aborts")) last_lender.abort();
    return call<Operation<void>>(original(), this);
}

}  // namespace belay
