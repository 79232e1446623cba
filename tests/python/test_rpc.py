import asyncio
import contextvars

import numpy as np
import pytest
from support import connected, fails, until

import belay
from belay import rpc


def serving(address, **options):
    server, listener = rpc.Server(**options), belay.listen(address)
    server.serve(listener)
    return server, rpc.Channel(listener.address)


async def test_handlers_run_together_and_return_any_payload(address):
    server, channel = serving(address)
    everybody = asyncio.Barrier(3)

    @server.method
    async def echo(request):
        await everybody.wait()
        return request.body if request.body.size else None

    large = np.arange(100_000)
    replies = await asyncio.gather(
        channel.call("echo", "text"), channel.call("echo", large), channel.call("echo")
    )
    assert [bytes(reply) for reply in replies] == [b"text", large.tobytes(), b""]
    await until(lambda: server.stats().answered == 3)
    assert channel.connection == channel.connection and channel.connection.state == "open"


async def test_calls_and_replies_lend_memory(address):
    near, far = await connected(address)
    server = rpc.Server()

    @server.method
    async def swap(request):
        assert request.connection == far and 0 < request.timeout <= 100
        await request.connection.write(b"abcd", request.regions[0])
        return rpc.Reply("done", lend=[rpc.Attachment(b"theirs", "read")])

    server.serve(far)
    page, copy = bytearray(b"......"), bytearray(6)
    lend = [rpc.Attachment(page, "write", pages=[(4, 2), (0, 2)])]
    response = await rpc.Client(near).borrow("swap", lend=lend, timeout=100)
    await near.read(copy, response.regions[0])
    assert (response.body.text(), page, copy) == ("done", b"cd..ab", b"theirs")


async def test_failures_reach_the_caller(address, caplog):
    server, channel = serving(address)

    @server.method
    async def fail(request):
        match request.body.text():
            case "own":
                raise belay.Error("refused", "no such page", application_code=404)
            case "step":
                await request.connection.receive().timeout(0)
            case "bug":
                raise KeyError("\udc80oops")
            case "cancelled":
                raise asyncio.CancelledError
        return 42

    for request, code, effect, message in [
        ("own", "refused", "none", "no such page"),
        ("step", "timed_out", "unknown", "timed out"),
        ("bug", "task_failed", "unknown", "KeyError.*oops"),
        ("cancelled", "task_failed", "unknown", "interrupted"),
        ("wrong type", "task_failed", "unknown", "TypeError.*not int"),
    ]:
        with fails(code, message) as caught:
            await channel.call("fail", request)
        assert (caught.value.effect, caught.value.application_code) == (effect, 404 * (request == "own"))
    assert "KeyError" in caplog.text
    with fails("unsupported"):
        await channel.call("absent")
    with pytest.raises(ValueError, match="taken"):
        server.add("fail", fail)


@pytest.mark.parametrize("how", ["task", "timeout", "close"])
async def test_ending_a_call_cancels_its_handler(address, how):
    server, channel = serving(address)
    running, cancelled = asyncio.Event(), asyncio.Event()

    @server.method
    async def hang(request):
        running.set()
        try:
            await asyncio.Future()
        finally:
            cancelled.set()

    call = channel.call("hang")
    task = asyncio.create_task(call)
    await running.wait()
    {"task": task.cancel, "timeout": lambda: call.timeout(0), "close": server.close}[how]()
    await cancelled.wait()
    (outcome,) = await asyncio.gather(task, return_exceptions=True)
    assert getattr(outcome, "code", None) == {"task": None, "timeout": "timed_out", "close": "closed"}[how]


async def test_leaving_a_server_waits_for_its_calls(address):
    variable = contextvars.ContextVar("variable")
    variable.set("the server's")
    server, channel = serving(address, max_calls=1)
    running = asyncio.Event()

    async def slow(request):
        running.set()
        await asyncio.sleep(0.01)
        return variable.get()

    async with server:
        server.add("slow", slow)
        call = channel.call("slow")
        await running.wait()
    assert (await call).text() == "the server's"
