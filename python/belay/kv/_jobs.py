from __future__ import annotations

import math
import time
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any, Literal

from .. import _log, _native
from .._errors import Error
from .._operation import Operation
from .._worker import current_worker

if TYPE_CHECKING:
    from ._engine import Engine

Outcome = Literal["completed", "revoked", "expired", "cancelled", "timed_out", "peer_lost", "failed"]

# Python sees a Ctrl-C, and the log, only between two waits in the library.
_LONGEST_WAIT = 0.05


class Job:
    """A grant or a transfer. Dropping it stops nothing, and Engine.poll() reports it all the same.

    `await job` gives the outcome. Cancelling that stops only the wait.
    """

    def __init__(self, engine: Engine, native: _native.Job) -> None:
        self._engine = engine
        self._native = native
        self._number = native.number()
        self.ticket = native.ticket()
        """A grant's own, or the one that a transfer was given."""

    @property
    def outcome(self) -> Outcome | None:
        """None until the blocks are safe to reuse."""
        return self._native.wait(0)

    @property
    def error(self) -> Error | None:
        """The cause of any outcome but "completed"."""
        return self._native.error()

    def wait(self, timeout: float | None = None) -> Outcome | None:
        """Blocks until there is an outcome, or else returns None after `timeout` seconds."""
        for seconds in self._engine._waits(timeout):
            if outcome := self._native.wait(seconds):
                return outcome
        return None

    def __await__(self) -> Generator[Any, Any, Outcome]:
        worker = current_worker()
        return Operation(worker, self._native.finished(worker._driver.home)).__await__()

    def __repr__(self) -> str:
        # Whoever has the ticket has the blocks, so it stays out of logs.
        return f"<belay.kv.{type(self).__name__} {self._number}>"


class Grant(Job):
    """Lets whoever has its `ticket` reach some blocks of a pool."""

    def renew(self, lifetime: float | None) -> bool:
        """Has it expire `lifetime` seconds from now, or never. Returns False if it has ended."""
        return isinstance(self._native, _native.Grant) and self._native.renew(lifetime)

    def revoke(self) -> None:
        """Ends it, with the transfers that are under way, unless it has ended. The outcome follows."""
        if isinstance(self._native, _native.Grant):
            self._native.revoke()


class Transfer(Job):
    """A read or a write of the blocks that a ticket names."""

    def cancel(self) -> None:
        """Ends it, unless it has ended. Any part of it may have moved. The outcome follows."""
        if isinstance(self._native, _native.Transfer):
            self._native.cancel()


def short_waits(timeout: float | None) -> Iterator[float]:
    """Cuts `timeout` into waits, of which there is at least one."""
    if timeout is not None and math.isnan(timeout):
        raise ValueError("timeout must be a number, not NaN")
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    while True:
        _log.flush()
        left = deadline - time.monotonic()
        yield max(0, min(left, _LONGEST_WAIT))
        if left <= _LONGEST_WAIT:
            return
