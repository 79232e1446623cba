#include "simulation/sweep.hpp"

#include <belay/rpc.hpp>

namespace belay::test {
namespace {

constexpr std::size_t rpc_inline_limit = 100;

// Copies the request into what the call lent, and echoes it.
Task<rpc::Reply> copy_and_echo(std::shared_ptr<std::size_t> runs, rpc::Request request) {
    ++*runs;
    const Buffer body = std::move(request.body).buffer();
    co_await request.connection.write(body, request.regions.at(0));
    co_return body;
}

TEST(Sweep, Call) {
    for (const std::size_t size : {rpc_inline_limit, Stage::large}) {
        sweep<Message>([size](Stage& stage) {
            const auto runs = std::make_shared<std::size_t>();
            rpc::Server& server = *stage.far.keep(std::make_unique<rpc::Server>(
                *stage.far.worker, rpc::ServerOptions{.inline_limit = rpc_inline_limit}));
            server.add("copy",
                       [runs](rpc::Request request) { return copy_and_echo(runs, std::move(request)); });
            server.serve(stage.far.connection);
            rpc::Client& client =
                stage.near.keep(rpc::Client(stage.near.connection, {.inline_limit = rpc_inline_limit}));

            Block& request = stage.patterned(stage.near, size, 1);
            Block& copy = stage.zeroed(stage.near, size);
            const std::array lent{rpc::Attachment(copy.handle(), {.access = Access::write})};
            const auto verify = [&server, &copy, runs, size](const Ending& ending, const Message* reply) {
                insist(*runs <= (ending.did_nothing() ? 0U : 1U),
                       "the handler ran against the Effect, or twice");
                insist(!ending.gentle() || server.stats().calls == 0, "the server still has the call");
                if (reply == nullptr) return;
                insist(has_pattern(reply->bytes(), size, 1));
                insist(has_pattern(copy.contents(), size, 1));
            };
            return Trial<Message>{
                client.call("copy", request.handle(), {.lend = lent}), verify, {&request, &copy}};
        });
    }
}

}  // namespace
}  // namespace belay::test
