"""Drives a worker from an event loop, and ends it with that loop."""

from __future__ import annotations

import asyncio
import collections
import contextvars
import itertools
import os
import weakref
from collections.abc import Callable, Mapping
from typing import Any

from . import _log, _native

# After this many awaits that did not have to wait, a task lets the others run.
_AWAITS_PER_TURN = 64

_drivers: dict[asyncio.AbstractEventLoop, list[Driver]] = {}


class _Anchor:
    """Only the loop's reader refers to this, so it tells when the loop is closed, as no hook does."""


class Driver:
    """Polls a worker when its descriptor is readable, and resumes the tasks whose operations are ready."""

    def __init__(self, options: Mapping[str, object]) -> None:
        self.loop = asyncio.get_running_loop()
        for loop in list(_drivers):
            if loop.is_closed():  # A traceback can keep an anchor for longer than its loop.
                close_drivers_of(loop)
        world: _native.World | None = getattr(self.loop, "belay_world", None)
        self.home = _native.Home.open(dict(options), self.loop, world)
        self.on_close: list[Callable[[], object]] = []
        self._keys = itertools.count(self.home.log_key + 1)
        self._waiters: dict[int, Waiter] = {}
        self._subscribers: dict[int, Callable[[], None]] = {self.home.log_key: _log.flush}
        self._signals: collections.deque[int] = collections.deque()
        self._awaits_left = _AWAITS_PER_TURN
        self._turn_scheduled = False
        # Any other context would keep the variables of the task that happened to make the worker.
        self._context = contextvars.Context()
        self._fd = self.home.fd() if world is None else None
        _drivers.setdefault(self.loop, []).append(self)
        if self._fd is not None:
            anchor = _Anchor()
            self._end_with_loop = weakref.finalize(anchor, close_drivers_of, self.loop)
            self._context.run(self.loop.add_reader, self._fd, self._turn, anchor)
        self.schedule_turn()

    def watch(self, pending: _native.Pending, interrupt: Callable[[], None]) -> Waiter | None:
        """Returns what the task has to yield, or None if the operation is ready."""
        key = next(self._keys)
        if not pending.watch(key):
            return None
        if self.loop.is_closed():
            raise RuntimeError("the event loop that this belongs to is closed")
        waiter = self._waiters[key] = Waiter(self, key, interrupt)
        return waiter

    def forget(self, key: int) -> None:
        self._waiters.pop(key, None)
        self._subscribers.pop(key, None)

    def subscribe(self, callback: Callable[[], None]) -> int:
        """Returns a key, for each signal of which `callback` is called."""
        key = next(self._keys)
        self._subscribers[key] = callback
        return key

    def must_yield(self) -> bool:
        self._awaits_left -= 1
        if self._awaits_left > 0:
            return False
        self._awaits_left = _AWAITS_PER_TURN
        return True

    def schedule_turn(self) -> None:
        if not self._turn_scheduled:
            self._turn_scheduled = True
            self.loop.call_soon(self._scheduled_turn, context=self._context)

    def close(self) -> None:
        if self.home.is_open():
            self.home.check_access()
            _drivers[self.loop].remove(self)
            if not _drivers[self.loop]:
                del _drivers[self.loop]
            _close([self])

    def _scheduled_turn(self) -> None:
        self._turn_scheduled = False
        if self.home.is_open():
            self._turn()

    def _turn(self, anchor: _Anchor | None = None) -> None:
        home, signals = self.home, self._signals
        try:
            signals.extend(home.poll())
            while signals:
                key = signals.popleft()
                if waiter := self._waiters.pop(key, None):
                    waiter.resume()
                elif subscriber := self._subscribers.get(key):
                    subscriber()
        finally:
            # A task that raises KeyboardInterrupt leaves signals behind, and the loop may be run again.
            if home.is_open() and (signals or not home.arm()):
                self.schedule_turn()

    def _leave_loop(self) -> None:
        if self._fd is not None:
            self._end_with_loop.detach()
            if not self.loop.is_closed():
                self.loop.remove_reader(self._fd)

    def _tell_of_close(self) -> None:
        waiters, self._waiters = self._waiters, {}
        self._subscribers.clear()
        while self.on_close:
            self.on_close.pop()()
        if not self.loop.is_closed():
            for waiter in waiters.values():
                self.loop.call_soon(waiter.resume)


class Waiter:
    """As much of a Future as a task needs.

    A real one would resume its task in the loop's next turn. This one does so as soon as the operation is
    ready, which saves that turn, and leaves no room for a timeout to come between the two.
    """

    __slots__ = ("_asyncio_future_blocking", "_cancel", "_context", "_driver", "_interrupt", "_key", "_wake")

    def __init__(self, driver: Driver, key: int, interrupt: Callable[[], None]) -> None:
        self._asyncio_future_blocking = True
        self._driver = driver
        self._key = key
        self._interrupt = interrupt
        self._cancel: tuple[object, ...] | None = None
        self._wake: Callable[[Waiter], None] | None = None

    def get_loop(self) -> asyncio.AbstractEventLoop:
        return self._driver.loop

    def add_done_callback(self, wake: Callable[[Waiter], None], *, context: contextvars.Context) -> None:
        self._wake, self._context = wake, context

    def cancel(self, msg: Any = None) -> bool:
        if self._wake is None or self._cancel is not None:
            return False
        self._interrupt()
        self._cancel = () if msg is None else (msg,)
        self.forget()
        self._driver.loop.call_soon(self.resume)
        return True

    def result(self) -> None:
        if self._cancel is not None:
            raise asyncio.CancelledError(*self._cancel)

    def resume(self) -> None:
        wake, self._wake = self._wake, None
        if wake is not None:
            self._context.run(wake, self)

    def forget(self) -> None:
        self._driver.forget(self._key)


def drivers_of(loop: asyncio.AbstractEventLoop) -> list[Driver]:
    return list(_drivers.get(loop, ()))


def close_drivers_of(loop: asyncio.AbstractEventLoop) -> None:
    # At exit, a daemon thread may still be running its loop, and goes on until the process ends.
    if not loop.is_running():
        _close(_drivers.pop(loop, []))


def _close(drivers: list[Driver]) -> None:
    for driver in drivers:
        driver._leave_loop()
    _native.Home.close([driver.home for driver in drivers])
    for driver in drivers:
        driver._tell_of_close()
    _log.flush()


# A child shares its parent's epoll set, so it must not even remove a reader.
os.register_at_fork(after_in_child=_drivers.clear)
