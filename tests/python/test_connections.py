import asyncio
import dataclasses
import logging
import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from support import connected, fails, lent, until

import belay


async def test_messages_arrive_whole_and_in_order(address):
    near, far = await connected(address)
    large = np.random.default_rng(1).bytes(3 << 20)
    sent = [b"", b"hello", "grüße", bytearray(b"x" * 100), large, [b"two ", memoryview(b"parts")]]
    sends = [near.send(message, tag=number) for number, message in enumerate(sent)]
    received = [await far.receive() for _ in sent]
    await asyncio.gather(*sends)
    assert [bytes(message) for message in received] == [
        b"",
        b"hello",
        "grüße".encode(),
        b"x" * 100,
        large,
        b"two parts",
    ]
    assert [message.tag for message in received] == list(range(len(sent)))
    assert received[0] and len(received[0]) == 0
    assert received[2].text() == "grüße"
    assert near.info.transport == address.partition(":")[0]


async def test_work_starts_at_the_call(address):
    near, far = await connected(address)
    sending = near.send(b"never awaited yet")
    assert bytes(await far.receive()) == b"never awaited yet"
    await sending
    with pytest.raises(RuntimeError, match="already awaited"):
        await sending


async def test_receives_select_by_tag(address):
    near, far = await connected(address)
    for tag in (1, 0x25, 2, 3, 4):
        await near.send(str(tag), tag)
    assert (await far.receive(tag=4)).text() == "4"
    assert (await far.receive(tag=0x20, mask=0xF0)).tag == 0x25
    assert far.try_receive().tag == 1
    assert [message.tag for message in await far.receive_batch(10)] == [2, 3]
    assert far.try_receive() is None


async def test_receive_into_uses_the_array_and_leaves_what_does_not_fit(address):
    near, far = await connected(address)
    await near.send(np.arange(100))
    with fails("too_large"):
        await far.receive_into(np.zeros(99, int))
    into = np.zeros(200, int)
    message = await far.receive_into(into)
    assert len(message) == 800 and np.shares_memory(np.frombuffer(message), into)
    assert into[:100].tolist() == list(range(100))


async def test_iteration_ends_with_an_orderly_close_and_raises_for_a_loss(address):
    listener = belay.listen(address)
    async with belay.connect(listener.address) as near:
        far = await anext(listener)
        await near.send("last words")
    assert [message.text() async for message in far] == ["last words"]
    assert (await far.ended()).code == "closed" and far.state == "ended"

    near, far = await belay.connect(listener.address), await listener.accept()
    near.abort()
    with fails("peer_lost"):
        await anext(far)
    waiting = asyncio.create_task(anext(listener, "over"))
    await asyncio.sleep(0)
    listener.close()
    assert await waiting == "over"
    with fails("refused"):
        await belay.connect(listener.address)


async def test_one_sided_operations_reach_only_what_is_lent(address):
    owner, borrower = await connected(address)
    memory = np.zeros(1024, np.uint8)
    async with owner.lend(memory, access="write") as lease:
        region = await borrower.open(lease.token)
        assert (len(region), region.access) == (1024, "write")
        await borrower.write(b"abc", region.slice(10, 3), notify=7)
        assert await lease.notification() == 7
        assert bytes(memory[9:14]) == b"\0abc\0"
        with fails("access_denied"):
            await borrower.read(bytearray(1), region)
        with fails("out_of_bounds"):
            await borrower.write(bytes(1025), region)
    with fails("revoked"):
        await borrower.write(b"late", region)
    assert await lease.ended() == "revoked" and not lease.renew(1)
    assert memory.sum() == sum(b"abc")


@pytest.mark.parametrize("rows", [list, np.array, iter], ids=["list", "array", "iterator"])
async def test_segments_and_pages_scatter(address, rows):
    owner, borrower = await connected(address)
    memory = bytearray(b"." * 12)
    lease = await owner.lend_pages(memory, rows([(8, 4), (0, 4)]))
    region = await borrower.open(lease.token)
    await borrower.write_segments(b"abcdef", region, rows([(0, 0, 2), (4, 6, 2)]))
    await lease.revoke()
    assert memory == b"..ef....ab.."

    lease = await owner.lend_buffers([b"left", b"right"], "read")
    into = bytearray(4)
    await borrower.read_segments(into, await borrower.open(lease.token), rows([(0, 3, 2), (2, 7, 2)]))
    assert into == b"trht"


async def test_atomics_give_the_previous_value(address):
    owner, borrower = await connected(address)
    _lease, word = await lent(owner, borrower, belay.allocate(8), access="all")
    assert await borrower.fetch_add(word, 5) == 0
    assert await borrower.fetch_add(word, -2) == 5
    assert await borrower.compare_exchange(word, 3, 2**64 - 1) == 3
    assert await borrower.compare_exchange(word, 3, 0) == 2**64 - 1


async def test_regions_are_offered_requested_and_handed_back(address):
    near, far = await connected(address)
    inbox = await near.request_region(5)
    await near.write(b"hello", inbox, notify=1)
    assert await far.notification() == 1
    await near.hand_back(inbox)
    buffer = await far.receive_buffer()
    await far.offer(buffer, "read")
    copy = bytearray(5)
    async with near.receive_region() as outbox:
        await near.read(copy, outbox)
    await belay.settled(buffer)
    assert copy == b"hello"
    with pytest.raises(ValueError, match="released"):
        near.read(copy, outbox)


async def test_a_lease_expires_unless_it_is_renewed(address):
    owner, _borrower = await connected(address)
    lease = await owner.lend(bytearray(8), lifetime=1000)
    assert lease.renew(0.001)
    assert await lease.ended() == "expired"


async def test_secrets_and_screens_keep_clients_out(address):
    listener = belay.listen(address, secret="open sesame")
    with fails("unauthorized"):
        await belay.connect(listener.address)

    async def judge(applicant):
        if applicant.greeting == b"stranger":
            raise belay.Error("unauthorized", "we have not met")
        return applicant.greeting == b"friend"

    listener.screen(judge)
    with fails("unauthorized", "we have not met"):
        await belay.connect(listener.address, "open sesame", greeting="stranger")
    with fails("refused"):
        await belay.connect(listener.address, "open sesame")
    _near = await belay.connect(listener.address, secret=b"open sesame", greeting="friend")
    assert (await listener.accept()).info.greeting == b"friend"


async def test_a_workers_options_and_counters(address):
    options = {"max_message_size": 1 << 16, "shm": {"ring_size": 1 << 17}, "verbs": {"ack_timeout": 0.5}}
    async with belay.Worker(**options) as worker:
        with belay.using(worker):
            assert belay.current_worker() is worker
            near, far = await connected(address)
        assert belay.current_worker() is not worker
        with fails("too_large"):
            await near.send(bytes(1 << 17))
        await near.send(b"12345")
        await far.receive()
        assert (near.counters().bytes_sent, near.stats().totals.failed) == (5, 1)
        assert (worker.stats().connections, worker.stats().totals.messages_received) == (2, 1)
        waiting = asyncio.create_task(far.receive())
    with fails("closed"):
        await waiting
    with pytest.raises(RuntimeError, match="closed"):
        near.send(b"")


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"lingering": 1}, TypeError, "no option 'lingering'.* linger,"),
        ({"shm": {"size": 1}}, TypeError, "'shm.size'.*shm.ring_size"),
        ({"shm": 1}, TypeError, "shm must be a dict"),
        ({"linger": "1"}, TypeError, "linger must be a number"),
        ({"linger": float("nan")}, ValueError, "NaN"),
        ({"max_connections": -1}, ValueError, "max_connections must be from 0"),
        ({"path": "fast"}, ValueError, "'automatic', 'checked', 'native', not 'fast'"),
        ({"shm": {"ring_size": 1000}}, ValueError, "ring_size"),
        ({"verbs": {"mtu": 100}}, ValueError, "mtu"),
        ({"verbs": {"devices": ["a", "b", "a"]}}, ValueError, 'devices is "a,b,a"'),
        ({"verbs": {"rail_timeout": 61}}, ValueError, 'rail_timeout is "61'),
    ],
)
async def test_a_wrong_option_is_named(options, kind, message):
    with pytest.raises(kind, match=message):
        belay.Worker(**options)


def fields_in(header, struct):
    path = Path(__file__).resolve().parents[2] / "include/belay" / header
    body = re.search(rf"^struct {struct} {{(.*?)^}};", path.read_text(), re.M | re.S)[1]
    return set(re.findall(r" (\w+)(?: = |\{\};)", re.sub("//.*", "", body)))


def test_options_and_counters_are_all_those_of_the_headers():
    only_in_cpp = {"on_unhandled_exception", "simulation"}
    assert set(belay.Options.__annotations__) == fields_in("options.hpp", "Options") - only_in_cpp
    for kind in (belay.Counters, belay.ConnectionStats, belay.Stats):
        assert {field.name for field in dataclasses.fields(kind)} == fields_in("stats.hpp", kind.__name__)


async def test_a_wrong_argument_is_named_at_the_call(address):
    near, far = await connected(address)
    _lease, region = await lent(far, near, bytearray(8))
    for kind, message, call in [
        (TypeError, "not int", lambda: near.send(5)),
        (ValueError, "tag must be from 0", lambda: near.send(b"", -1)),
        (TypeError, "tag must be an integer", lambda: near.receive("a")),
        (ValueError, "a mask needs a tag", lambda: near.receive(mask=1)),
        (TypeError, "expected a RemoteRegion", lambda: near.write(b"", b"token")),
        (ValueError, "notify must be from 0 to 4294967295", lambda: near.write(b"", region, 2**32)),
        (ValueError, "must have 3 numbers", lambda: near.write_segments(b"", region, [(1, 2)])),
        (ValueError, "must be from 0", lambda: near.write_segments(b"", region, np.array([[0, -1, 0]]))),
        (ValueError, "access must be one of", lambda: near.lend(bytearray(1), "rw")),
        (ValueError, "a token has 16 bytes", lambda: near.open(b"short")),
        (TypeError, "int", lambda: near.open(16)),
        (ValueError, "address", lambda: belay.listen("nonsense")),
    ]:
        with pytest.raises(kind, match=message):
            call()


async def test_errors_are_ordinary_exceptions(address):
    near, _far = await connected(address)
    with pytest.raises(TimeoutError) as caught:
        await near.receive().timeout(0.001)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert isinstance(copy, belay.Error)
    assert (copy.code, copy.effect, str(copy)) == ("timed_out", "none", str(caught.value))


async def test_the_log_goes_to_logging(address, caplog):
    with caplog.at_level(logging.INFO, "belay"):
        near, _far = await connected(address)
        near.abort()
        await until(lambda: any(record.levelno == logging.WARNING for record in caplog.records))
    assert "connected to peer" in caplog.text and "peer lost" in caplog.text
