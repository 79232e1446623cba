import asyncio
import gc
import json
import signal
import sys
import threading
import time
import weakref

import numpy as np
import pytest
from support import PATIENCE, fails, freeze, output_of, run_script, script

import belay
from belay import kv
from belay.testing import Simulation

SHAPE = (2, 10, 4, 6, 8)  # Keys and values, blocks, tokens, heads, and a head.


def cache(seed, layers=3, shape=SHAPE):
    return [
        np.random.default_rng([seed, layer]).integers(1, 1 << 15, shape, np.int16) for layer in range(layers)
    ]


def blank(layers=3, shape=SHAPE):
    return [np.zeros(shape, np.int16) for _ in range(layers)]


def outcomes(*jobs):
    return [job.wait(PATIENCE) for job in jobs]


def eventually(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.001)


class Ends:
    def __init__(self, owner, peer):
        self.owner, self.peer = owner, peer
        self.theirs, self.ours = cache(1), blank()
        self.granting, self.pool = owner.register(self.theirs, 1), peer.register(self.ours, block_axis=1)

    def read(self, ticket, blocks, **options):
        return self.pool.read(ticket, blocks, PATIENCE, **options)


@pytest.fixture
def ends(address):
    with kv.Engine(address) as owner, kv.Engine(address) as peer:
        yield Ends(owner, peer)


def test_a_read_fills_just_its_blocks(ends):
    grant = ends.granting.grant([7, 2, 3])
    transfer = ends.read(json.loads(json.dumps(grant.ticket)), np.array([0, 9, 4]))
    assert outcomes(transfer, grant) == ["completed", "completed"] and transfer.error is None
    for ours, theirs in zip(ends.ours, ends.theirs, strict=True):
        assert np.array_equal(ours[:, [0, 9, 4]], theirs[:, [7, 2, 3]])
        assert not np.delete(ours, [0, 9, 4], axis=1).any()
    assert (ends.owner.poll(), ends.peer.poll(), ends.peer.poll()) == ([grant], [transfer], [])

    stats = ends.peer.stats()
    assert stats.bytes_read == ends.owner.stats().bytes_served == 3 * ends.ours[0][:, :3].nbytes
    assert (stats.transfers, stats.transfer_outcomes["completed"], stats.transfer_time.count) == (0, 1, 1)
    assert stats.transfer_time.total <= stats.transfer_time.quantile(0.5) < 2 * stats.transfer_time.total


def test_a_write_goes_layer_by_layer_and_the_last_follows_the_others(ends):
    source = cache(2)
    pool = ends.peer.register(source, 1)
    grant = ends.granting.grant([5, 1], "write")
    parts = [
        pool.write(
            grant.ticket, [3, 3], PATIENCE, positions=[1, 0], tensors=range(layer, layer + 1), last=layer == 2
        )
        for layer in range(3)
    ]
    assert grant.wait(PATIENCE) == "completed"
    for written, before, wanted in zip(ends.theirs, cache(1), source, strict=True):
        before[:, [5, 1]] = wanted[:, [3, 3]]
        assert np.array_equal(written, before)
    assert outcomes(*parts) == ["completed"] * 3


def test_a_grant_is_not_completed_with_a_layer_missing(ends):
    grant = ends.granting.grant([5], "write")
    lost = ends.pool.write(grant.ticket, [3], tensors=range(1), positions=[1], last=False)
    last = ends.pool.write(grant.ticket, [3], PATIENCE, tensors=range(1, 3))
    assert outcomes(last, lost) == ["failed", "failed"] and "earlier transfer" in str(last.error)
    assert grant.outcome is None
    assert outcomes(ends.pool.write(grant.ticket, [3], PATIENCE), grant) == ["completed", "completed"]


def random_layout(chance, logical, block_axis, blocks):
    """A tensor with those axes, in any order in memory, and with gaps."""
    shape = [*logical[:block_axis], blocks, *logical[block_axis:]]
    order = chance.permutation(len(shape))
    stored = chance.integers(1, 1 << 15, [shape[axis] + chance.integers(2) for axis in order], np.int16)
    return stored, stored.transpose(np.argsort(order))[tuple(slice(extent) for extent in shape)]


def test_any_two_layouts_pair_element_by_element(ends):
    for seed in range(60):
        chance = np.random.default_rng(seed)
        logical = chance.integers(1, 5, chance.integers(1, 4)).tolist()
        split, writes = chance.integers(len(logical)), bool(seed % 2)
        sides = []
        for engine in (ends.owner, ends.peer):
            start, block_axis = int(chance.integers(3)), int(chance.integers(len(logical) + 1))
            wider = [extent + start * (axis == split) for axis, extent in enumerate(logical)]
            stored, tensor = random_layout(chance, wider, block_axis, 6)
            part = (int(split + (split >= block_axis)) - tensor.ndim * (seed % 3 == 0), start, wider[split])
            selected = np.moveaxis(tensor, block_axis, 0)[
                (slice(None),) * (split + 1) + (slice(start, None),)
            ]
            sides.append(
                (
                    engine.register([tensor], block_axis),
                    part,
                    selected,
                    chance.permutation(6)[: seed % 7],
                    stored,
                )
            )
        (granting, remote, theirs, granted, _), (pool, local, ours, blocks, _) = sides
        target, indices, stored = (theirs, granted, sides[0][4]) if writes else (ours, blocks, sides[1][4])
        before = stored.copy()
        target[indices] = ours[blocks] if writes else theirs[granted]
        expected, stored[...] = stored.copy(), before

        grant = granting.grant(granted, "write" if writes else "read")
        start = pool.write if writes else pool.read
        transfer = start(grant.ticket, blocks, PATIENCE, remote_part=remote, local_part=local)
        assert outcomes(transfer, grant) == ["completed", "completed"], (seed, transfer.error)
        assert np.array_equal(stored, expected), seed


def test_more_tensors_and_pieces_than_one_call_takes(ends):
    for layers, shape in [(300, (4, 2, 2)), (3, (20_000, 2, 2))]:
        theirs, ours = cache(3, layers, shape), blank(layers, shape)
        blocks = np.arange(shape[0])[::-1].copy()
        grant = ends.owner.register(theirs).grant(range(shape[0]))
        halves = {"remote_part": (2, 0, 1), "local_part": (2, 1, 2)}
        assert outcomes(ends.peer.register(ours).read(grant.ticket, blocks, PATIENCE, **halves)) == [
            "completed"
        ]
        assert np.array_equal(np.array(ours)[:, ::-1, :, 1], np.array(theirs)[..., 0])


def test_tensors_of_pytorch_pair_with_each_other_and_with_numpys(ends, torch):
    theirs = {"layer": torch.randn(4, 8, 16).to(torch.bfloat16), "scales": torch.randn(4, 8)}
    ours = [torch.zeros(4, 16, 8, dtype=torch.bfloat16).transpose(1, 2), np.zeros((4, 8), np.float32)]
    grant = ends.owner.register(theirs).grant(torch.arange(4))
    assert outcomes(ends.peer.register(ours).read(grant.ticket, [0, 1, 2, 3], PATIENCE)) == ["completed"]
    assert torch.equal(ours[0], theirs["layer"]) and np.array_equal(ours[1], theirs["scales"])


def test_claims_are_shared_and_can_be_declined_even_early(ends):
    name = kv.new_id()
    ticket = kv.ticket(ends.owner.address, name)
    ends.peer.decline(ticket)
    eventually(lambda: ends.owner.stats().remembered == 1)
    grant = ends.granting.grant([0], claims=3, id=name)
    assert grant.ticket == ticket
    assert outcomes(ends.read(ticket, [1]), ends.read(ticket, [2], last=False)) == ["completed"] * 2
    assert grant.wait(0.01) is None
    assert outcomes(ends.read(ticket, [3]), grant) == ["completed"] * 2

    unfilled = ends.granting.grant([0], "write")
    ends.peer.decline(unfilled.ticket)
    assert outcomes(unfilled) == ["cancelled"] and "declined" in str(unfilled.error)


def test_an_early_transfer_waits_and_a_late_one_is_told_why(ends):
    name = kv.new_id()
    early = ends.read(kv.ticket(ends.owner.address, name), [1])
    eventually(lambda: ends.owner.stats().waiting == 1)
    used_up = ends.granting.grant([0], id=name)
    assert outcomes(early, used_up) == ["completed", "completed"]

    revoked, expired = ends.granting.grant([0]), ends.granting.grant([0], lifetime=1000)
    revoked.revoke()
    assert not revoked.renew(1) and expired.renew(0.001)
    assert outcomes(revoked, expired) == ["revoked", "expired"]
    late = [ends.read(grant.ticket, [5]) for grant in (used_up, revoked, expired)]
    assert outcomes(*late) == ["revoked", "revoked", "expired"] and not ends.ours[0][:, 5].any()
    assert (ends.owner.stats().early, ends.owner.stats().late) == (1, 3)

    guess = kv.ticket(ends.owner.address, kv.new_id())
    timed, cancelled = ends.pool.read(guess, [5], 0.01), ends.read(guess, [6])
    cancelled.cancel()
    assert outcomes(timed, cancelled) == ["timed_out", "cancelled"]
    eventually(lambda: ends.owner.stats().waiting == 0)


def test_what_an_engine_remembers_is_bounded(address):
    with (
        kv.Engine(address, max_waiting=2, max_remembered=5, max_jobs=20) as owner,
        kv.Engine(address) as peer,
    ):
        ends = Ends(owner, peer)
        for _ in range(20):
            ends.granting.grant([0]).revoke()
        with fails("queue_full", "poll"):
            ends.granting.grant([0])
        eventually(lambda: owner.stats().grants == 0)
        assert [job.outcome for job in owner.poll()] == ["revoked"] * 20 and owner.stats().remembered == 5

        early = [ends.read(kv.ticket(owner.address, kv.new_id()), [block]) for block in range(3)]
        (refused,) = peer.poll(PATIENCE)
        assert (refused.outcome, refused.error.code) == ("failed", "queue_full")
        assert outcomes(ends.read(ends.granting.grant([0]).ticket, [5])) == ["completed"]
        owner.close()
        assert sorted(outcomes(*early)) == ["failed", "revoked", "revoked"]


def test_an_engine_that_is_never_polled_forgets_what_has_been_seen():
    with kv.Engine("127.0.0.1:0") as engine:
        pool = engine.register(blank())
        unseen = pool.grant([0], lifetime=0)
        for _ in range(30):
            outcomes(*[pool.grant([0], lifetime=0) for _ in range(1000)])
        kept = engine.poll()
        assert kept[0] is unseen and 16_384 <= len(kept) < 25_000


def test_a_mistake_at_this_end_raises(ends):
    ticket = ends.granting.grant([0, 1], "read_write", id=(name := kv.new_id())).ticket
    frozen = ends.peer.register([np.frombuffer(bytes(8), np.uint8)])
    for message, call in [
        ("block 10 is out of range: the pool has 10", lambda: ends.pool.grant([10])),
        ("blocks must be from 0", lambda: ends.read(ticket, [-1])),
        ("block 3 is given twice", lambda: ends.read(ticket, [3, 3])),
        ("block 3 is given twice", lambda: ends.pool.grant([3, 3], "write")),
        ("position 1 is given twice", lambda: ends.pool.write(ticket, [3, 4], positions=[1, 1])),
        ("1 positions for 2 blocks", lambda: ends.read(ticket, [3, 4], positions=[1])),
        ("ticket is malformed", lambda: ends.read("", [0])),
        ("ticket is malformed.*32 hexadecimal", lambda: ends.read(ticket[1:], [0])),
        ("ticket is malformed", lambda: ends.peer.decline(f"{name}@nowhere")),
        ("tensors 2 to 4 are not among", lambda: ends.read(ticket, [0], tensors=range(2, 4))),
        ("local_part is on the axis of the blocks", lambda: ends.read(ticket, [0], local_part=(1, 0, 1))),
        ("no part of int16", lambda: ends.read(ticket, [0], local_part=(3, 4, 7))),
        ("belongs to a grant", lambda: ends.granting.grant([2], id=name)),
        ("new_id", lambda: ends.granting.grant([2], id="request-1")),
        ("at least one claim", lambda: ends.granting.grant([2], claims=0)),
        ("access must be one of", lambda: ends.granting.grant([2], "all")),
        ("read-only", lambda: frozen.read(ticket, [0])),
        ("tensor 1 has 3 blocks", lambda: ends.peer.register([np.zeros(2), np.zeros(3)])),
        ("only 1 axes", lambda: ends.peer.register([np.zeros(2)], block_axis=1)),
        ("overlaps itself", lambda: ends.peer.register([np.broadcast_to(np.zeros(2), (2, 2))])),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    with fails("too_large", "pieces"):
        ends.peer.register([np.zeros((2, 1 << 22, 2), np.uint8)]).read(ticket, [0, 1], local_part=(2, 0, 1))
    assert ends.peer.stats().transfers == 0


def test_a_mistake_that_only_the_owner_sees_fails_before_anything_moves(ends):
    grant = ends.granting.grant([0, 1])
    odd = {
        r"has int16\[2, blocks, 4, 3, 8\], but the grant has int16\[2, blocks, 4, 6, 8\]": blank(
            1, (2, 10, 4, 3, 8)
        ),
        r"tensor 2 .* has float16\[.* has int16\[": [np.zeros(SHAPE, np.float16)],
        "has 2 tensors, but the grant's has 3": [],
    }
    attempts = {
        **{
            text: ends.peer.register(ends.ours[:2] + last, 1).read(grant.ticket, [0], PATIENCE)
            for text, last in odd.items()
        },
        "3 blocks, but the grant only 2": ends.read(grant.ticket, [1, 2, 3]),
        "position 2 is out of range": ends.read(grant.ticket, [4], positions=[2]),
        "remote_part is 0 to 9": ends.read(grant.ticket, [5], remote_part=(3, 0, 9)),
        "only for reading": ends.pool.write(grant.ticket, [6], PATIENCE),
    }
    for message, transfer in attempts.items():
        assert outcomes(transfer) == ["failed"]
        with pytest.raises(belay.Error, match=message):
            raise transfer.error
    assert not np.any(ends.ours) and np.array_equal(ends.theirs, cache(1)) and grant.outcome is None


def test_secrets_and_advertised_addresses(address):
    with kv.Engine(address, secret="one") as owner, kv.Engine(address, "other") as peer:
        ends = Ends(owner, peer)
        transfer = ends.read(ends.granting.grant([0]).ticket, [0])
        assert outcomes(transfer) == ["failed"] and transfer.error.code == "unauthorized"
    scheme = address.partition("//")[0]
    for advertise, expected in [("node", "node:"), ("node:7", "node:7"), ("fd00::1", "[fd00::1]:")]:
        with kv.Engine(address, advertise=advertise) as engine:
            assert engine.address.startswith(f"{scheme}//{expected}")


def test_closing_gives_every_job_its_outcome_and_lets_go_of_the_tensors(ends):
    tensor = np.zeros((4, 4))
    alive, pool = weakref.ref(tensor), ends.peer.register(tensor)
    jobs = [pool.grant([0]), pool.read(kv.ticket(ends.owner.address, kv.new_id()), [1], None)]
    waiter = threading.Thread(target=jobs[1].wait)
    waiter.start()
    ends.peer.close()
    waiter.join()
    assert [job.outcome for job in jobs] == ["revoked", "cancelled"]
    assert set(ends.peer.poll(None)) == set(jobs) and ends.peer.poll(None) == []
    with fails("closed"):
        pool.grant([0])
    del tensor, pool
    eventually(lambda: (gc.collect(), ends.peer.poll(), alive() is None)[-1])


async def test_jobs_can_be_awaited_and_cancelling_stops_only_the_wait(ends):
    grant = ends.granting.grant([0])
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(grant, 0.001)
    assert await asyncio.gather(grant, ends.read(grant.ticket, [1]), grant) == ["completed"] * 3


@pytest.mark.parametrize("seed", range(10))
def test_in_a_simulation_a_stalled_owner_delays_the_outcome_until_the_fence(seed):
    simulation = Simulation(seed, piece_size=64)

    async def main():
        with kv.Engine("owner:1") as owner, kv.Engine("peer:1") as peer:
            ends = Ends(owner, peer)
            transfer = ends.read(ends.granting.grant(range(10)).ticket, range(10))
            while not np.any(ends.ours):
                await asyncio.sleep(0)
            simulation.stall(owner.worker)
            transfer.cancel()
            assert await transfer == "cancelled" and simulation.now() > 1
            for tensor in ends.ours:
                tensor[...] = 0
            simulation.resume(owner.worker)
            await asyncio.sleep(10)
            assert not np.any(ends.ours)

    simulation.run(main())


OWNER = """
    import sys, numpy as np, belay.kv
    engine = belay.kv.Engine(sys.argv[1])
    pool = engine.register([np.full((2, 10, 4, 6, 8), 7, np.int16)] * 3, block_axis=1)
    print(engine.address, flush=True)
    for name in sys.stdin:
        print(pool.grant([0], lifetime=None, id=name.strip() or None).ticket, flush=True)
"""


def test_an_owner_in_another_process_freezes_dies_and_comes_back(ends, address):
    def ticket_of(process):
        print(file=process.stdin, flush=True)
        return process.stdout.readline().strip()

    with script(OWNER, address) as process:
        where = process.stdout.readline().strip()
        tickets = [ticket_of(process) for _ in range(3)]
        assert outcomes(ends.read(tickets[0], [0])) == ["completed"]
        freeze(process)
        assert outcomes(ends.pool.read(tickets[1], [1], 0.05)) == ["timed_out"]
        process.send_signal(signal.SIGCONT)
        assert outcomes(ends.read(ticket_of(process), [2])) == ["completed"]
        freeze(process)
        doomed = ends.read(tickets[2], [3])
    assert outcomes(doomed, ends.read(tickets[2], [4])) == ["peer_lost", "peer_lost"]
    with script(OWNER, where) as process:
        process.stdout.readline()
        assert outcomes(ends.read(ticket_of(process), [5])) == ["completed"]
        assert output_of(process) == ""  # It exits with a grant live, and without closing its engine.
    assert [block for block in range(10) if ends.ours[0][:, block].any()] == [0, 2, 5]


def test_ctrl_c_ends_a_wait_and_a_forked_process_is_refused(address):
    source = """
        import os, signal, sys, threading, warnings, numpy as np, belay.kv
        warnings.simplefilter("ignore", DeprecationWarning)
        signal.signal(signal.SIGINT, signal.default_int_handler)
        engine = belay.kv.Engine(sys.argv[1])
        pool = engine.register(np.zeros((4, 4)))
        grant = pool.grant([0], lifetime=None)
        if os.fork() == 0:
            try:
                grant.wait()
            except belay.Error as error:
                print(error)
            sys.exit()
        assert os.wait()[1] == 0
        try:
            threading.Timer(0.01, os.kill, [os.getpid(), signal.SIGINT]).start()
            grant.wait()
        except KeyboardInterrupt:
            print(pool.read(grant.ticket, [1], None).wait())
    """
    assert run_script(source, address).endswith("belongs to the parent process; make another\ncompleted\n")


def test_the_engine_goes_on_while_a_thread_keeps_the_gil(ends):
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        transfer = ends.read(ends.granting.grant([0]).ticket, [0])
        deadline = time.monotonic() + PATIENCE
        while transfer.outcome is None and time.monotonic() < deadline:
            pass
    finally:
        sys.setswitchinterval(interval)
    assert transfer.outcome == "completed"
