"""Each kind of operation is cancelled after each number of turns of the loop, in each of asyncio's ways."""

import asyncio
import contextlib
import functools
import gc
import inspect

import pytest
from support import connected, fails, lent, turns, until

import belay
from belay import rpc
from belay.testing import Simulation

SIZE = 300_000


def values_in(memory):
    contents = bytes(memory)
    return {value for value in (0, 1, 2, 3) if value in contents}


async def outcome_of(task, operation):
    """Returns whether the result was delivered, and the result or else the effect."""
    await asyncio.wait([task])
    return (False, operation.effect) if task.cancelled() else (True, task.result())


async def as_a_task(operation, delay):
    task = asyncio.create_task(operation)
    await delay()
    task.cancel()
    return await outcome_of(task, operation)


async def inside_a_task(operation, delay):
    results = []

    async def body():
        results.append(await operation)
        await asyncio.Future()  # The cancellation must arrive even if the result wins.

    task = asyncio.create_task(body())
    await turns(1)
    await delay()
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()
    return (True, results[0]) if results else (False, operation.effect)


async def by_timeout(operation, delay):
    async def expire():
        await delay()
        deadline.reschedule(0)

    try:
        async with asyncio.timeout(None) as deadline:
            expiring = asyncio.create_task(expire())
            result = True, await operation
    except TimeoutError:
        result = False, operation.effect
    expiring.cancel()
    await turns(3)  # No cancellation may be left over.
    return result


async def by_wait_for(operation, delay):
    await delay()
    try:
        return True, await asyncio.wait_for(operation, 1e-9)
    except TimeoutError:
        return False, operation.effect


async def by_task_group(operation, delay):
    with contextlib.suppress(ExceptionGroup):
        async with asyncio.TaskGroup() as group:
            task = group.create_task(operation)
            await delay()
            raise KeyError
    return await outcome_of(task, operation)


WAYS = [as_a_task, inside_a_task, by_timeout, by_wait_for, by_task_group]


class Kinds:
    """Each starts an operation, has `cancel` try to stop it, checks what is left, and says if it finished."""

    def __init__(self, address, near, far, cancel):
        self.address, self.near, self.far, self.cancel = address, near, far, cancel

    async def in_order(self, take, give, identify):
        """Two items are on their way, and both must come out."""
        taking = take()
        giving = asyncio.create_task(give())
        finished, first = await self.cancel(taking)
        items = [first if finished else await take(), await take()]
        await giving
        assert [identify(item) for item in items] == [1, 2]
        return finished

    async def send_two(self):
        await self.far.send(b"\1" * SIZE, 5)
        await self.far.send(b"\2" * SIZE, 5)

    @staticmethod
    def filler(memory):
        (value,) = values_in(memory)
        assert len(memory) == SIZE
        return value

    async def receive(self):
        return await self.in_order(self.near.receive, self.send_two, self.filler)

    async def receive_by_tag(self):
        return await self.in_order(lambda: self.near.receive(5), self.send_two, self.filler)

    async def receive_into(self):
        return await self.in_order(
            lambda: self.near.receive_into(bytearray(SIZE)), self.send_two, self.filler
        )

    async def receive_batch(self):
        return await self.in_order(
            lambda: self.near.receive_batch(1), self.send_two, lambda batch: self.filler(*batch)
        )

    async def receive_region(self):
        async def give():
            for size in (1, 2):
                await self.far.offer(bytearray(size))

        return await self.in_order(self.near.receive_region, give, len)

    async def receive_buffer(self):
        async def give():
            for size in (1, 2):
                await self.near.offer(memory := belay.allocate(size))
                await self.far.hand_back(await self.far.receive_region())
                await belay.settled(memory)  # They come out in the order of their fences.

        return await self.in_order(self.near.receive_buffer, give, len)

    async def notified(self, take, region):
        async def give():
            for value in (1, 2):
                await self.far.write(b"x", region, notify=value)

        return await self.in_order(take, give, int)

    async def notification(self):
        return await self.notified(self.near.notification, await self.far.request_region(1))

    async def lease_notification(self):
        lease, region = await lent(self.near, self.far, bytearray(1))
        return await self.notified(lease.notification, region)

    async def accept(self):
        clients = []

        async def give():
            for greeting in (b"\1", b"\2"):
                clients.append(await belay.connect(listener.address, greeting=greeting))

        with belay.listen(self.address) as listener:
            return await self.in_order(listener.accept, give, lambda connection: connection.info.greeting[0])

    async def connect(self):
        with belay.listen(self.address) as listener:
            finished, _ = await self.cancel(belay.connect(listener.address))
        return finished

    async def send(self):
        source = belay.adopt(bytearray(b"\1" * SIZE))
        finished, effect = await self.cancel(self.near.send(source))
        await belay.not_busy(source)
        memoryview(source)[:] = b"\2" * SIZE
        ending = self.near.send(b"")
        arrived = []
        while len(message := await self.far.receive()):
            arrived.append(self.filler(message))
        await ending
        assert arrived in ([[1]] if finished else [[]] if effect == "none" else [[], [1]])
        return finished

    async def transfer(self, start, reads):
        ours, theirs = belay.adopt(bytearray(b"\1" * SIZE)), bytearray(b"\2" * SIZE)
        lease, region = await lent(self.far, self.near, theirs)
        finished, effect = await self.cancel(start(ours, region))
        await belay.not_busy(ours)
        landed = values_in(ours)
        memoryview(ours)[:] = b"\3" * SIZE
        await self.near.flush()
        await lease.revoke()
        assert self.filler(ours) == 3 and 3 not in theirs
        target, old, new = (landed, 1, 2) if reads else (values_in(theirs), 2, 1)
        assert target == {new} if finished else target == {old} or effect == "unknown"
        return finished

    HALVES = ((0, SIZE // 2, SIZE // 2), (SIZE // 2, 0, SIZE // 2))

    async def write(self):
        return await self.transfer(self.near.write, reads=False)

    async def read(self):
        return await self.transfer(self.near.read, reads=True)

    async def write_segments(self):
        return await self.transfer(lambda *ends: self.near.write_segments(*ends, self.HALVES), reads=False)

    async def read_segments(self):
        return await self.transfer(lambda *ends: self.near.read_segments(*ends, self.HALVES), reads=True)

    async def atomic(self, start):
        _lease, word = await lent(self.far, self.near, belay.allocate(8), access="all")
        finished, result = await self.cancel(start(word))
        await self.near.flush()
        after = await self.near.fetch_add(word, 0)
        assert (result, after) in ([(0, 1)] if finished else [("none", 0), ("unknown", 0), ("unknown", 1)])
        return finished

    async def fetch_add(self):
        return await self.atomic(lambda word: self.near.fetch_add(word, 1))

    async def compare_exchange(self):
        return await self.atomic(lambda word: self.near.compare_exchange(word, 0, 1))

    async def lend(self):
        return (await self.cancel(self.near.lend(bytearray(SIZE))))[0]

    async def request_region(self):
        return (await self.cancel(self.near.request_region(SIZE)))[0]

    async def open(self):
        lease = await self.far.lend(bytearray(SIZE))
        finished, region = await self.cancel(self.near.open(lease.token))
        assert len(region if finished else await self.near.open(lease.token)) == SIZE
        return finished

    async def offer(self):
        finished, effect = await self.cancel(self.near.offer(bytearray(1)))
        await self.near.offer(bytearray(2))
        arrived = len(await self.far.receive_region()) == 1 and bool(await self.far.receive_region())
        assert arrived == finished or effect == "unknown"
        return finished

    async def hand_back(self):
        region = await self.near.request_region(1)
        finished, effect = await self.cancel(self.near.hand_back(region))
        if effect == "none":
            await self.near.hand_back(region)
        assert len(await self.far.receive_buffer()) == 1
        return finished

    async def revoke(self):
        lease, _region = await lent(self.near, self.far, bytearray(SIZE))
        finished, _ = await self.cancel(lease.revoke())
        assert await lease.ended() == "revoked"
        return finished

    async def lease_ended(self):
        lease, region = await lent(self.near, self.far, bytearray(SIZE))
        ending = lease.ended()
        region.release()
        finished, _ = await self.cancel(ending)
        assert await lease.ended() == "released"
        return finished

    async def flush_and_settled(self):
        source = belay.allocate(SIZE)
        writing = self.near.write(source, await self.near.request_region(SIZE))
        outcomes = await asyncio.gather(self.cancel(self.near.flush()), self.cancel(belay.settled(source)))
        await writing
        return all(finished for finished, _ in outcomes)

    async def close(self):
        near, far = await connected(self.address)
        await near.send(b"goodbye")
        finished, _ = await self.cancel(near.close())
        assert [bytes(message) async for message in far] == [b"goodbye"]
        return finished

    async def call(self):
        near, far = await connected(self.address)
        page, runs = belay.allocate(SIZE), []
        async with rpc.Server() as server:

            @server.method
            async def fill(request):
                runs.append(request.body.text())
                await request.connection.write(b"\1" * SIZE, request.regions[0])
                return "filled"

            server.serve(far)
            finished, result = await self.cancel(rpc.Client(near).call("fill", lend=[rpc.Attachment(page)]))
            await belay.settled(page)
            assert not finished or (result.text(), self.filler(page)) == ("filled", 1)
            memoryview(page)[:] = b"\2" * SIZE
        assert self.filler(page) == 2 and not (runs and result == "none")
        return finished


HELPERS = {"in_order", "send_two", "notified", "transfer", "atomic"}
KINDS = [
    name for name, value in vars(Kinds).items() if inspect.iscoroutinefunction(value) and name not in HELPERS
]


async def sweep(address, kind, pause):
    """Waits one `pause` longer each time, until the operation has finished first in every way."""

    async def delay(count):
        for turn in range(count):
            await pause(turn)

    near, far = await connected(address)
    for way in WAYS:
        for count in range(10_000):
            cancel = functools.partial(way, delay=functools.partial(delay, count))
            if await getattr(Kinds(address, near, far, cancel), kind)():
                break
        else:
            pytest.fail(f"it never finished {way.__name__}")

    gc.collect()  # A TaskGroup's exception leaves a cycle, which has the task's result.

    def nothing_is_left():
        stats = belay.current_worker().stats()
        return (stats.connections, stats.leases, stats.operations_in_flight, stats.bytes_held) == (2, 0, 0, 0)

    await until(nothing_is_left)


@pytest.mark.parametrize("kind", KINDS)
async def test_at_each_turn(address, kind):
    # No step takes this many turns, so by then the work is waiting for a thread or a device.
    await sweep(address, kind, lambda turn: asyncio.sleep(0 if turn < 24 else 0.002))


@pytest.mark.parametrize("native", [True, False], ids=["native", "checked"])
@pytest.mark.parametrize("kind", KINDS)
def test_against_late_devices(kind, native):
    simulation = Simulation(seed=len(kind), native=native, piece_size=SIZE // 4, max_delay=20e-6)
    simulation.run(sweep("host:0", kind, lambda turn: asyncio.sleep(0)))


async def test_a_result_that_has_arrived_is_delivered_and_the_cancellation_follows(address):
    owner, borrower = await connected(address)
    _lease, word = await lent(owner, borrower, belay.allocate(8), access="all")
    seen = []

    # Of this many awaits of ready work, one suspends to let others run, and the cancellation lands there.
    async def cancel_while_suspended():
        ready = [borrower.fetch_add(word, 1) for _ in range(200)]
        await borrower.flush()
        asyncio.get_running_loop().call_soon(asyncio.current_task().cancel)
        while ready:
            adding = ready.pop()
            seen.append(await adding)
            if asyncio.current_task().cancelling():
                seen.append("delivered")
                await asyncio.Future()

    task = asyncio.create_task(cancel_while_suspended())
    await asyncio.wait([task])
    assert task.cancelled() and seen[-1] == "delivered"


async def test_dropping_or_closing_a_receive_gives_its_message_back(address):
    near, far = await connected(address)
    first, second = near.receive(), near.receive()
    for number in range(3):
        await far.send(str(number))
    await until(second.ready)
    second.close()
    del first
    assert [(await near.receive()).text() for _ in range(3)] == ["0", "1", "2"]


async def test_cancel_and_timeout_of_the_operation_itself_are_errors(address):
    near, far = await connected(address)
    waiting = near.receive()
    asyncio.get_running_loop().call_soon(waiting.cancel)
    with fails("cancelled"):
        await waiting
    await far.send(b"in time")
    waiting = near.receive()
    await until(waiting.ready)
    assert bytes(await waiting.timeout(0)) == b"in time"


async def test_work_that_never_waits_lets_other_tasks_run(address):
    near, _far = await connected(address)
    other = asyncio.create_task(turns(3))
    for _ in range(1000):
        await near.flush()
    assert other.done()


async def test_a_loop_of_work_that_never_waits_can_be_cancelled(address):
    near, _far = await connected(address)
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0):
            for _ in range(1000):
                await near.send(b"")


async def test_an_outer_cancellation_outlasts_an_inner_one_that_a_result_has_beaten(address):
    near, _far = await connected(address)
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(0):
            async with asyncio.timeout(0):
                while not asyncio.current_task().cancelling():
                    await near.send(b"")
            await asyncio.sleep(10)
