import asyncio

import pytest
from support import connected, fails, lent

import belay
from belay.testing import Simulation, SimulationFailure


def test_asyncio_sleeps_in_virtual_time():
    async def main():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(belay.listen("server:1").accept(), 600)
        return asyncio.get_running_loop().time()

    simulation = Simulation()
    assert simulation.run(main()) == pytest.approx(600, abs=0.01) == simulation.now()


def late_write(seed, wait_for_fence):
    """Returns whether a write landed on memory that its owner had taken back."""
    simulation = Simulation(seed)

    async def main():
        server, client = belay.Worker(), belay.Worker()
        borrower, owner = await connected("storage:7000", client, server)
        page = bytearray(65536)
        lease, region = await lent(owner, borrower, page)
        borrower.write(b"\1" * len(page), region).detach()
        await asyncio.sleep(simulation.random(50) * 1e-6)
        simulation.stall(client)
        revoking = lease.revoke()
        if wait_for_fence:
            await revoking
        page[:] = bytes(len(page))
        await asyncio.sleep(10)
        return any(page)

    return simulation.run(main()), simulation.fingerprint()


def test_it_finds_code_that_reuses_memory_before_the_fence():
    assert any(late_write(seed, wait_for_fence=False)[0] for seed in range(30))
    assert not any(late_write(seed, wait_for_fence=True)[0] for seed in range(30))


def test_a_seed_repeats_its_run():
    assert late_write(7, True) == late_write(7, True) != late_write(8, True)


def test_faults():
    simulation = Simulation()

    async def main():
        one, other = belay.Worker(), belay.Worker()
        near, far = await connected("other:1", one, other)
        for begin, end in [
            (lambda: simulation.partition(one, other), lambda: simulation.heal(one, other)),
            (lambda: simulation.stall(other), lambda: simulation.resume(other)),
        ]:
            begin()
            await near.send(b"held back")
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(far.receive(), 1)
            end()
            assert bytes(await far.receive()) == b"held back"
        simulation.kill(other)
        with fails("peer_lost"):
            await near.receive()

    simulation.run(main())


def test_a_write_is_spread_over_rails_and_outlives_one():
    simulation = Simulation(rails=3)

    async def main():
        server, client = belay.Worker(), belay.Worker()
        borrower, owner = await connected("storage:7000", client, server)
        memory, data = bytearray(1 << 20), bytes(range(256)) * 4096
        _lease, region = await lent(owner, borrower, memory)
        await borrower.write(bytes(len(memory)), region)
        assert [(rail.state, rail.bytes_written > 0) for rail in borrower.rails()] == [("up", True)] * 3

        simulation.set_rail(server, 0, "dark")
        await borrower.write(data, region)
        assert memory == data
        assert [rail.state for rail in borrower.rails()] == ["down", "up", "up"]
        assert borrower.rails()[0].failures == 1
        with pytest.raises(ValueError, match="not one of up, dark, down"):
            simulation.set_rail(server, 0, "off")
        with pytest.raises(ValueError, match="3"):
            simulation.set_rail(server, 3)

    simulation.run(main())


def test_a_deadlock_fails_with_its_seed_and_the_tasks_are_cleaned_up():
    cleaned = []

    async def main():
        near, _far = await connected("host:1")
        try:
            await near.receive()
        finally:
            cleaned.append(await asyncio.sleep(0.1, True))

    with pytest.raises(SimulationFailure, match=r"time_limit of 5 s.*seed 42"):
        Simulation(42, time_limit=5).run(main())
    assert cleaned == [True]
    with pytest.raises(ValueError, match="reordering"):
        Simulation(reordering=2)
