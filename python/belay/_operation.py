from __future__ import annotations

import asyncio
import contextlib
from collections.abc import Callable, Coroutine, Generator
from typing import Any, Protocol, Self, TypeVar

from . import _native
from ._driver import Driver
from ._errors import Effect, Error

T = TypeVar("T")
Scoped = TypeVar("Scoped", bound=contextlib.AbstractAsyncContextManager[Any])

# The tasks whose cancellation has been put off once, and is now on its way again.
_overdue: set[asyncio.Task[Any]] = set()


class Owner(Protocol):
    _driver: Driver


class Operation(Coroutine[Any, Any, T]):
    """Work that has already started. Await it once, or pass it wherever asyncio takes a coroutine.

    Cancelling the task that awaits it cancels it, and so does dropping it. Neither waits, and Belay holds any
    memory that is still in use. Whatever a cancelled receive already had goes back for the next one.
    """

    __slots__ = ("_driver", "_owner", "_pending", "_steps", "_wrap", "effect")

    def __init__(
        self, owner: Owner, pending: _native.Pending, wrap: Callable[[Driver, Any], T] | None = None
    ) -> None:
        self._driver = owner._driver
        self._owner: Owner | None = owner  # As a coroutine would, it keeps a listener or a lease from ending.
        self._pending = pending
        self._wrap = wrap
        self._steps: Generator[Any, Any, T] | None = None
        self.effect: Effect | None = None
        """What the work did, once it has been cancelled along with its task."""

    def ready(self) -> bool:
        """Whether the result is in, and not yet taken."""
        return self._pending.ready()

    def take(self) -> T:
        """Returns or raises the result without waiting. Raises RuntimeError unless it is ready()."""
        value: T = self._pending.take()
        self._owner = None
        return value if self._wrap is None else self._wrap(self._driver, value)

    def timeout(self, seconds: float | None) -> Self:
        """Has it fail with "timed_out" if it has no result within `seconds` from now."""
        self._pending.timeout(seconds)
        return self

    def cancel(self) -> None:
        """Has it fail with "cancelled", unless it has a result."""
        self._pending.cancel()

    def detach(self) -> None:
        """Lets the work run unobserved. Its memory is busy until it is over, and its value is discarded."""
        self._pending.detach()

    def __await__(self) -> Generator[Any, Any, T]:
        waiter = self._driver.watch(self._pending, self._interrupt)
        if waiter is not None or self._driver.must_yield():
            earlier = _cancellations()
            try:
                yield waiter
            except BaseException as reason:
                if waiter is not None:
                    waiter.forget()
                if not self._outlives(reason):
                    raise
                _cancel_later(earlier, *reason.args[:1])
        return self.take()

    def send(self, value: Any) -> Any:
        return self._as_coroutine().send(value)

    def throw(self, *exception: Any) -> Any:
        return self._as_coroutine().throw(*exception)

    def close(self) -> None:
        self._as_coroutine().close()

    def _as_coroutine(self) -> Generator[Any, Any, T]:
        if self._steps is None:
            self._steps = self._run_as_task()
            next(self._steps)
        return self._steps

    def _run_as_task(self) -> Generator[Any, Any, T]:
        try:
            yield  # A task that is cancelled before its first step has work to cancel all the same.
        except BaseException as reason:
            if not self._outlives(reason):
                raise
            return self.take()
        return (yield from self.__await__())

    def _interrupt(self) -> None:
        """Stops the work at the moment that its task is cancelled."""
        self._drop()

    def _outlives(self, reason: BaseException) -> bool:
        """Returns whether the result is to be given in spite of `reason`. If not, the work is cancelled."""
        self._drop()
        return False

    def _drop(self) -> None:
        self._pending.drop()
        self._owner = None
        self.effect = "none"


class Irreversible(Operation[T]):
    """Work that cannot be undone, so a success that has arrived wins over a cancellation."""

    __slots__ = ()

    def _interrupt(self) -> None:
        # Any thread may cancel the tasks of a loop that has stopped. The work goes on until they run.
        with contextlib.suppress(RuntimeError):
            self._pending.cancel()

    def _outlives(self, reason: BaseException) -> bool:
        if not isinstance(reason, asyncio.CancelledError):
            self._drop()
            self.effect = "unknown"
            return False
        self._pending.cancel()
        if self._pending.succeeded():
            # A task that awaits only work that succeeds at once has no other place to be cancelled.
            self.effect = "unknown" if asyncio.current_task() in _overdue else None
            return self.effect is None
        try:
            self._pending.take()
        except Error as error:
            self._drop()
            self.effect = error.effect
        return False


class Opening(Operation[Scoped]):
    """An Operation whose result can be entered at once: `async with connection.lend(buffer) as lease`."""

    __slots__ = ("_entered",)

    async def __aenter__(self) -> Scoped:
        self._entered = await self
        await self._entered.__aenter__()
        return self._entered

    async def __aexit__(self, *exception: Any) -> None:
        await self._entered.__aexit__(*exception)


def _cancellations() -> int:
    task = asyncio.current_task()
    return 0 if task is None else task.cancelling()


def _cancel_later(earlier: int, message: object = None) -> None:
    """Cancels the current task again when it next suspends, unless it has left the cancelled scopes."""
    task = asyncio.current_task()
    if task is None:
        return
    # A request that the task had yet to see when it suspended was counted among the earlier ones.
    earlier = max(0, min(earlier, task.cancelling() - 1))

    def cancel_again() -> None:
        if not task.done() and task.cancelling() > earlier:
            task.uncancel()
            task.cancel(message)
            _overdue.add(task)
            task.get_loop().call_soon(_overdue.discard, task)

    task.get_loop().call_soon(cancel_again)
