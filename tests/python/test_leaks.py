import asyncio
import contextlib
import ctypes
import gc
import os
import sys

import numpy as np
from support import connected, lent, scaled, until

import belay
from belay import rpc

OPERATIONS_PER_ROUND = 20


class MallocInfo(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_size_t)
        for name in [
            "arena",
            "ordblks",
            "smblks",
            "hblks",
            "mapped",
            "usmblks",
            "fsmblks",
            "used",
            "free",
            "keep",
        ]
    ]


def usage():
    """Python's objects and its small blocks, the bytes of malloc's, and descriptors."""
    gc.collect()
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = MallocInfo
    heap = mallinfo()
    return np.array(
        [
            len(gc.get_objects()),
            sys.getallocatedblocks(),
            heap.used + heap.mapped,
            len(os.listdir("/proc/self/fd")),
        ]
    )


async def one_round(near, far, client, word):
    await near.send(b"small")
    await far.receive()
    await near.send(np.ones(1000))
    np.from_dlpack(await far.receive_into(np.empty(1000)))
    lease, region = await lent(far, near, np.zeros(1000))
    await near.write(bytes(8000), region, notify=1)
    await lease.notification()
    await near.read_segments(belay.allocate(8000), region, [(0, 8, 8), (8, 0, 8)])
    near.write(np.ones(1000), region)
    await lease.revoke()
    await near.fetch_add(word, 1)
    await client.call("echo", b"hello", lend=[rpc.Attachment(bytearray(8))])
    for failing in (near.write(b"late", region), far.receive().timeout(0), client.call("absent")):
        with contextlib.suppress(belay.Error):
            await failing
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(far.receive(), 0)
    await near.hand_back(await near.request_region(100))
    await far.receive_buffer()


async def test_100_000_operations_leak_nothing(address):
    (near, far), (caller, callee) = await connected(address), await connected(address)
    _lease, word = await lent(far, near, belay.allocate(8), access="all")
    server = rpc.Server()
    server.add("echo", lambda request: asyncio.sleep(0, request.body))
    server.serve(callee)

    async def run(rounds):
        for _ in range(rounds):
            await one_round(near, far, rpc.Client(caller), word)
        await until(lambda: belay.current_worker().stats().leases == 1)
        return usage(), belay.current_worker().stats().bytes_allocated

    await run(scaled(500))
    before, pooled = await run(1)
    after, pooled_after = await run(scaled(100_000 // OPERATIONS_PER_ROUND))
    # One leak in each round would be 5,000 objects or blocks, or 160 kB.
    assert (after - before <= [50, 500, 100_000, 0]).all(), after - before
    assert pooled_after == pooled


def test_loops_that_come_and_go_leak_nothing(address, loop_factory):
    async def main():
        near, far = await connected(address, belay.Worker())
        await near.send(b"hello")
        await far.receive()

    def run(count):
        for _ in range(count):
            with asyncio.Runner(loop_factory=loop_factory) as runner:
                runner.run(main())
        return usage()

    before = run(3)
    after = run(scaled(100))
    assert (after - before)[0] <= 50 and (after - before)[3] == 0
