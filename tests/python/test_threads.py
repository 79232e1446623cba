"""Threads, closed loops and the collector: mistakes raise, and nothing crashes."""

import asyncio
import gc
import itertools
import os
import sys
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import connected, fails, lent, run_script, scaled, until

import belay


async def test_another_thread_is_refused_but_may_use_buffers(address):
    near, far = await connected(address)
    lease, region = await lent(far, near, bytearray(8))
    waiting, worker = near.receive(), belay.current_worker()
    for call in (
        lambda: near.send(b""),
        near.abort,
        lease.revoke,
        region.release,
        waiting.cancel,
        worker.stats,
        worker.close,
        lambda: asyncio.run(waiting),
    ):
        with pytest.raises(RuntimeError, match="thread of its event loop"):
            await asyncio.to_thread(call)
    await far.send(b"still here")
    assert await asyncio.to_thread(bytes, await waiting) == b"still here"


def test_a_closed_loop_takes_its_worker_with_it(address, loop_factory):
    async def main():
        listener = belay.listen(address)
        near, far = await belay.connect(listener.address), await listener.accept()
        return listener, near, far, near.receive(), belay.current_worker()

    with asyncio.Runner(loop_factory=loop_factory) as runner:
        listener, near, _far, waiting, worker = runner.run(main())
    for call in (listener.accept, lambda: near.send(b""), worker.stats):
        with pytest.raises(RuntimeError, match="closed"):
            call()
    with pytest.raises(RuntimeError, match="no running event loop"):
        belay.listen(address)
    assert near.state == "ended" and waiting.ready()

    async def later():
        with fails("refused"):
            await belay.connect(listener.address)

    asyncio.run(later())


@pytest.mark.skipif(
    "BELAY_TEST_DEBUG" in os.environ, reason="a debug build keeps a worker on its first thread"
)
def test_a_worker_follows_its_loop_to_another_thread(address, loop_factory):
    loop = loop_factory()
    near, far = loop.run_until_complete(connected(address))

    async def exchange():
        await near.send(b"moved")
        return bytes(await far.receive())

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(loop.run_until_complete, exchange()).result() == b"moved"
        loop.close()
    assert far.state == "ended"


def test_a_port_is_free_again_although_a_traceback_outlives_the_loop(address, loop_factory):
    listeners = []

    async def main(where):
        listeners.append(listener := belay.listen(where))
        listener.screen(lambda applicant: asyncio.sleep(0, listener))
        near, far = await belay.connect(listener.address), await listener.accept()
        asyncio.get_running_loop().call_later(0.01, near.send, b"")
        await far.receive()
        sys.exit()

    tracebacks = []
    for _ in range(2):
        with pytest.raises(SystemExit) as caught, asyncio.Runner(loop_factory=loop_factory) as runner:
            runner.run(main(listeners[0].address if listeners else address))
        tracebacks.append(caught)
    first = weakref.ref(listeners.pop(0))
    del tracebacks[0]
    gc.collect()
    assert first() is None


async def test_handles_that_die_on_another_thread_are_released_on_ours(address):
    near, far = await connected(address)
    memory = np.zeros(8)
    alive = weakref.ref(memory)
    lease, region = await lent(far, near, bytearray(8))
    handles = [region, await near.lend(memory), near.receive()]
    del region, memory
    await far.send(b"given back")
    await until(handles[-1].ready)
    await asyncio.to_thread(handles.clear)
    assert await lease.ended() == "released"
    assert bytes(await near.receive()) == b"given back"
    await until(lambda: alive() is None)


async def test_a_collector_on_another_thread_during_traffic(address):
    near, far = await connected(address)
    _lease, region = await lent(far, near, bytearray(1 << 20))
    stop = threading.Event()

    def collect():
        while not stop.wait(0.0002):
            gc.collect(0)

    collector = threading.Thread(target=collect)
    collector.start()
    try:
        for _ in range(200):
            cycle = [
                near.write(np.ones(1 << 20, np.uint8), region),
                await far.lend(bytearray(8)),
                region.slice(0, 1),
            ]
            cycle.append(cycle)
            del cycle
            await near.flush()
    finally:
        stop.set()
        collector.join()
    gc.collect()
    await until(lambda: belay.current_worker().stats().leases == 1)


async def test_an_owner_is_destroyed_on_a_thread_of_pythons_and_may_call_in(address):
    near, far = await connected(address)
    destroyed_on = []

    class Talkative(bytearray):
        def __del__(self):
            destroyed_on.append(threading.get_ident())
            near.send(b"from a finaliser").detach()

    belay.current_worker().prepare(belay.adopt(Talkative(1 << 22))).detach()
    assert bytes(await far.receive()) == b"from a finaliser"
    assert destroyed_on == [threading.get_ident()]


async def test_other_threads_run_while_bytes_move(address):
    near, far = await connected(address)
    source = belay.allocate(1 << 22)
    _lease, region = await lent(far, near, belay.allocate(len(source)))
    calling, seen = False, threading.Event()

    def watch():
        for _ in range(100_000):
            if calling:
                return seen.set()
            time.sleep(0.0001)

    # The interpreter would otherwise switch threads by itself.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    watcher = threading.Thread(target=watch)
    try:
        watcher.start()
        while watcher.is_alive():
            calling = True
            writing = near.write(source, region)
            calling = False
            await writing
    finally:
        sys.setswitchinterval(interval)
    assert seen.is_set()


async def test_an_idle_worker_does_not_wake_its_loop(address, monkeypatch):
    polls = itertools.count()
    poll = belay._native.Home.poll
    monkeypatch.setattr(belay._native.Home, "poll", lambda home: (next(polls), poll(home))[1])
    near, far = await connected(address)
    for _ in range(100):
        await near.send(b"a brisk exchange keeps it awake only while that lasts")
        await far.receive()
    waiting = asyncio.create_task(far.receive())
    await asyncio.sleep(0.05)
    before = next(polls)
    await asyncio.sleep(0.2)
    assert 0 < before > next(polls) - 10
    await near.send(b"")
    await waiting


MISUSE = """
    import asyncio, itertools, random, sys, warnings, belay
    from belay import _native, rpc
    warnings.simplefilter("ignore")
    sys.unraisablehook = lambda complaint: None

    async def main(seed):
        chance = random.Random(seed)
        worker = belay.Worker(linger=0)
        listener = worker.listen(sys.argv[1])
        near, far = await worker.connect(listener.address), await listener.accept()
        lease = await far.lend(worker.allocate(64), "all")
        server = rpc.Server()
        server.serve(far)
        things = [worker, listener, near, far, lease, await near.open(lease.token), near.receive(), server]
        things += [rpc.Client(near), belay.allocate(64), belay.testing.Simulation()]
        things += [getattr(thing, "_native") for thing in things if hasattr(thing, "_native")]
        things += [kind.__new__(kind) for kind in vars(_native).values() if isinstance(kind, type)]

        class Treacherous:
            def __index__(self):
                chance.choice([worker.close, things[5].release, near.abort, server.close, listener.close])()
                return 1

        values = [None, 0, 1, 8, -1, 1 << 70, 0.5, "", "read", b"", bytes(16), (), [], {}, [(0, 0, 8)], [None]]
        values += [("all", None, "automatic"), bytearray(8), Treacherous()]
        for _ in range(2000):
            thing = chance.choice(things)
            # These would use the network, or leave the test.
            names = [name for name in dir(type(thing)) if name[0] != "_" and name not in ("listen", "connect", "run")]
            arguments = [chance.choice(chance.choice([things, values, values])) for _ in range(chance.randrange(4))]
            try:
                result = getattr(thing, chance.choice(names + ["__init__"]))(*arguments)
                if type(result).__module__.startswith("belay") and len(things) < 200:
                    things.append(result)
                memoryview(thing)
            except Exception:
                pass
            if chance.random() < 0.05:
                await asyncio.sleep(0)

    for seed in range(int(sys.argv[2])):
        with asyncio.Runner() as runner:
            runner.get_loop().set_exception_handler(lambda *complaint: None)
            runner.run(main(seed))
    print("survived")
"""


def test_random_misuse_cannot_crash_the_process(address):
    assert run_script(MISUSE, address, scaled(30)) == "survived\n"
