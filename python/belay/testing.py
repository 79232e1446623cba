"""A deterministic simulator of networks and late devices, for testing code that uses Belay."""

from __future__ import annotations

import asyncio
import selectors
from collections.abc import Coroutine
from typing import Any, Literal, TypedDict, TypeVar, Unpack

from . import _native
from ._driver import close_drivers_of, drivers_of
from ._errors import SimulationFailure
from ._worker import Worker

__all__ = ["Simulation", "SimulationFailure"]

T = TypeVar("T")

# A turn of the loop takes this long, so that devices go on while tasks keep the loop busy.
_SECONDS_PER_TURN = 1e-6
_RAIL_STATES = ("up", "dark", "down")


class SimulationOptions(TypedDict, total=False):
    native: bool
    max_delay: float
    piece_size: int
    queue_depth: int
    registration_failures: float
    reordering: float
    quiesce_time: float
    rails: int


class Simulation:
    """A network, devices and a clock for the workers of an event loop. The same seed gives the same run.

    Code under test needs no change: asyncio's sleeps and timeouts take virtual time, every host's name
    exists, and every connection is simulated. It must not wait for threads or real sockets, as the clock
    would not.
    """

    def __init__(
        self, seed: int = 1, *, time_limit: float = 3600, **options: Unpack[SimulationOptions]
    ) -> None:
        self._world = _native.World({"seed": seed, "time_limit": time_limit, **options})
        self._time_limit = time_limit
        self.seed = seed

    def run(self, main: Coroutine[Any, Any, T]) -> T:
        """As asyncio.run(), in the simulation.

        Raises SimulationFailure if a device touches memory that it should not, or after `time_limit`.
        """
        with asyncio.Runner(loop_factory=lambda: _Loop(self)) as runner:
            result = runner.run(main)
        self._world.advance(0)  # The oracle may have objected while the workers were closing.
        return result

    def stall(self, worker: Worker) -> None:
        """As SIGSTOP: the worker gets no turns, while its devices go on. Its tasks wait for it."""
        self._world.stall(worker._driver.home)

    def resume(self, worker: Worker) -> None:
        """As SIGCONT. A worker that was killed stays stalled."""
        self._world.resume(worker._driver.home)

    def kill(self, worker: Worker) -> None:
        """As SIGKILL: its devices stop, its peers see "peer_lost", and nobody can reach it again."""
        self._world.kill(worker._driver.home)

    def partition(self, one: Worker, other: Worker) -> None:
        """Holds back all traffic between two workers. Whatever was on the wire still arrives after heal()."""
        self._world.partition(one._driver.home, other._driver.home)

    def heal(self, one: Worker, other: Worker) -> None:
        """Ends their partition."""
        self._world.heal(one._driver.home, other._driver.home)

    def set_rail(
        self,
        worker: Worker,
        index: int,
        state: Literal["up", "dark", "down"] = "up",
        *,
        bytes_per_second: float = 0,
    ) -> None:
        """Changes one of a worker's devices. One that is "down" is dark, and reports that."""
        if state not in _RAIL_STATES:
            raise ValueError(f"state is {state!r}, and not one of {', '.join(_RAIL_STATES)}")
        rail: dict[str, object] = {"bytes_per_second": bytes_per_second}
        self._world.set_rail(worker._driver.home, index, _RAIL_STATES.index(state), rail)

    def now(self) -> float:
        """Virtual seconds since the start."""
        return self._world.now()

    def random(self, bound: int) -> int:
        """A number below `bound`, from the seed: for choices of the test's own."""
        return self._world.random(bound)

    def fingerprint(self) -> int:
        """A hash of the run so far. Two runs of one seed differ only if the program is not deterministic."""
        return self._world.fingerprint()


class _Selector(selectors.SelectSelector):
    """Where a loop would wait, this runs the simulation."""

    def __init__(self, simulation: Simulation, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__()
        self._simulation = simulation
        self._loop = loop
        self._deadline = simulation.now() + simulation._time_limit
        self._failed = False

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        # The oracle stops the world, but the tasks have yet to be cancelled.
        if self._failed and timeout == 0:
            return []
        try:
            self._advance(timeout)
        except SimulationFailure:
            self._failed = True
            self._deadline += self._simulation._time_limit
            raise
        for driver in drivers_of(self._loop):
            if driver.home.has_signals():
                driver.schedule_turn()
        return []

    def _advance(self, timeout: float | None) -> None:
        left = self._deadline - self._simulation.now()
        if left <= 0:
            raise SimulationFailure(
                f"the run does not finish within its time_limit of {self._simulation._time_limit:g} s: "
                "it may be "
                f"deadlocked, or wait for a stalled worker or another thread (seed {self._simulation.seed})"
            )
        self._simulation._world.advance(
            max(left if timeout is None else min(timeout, left), _SECONDS_PER_TURN)
        )


class _Loop(asyncio.SelectorEventLoop):
    def __init__(self, simulation: Simulation) -> None:
        self.belay_world = simulation._world  # A worker that finds this joins the simulation.
        super().__init__(_Selector(simulation, self))

    def time(self) -> float:
        return self.belay_world.now()

    def close(self) -> None:
        super().close()
        close_drivers_of(self)
