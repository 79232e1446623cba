// Every declaration of <belay/fabric.hpp>.
#include <belay/fabric.hpp>
#include <belay/task.hpp>

#include "check.hpp"

#include <vector>

namespace api::service {

using namespace belay::fabric;
using namespace std::chrono_literals;
using belay::Access, belay::Buffer, belay::Duration, belay::Error, belay::Result;
using belay::fabric::Options;
using std::optional, std::size_t, std::string, std::string_view, std::uint16_t, std::uint32_t, std::uint64_t;
using Bytes = std::span<std::byte>;
using ConstBytes = std::span<const std::byte>;

struct Page {
    ConstBytes source() { return bytes; }
    Bytes destination() { return bytes; }
    std::vector<std::byte> bytes;
};

struct OnlySource {
    ConstBytes source() { return {}; }
    std::unique_ptr<int> move_only;
};

static_assert(numbered_from(0, {Direction::to_client, Direction::from_client}));
static_assert(Source<Page> && Destination<Page> && TransferContext<Page>);
static_assert(TransferContext<OnlySource> && !Destination<OnlySource> && !TransferContext<int>);
static_assert(std::is_same_v<ClientId, uint64_t>);
static_assert(std::is_same_v<Executor, std::function<void(std::function<void()>)>>);
static_assert(Address::max_size == 64 && std::totally_ordered<Address> &&
              std::is_trivially_copyable_v<Address>);
static_assert(std::is_trivially_copyable_v<Advertisement> && std::is_trivially_copyable_v<RequestOptions>);
static_assert(Copyable<Collector<Page>>);

void address_calls(const Address& address, const Advertisement& advertisement, const Domain& domain) {
    GIVES_NOEXCEPT(Address(), Address);
    GIVES(Address(some<ConstBytes>()), Address);
    GIVES(Address::parse(string_view()), Result<Address>);
    GIVES(address.to_string(), string);
    GIVES_NOEXCEPT(address.bytes(), ConstBytes);
    GIVES(address <=> address, std::strong_ordering);
    GIVES(address == address, bool);
    GIVES(Advertisement::parse(string_view()), Result<Advertisement>);
    GIVES(Advertisement::parse(string_view(), string_view(), string_view()), Result<Advertisement>);
    GIVES(advertisement.to_string(), string);
    GIVES_NOEXCEPT(advertisement.at(1), Advertisement);
    GIVES(advertisement == advertisement, bool);
    GIVES(domain == domain, bool);
    GIVES(domains(), std::vector<Domain>);
}

void request_calls(Request<Page>& request, Refusal<Page>& refusal, Completion<Page>& completion,
                   Batch<Page>& batch) {
    GIVES_NOEXCEPT(Request(1, Advertisement{}, Direction::to_client, Page()), Request<Page>);
    GIVES_NOEXCEPT(Request<Page>(1, Advertisement{}, Direction::to_client, Page(), RequestOptions{}),
                   Request<Page>);
    GIVES(request.client, ClientId);
    GIVES(request.advertisement, Advertisement);
    GIVES(request.direction, Direction);
    GIVES(request.context, Page);
    GIVES(request.options, RequestOptions);
    GIVES(refusal.error, Error);
    GIVES(refusal.request, Request<Page>);
    GIVES((Refusal<Page>{Error(), request}), Refusal<Page>);
    GIVES(completion.context, optional<Page>);
    GIVES_NOEXCEPT(std::as_const(batch).size(), size_t);
    GIVES(batch.next(), optional<Completion<Page>>);
}

void service_calls(Service& service, Target& target, const Address& address) {
    GIVES(Service(), Service);
    GIVES(Service(Options{}), Service);
    GIVES_NOEXCEPT(std::as_const(service).local_address(), Address);
    GIVES_NOEXCEPT(std::as_const(service).outstanding(), size_t);
    GIVES(service.add_peer(1, address), void);
    GIVES(service.remove_peer(1), std::future<void>);
    GIVES(service.transfer(some<Request<Page>>()), Transfer<Page>);
    GIVES(service.transfer(some<Request<OnlySource>>()), Transfer<OnlySource>);
    GIVES(service.register_storage(some<Bytes>()), void);
    GIVES(service.register_read_only_storage(some<ConstBytes>()), void);
    GIVES(service.invalidate(some<ConstBytes>()), bool);
    GIVES(service.invalidate(some<Bytes>(), 1s), bool);
    GIVES(std::as_const(service).cache_stats(), CacheStats);
    GIVES_NOEXCEPT(service.stop(), void);
    GIVES_NOEXCEPT(service.stop(some<Duration>()), void);

    GIVES(Target(), Target);
    GIVES(Target(EndpointOptions{}), Target);
    GIVES_NOEXCEPT(std::as_const(target).local_address(), Address);
    GIVES(target.add_peer(address), void);
    GIVES(target.expose(some<const Buffer&>()), Advertisement);
    GIVES(target.expose(Buffer(), Access::read), Advertisement);
}

struct ForeignCoroutine {
    struct promise_type {
        ForeignCoroutine get_return_object() { return {}; }
        std::suspend_never initial_suspend() { return {}; }
        std::suspend_never final_suspend() noexcept { return {}; }
        void return_void() {}
        void unhandled_exception() {}
    };
};

ForeignCoroutine transfer_calls(Transfer<Page>& transfer) {
    GIVES(std::as_const(transfer).ready(), bool);
    GIVES(transfer.take_refusal(), optional<Refusal<Page>>);
    GIVES(transfer.wait(), Completion<Page>);
    GIVES(std::as_const(transfer).wait_for(1s), bool);
    GIVES(transfer.operator co_await().await_resume(), Completion<Page>);
    GIVES(transfer.via(Executor()).await_resume(), Completion<Page>);
    auto callback = [move_only = OnlySource()](Completion<Page>) {};
    GIVES(std::move(transfer).then(std::move(callback)), void);
    const Collector<Page> collector([](Batch<Page>&) {});
    GIVES(std::move(transfer).deliver_to(collector), void);
    co_await transfer;
    co_await transfer.via(Executor());
}

belay::Task<Completion<Page>> await_on_a_worker(Transfer<Page>& transfer) {
    co_return co_await transfer.via(belay::WorkerRef());
}

void check_structs() {
    aggregate(field<Address>(&Advertisement::address), field<uint64_t>(&Advertisement::key),
              field<uint64_t>(&Advertisement::remote_address));
    aggregate(field<string>(&EndpointOptions::provider, "tcp"), field<string>(&EndpointOptions::interface),
              field<string>(&EndpointOptions::bind_address), field<uint16_t>(&EndpointOptions::port),
              field<string>(&EndpointOptions::fabric));
    aggregate(field<string>(&Domain::provider), field<string>(&Domain::interface),
              field<string>(&Domain::bind_address), field<string>(&Domain::fabric));
    aggregate(field<uint64_t>(&RequestOptions::trace_id),
              field<Duration>(&RequestOptions::timeout, Duration::max()),
              field<bool>(&RequestOptions::checksum));
    aggregate(field<size_t>(&Receipt::size), field<optional<uint32_t>>(&Receipt::crc32c));
    aggregate(field<ClientId>(&Completion<Page>::client), field<uint64_t>(&Completion<Page>::trace_id),
              Field<Result<Receipt>, Completion<Page>>{&Completion<Page>::outcome, Place::current()},
              field<optional<Page>>(&Completion<Page>::context));
    aggregate(field<EndpointOptions>(&Options::endpoint), field<size_t>(&Options::max_in_flight, 128),
              field<size_t>(&Options::max_in_flight_per_client),
              field<size_t>(&Options::max_outstanding_per_client, 4096),
              field<size_t>(&Options::piece_size, 4 << 20), field<Duration>(&Options::peer_timeout, 10s),
              field<size_t>(&Options::cache_entries, 1024), field<size_t>(&Options::cache_bytes, 1 << 30),
              field<std::function<void(std::exception_ptr)>>(&Options::on_unhandled_exception));
    aggregate(field<size_t>(&CacheStats::entries), field<size_t>(&CacheStats::bytes),
              field<uint64_t>(&CacheStats::hits), field<uint64_t>(&CacheStats::misses));
}

// Memory that is exposed by default can be written and read. Both endpoints are on 127.0.0.1 by default.
void check_a_round_trip() {
    const auto memory = std::make_shared<std::array<std::byte, 4>>();
    const Page page{std::vector(4, std::byte{7})};
    Target target;
    const Advertisement advertisement = target.expose(Buffer::adopt(*memory, memory));
    Service service;
    service.add_peer(1, target.local_address());
    const auto written = service.transfer(Request(1, advertisement, Direction::to_client, page)).wait();
    CHECK(written.outcome && !written.outcome->crc32c);
    const auto read =
        service.transfer(Request(1, advertisement, Direction::from_client, Page{std::vector<std::byte>(4)}))
            .wait();
    CHECK(read.outcome && read.context->bytes == page.bytes);
}

}  // namespace api::service

void api::check_fabric() {
    handle<belay::fabric::Transfer<service::Page>>();
    service::check_structs();
    CHECK(belay::fabric::Advertisement::parse("0aff 2 3")->at(4).to_string() == "0aff 2 7");
#ifdef HAS_FABRIC_MODULE
    service::check_a_round_trip();
#else
    std::puts("No transfer was made: this build has no fabric module.");
#endif
}
