from __future__ import annotations

import asyncio
import contextlib
import contextvars
import os
import threading
from collections.abc import Iterator
from typing import Self, Unpack

from . import _log, _native
from ._connection import Connection
from ._driver import Driver
from ._errors import TimedOut
from ._listener import Listener
from ._memory import Memory, adopt, extent_of
from ._native import Buffer
from ._operation import Opening, Operation
from ._options import Options, flattened
from ._stats import Stats, with_totals

_defaults: dict[tuple[asyncio.AbstractEventLoop, bytes], Worker] = {}
_chosen: contextvars.ContextVar[Worker | None] = contextvars.ContextVar("belay.using", default=None)
_outside_loops = threading.local()

os.register_at_fork(after_in_child=_defaults.clear)


class Worker:
    """Owns connections and a pool of memory, on the running event loop. Make one to choose its options.

    It and all that it gives belong to that loop, apart from a Buffer or a Message. It lasts until it is
    closed, or the loop is. Leaving `async with` gives its connections `linger` to finish, and closes it.
    """

    def __init__(self, **options: Unpack[Options]) -> None:
        self._driver = Driver(flattened(options))
        self._secret = _encoded(options.get("secret"))
        self._linger = options.get("linger", 1.0)

    def listen(self, address: str, *, share_port: bool = False, first_on_port: bool = False) -> Listener:
        """Takes in connections at "HOST:PORT", from now on. Port 0 takes a free port.

        A scheme in front, such as "tcp://", insists on that transport. Looking up a host's name blocks the
        loop.
        """
        try:
            return Listener(self._driver, self._driver.home.listen(address, share_port, first_on_port))
        finally:
            _log.flush()

    def connect(self, address: str, *, greeting: bytes | str = b"") -> Opening[Connection]:
        """Connects to a listener, whose screen sees up to 1024 bytes of `greeting`."""
        return Opening(self, self._driver.home.connect(address, greeting), Connection)

    def allocate(self, size: int, *, alignment: int = 64) -> Buffer:
        """Returns zeroed memory from the pool. It goes back once no handle, operation or lease has it."""
        return self._driver.home.allocate(size, alignment, True)

    def allocate_for_overwrite(self, size: int, *, alignment: int = 64) -> Buffer:
        """As allocate(), with whatever the memory held before: fill it before a peer may read it."""
        return self._driver.home.allocate(size, alignment, False)

    def prepare(self, buffer: Buffer) -> Operation[None]:
        """Faults `buffer` in and registers it with this worker's devices, on another thread."""
        return Operation(self, self._driver.home.prepare(adopt(buffer)))

    def settled(self, memory: Memory) -> Operation[None]:
        """Succeeds once no operation or lease of any worker, live or abandoned, covers the memory."""
        return Operation(self, self._driver.home.settled(extent_of(memory)))

    def not_busy(self, memory: Memory) -> Operation[None]:
        """Succeeds once no abandoned work may touch the memory. Live leases and operations do not count."""
        return Operation(self, self._driver.home.not_busy(extent_of(memory)))

    def stats(self) -> Stats:
        """Returns the current figures, in time proportional to the connections, operations and leases."""
        return with_totals(Stats, self._driver.home.stats())

    def shutdown(self) -> Operation[None]:
        """Stops accepting, closes every connection, and finishes every close and fence."""
        return Operation(self, self._driver.home.shutdown())

    def close(self) -> None:
        """Blocks for up to `linger` while closes finish, and cancels the rest. `async with` never blocks."""
        self._driver.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        try:
            with contextlib.suppress(TimedOut):
                if self._driver.home.is_open():
                    await self.shutdown().timeout(self._linger)
        finally:
            self.close()


def current_worker(*, secret: str | bytes | None = None) -> Worker:
    """Returns the worker of using(), or else the running loop's own. A loop has one for each secret."""
    loop, proof = asyncio.get_running_loop(), _encoded(secret)
    chosen = _chosen.get()
    if chosen is not None and chosen._driver.loop is loop:
        if secret is not None and proof != chosen._secret:
            raise ValueError("the worker of belay.using() has another secret")
        return chosen
    if (loop, proof) not in _defaults:
        worker = _defaults[loop, proof] = Worker(secret=proof)
        worker._driver.on_close.append(lambda: _defaults.pop((loop, proof)))
    return _defaults[loop, proof]


@contextlib.contextmanager
def using(worker: Worker) -> Iterator[Worker]:
    """Has belay.listen() and the like use `worker`, within the block and in the tasks that it starts."""
    token = _chosen.set(worker)
    try:
        yield worker
    finally:
        _chosen.reset(token)


def listen(
    address: str, secret: str | bytes | None = None, *, share_port: bool = False, first_on_port: bool = False
) -> Listener:
    """Worker.listen() on the current worker. With a `secret`, peers must prove that they hold it."""
    return current_worker(secret=secret).listen(address, share_port=share_port, first_on_port=first_on_port)


def connect(
    address: str, secret: str | bytes | None = None, *, greeting: bytes | str = b""
) -> Opening[Connection]:
    """Worker.connect() on the current worker. The listener must hold the same `secret`."""
    return current_worker(secret=secret).connect(address, greeting=greeting)


def allocate(size: int, *, alignment: int = 64) -> Buffer:
    """Returns zeroed memory that a peer on this host can map. Unlike the rest, it needs no event loop."""
    if asyncio._get_running_loop() is not None:
        return current_worker().allocate(size, alignment=alignment)
    home: _native.Home | None = getattr(_outside_loops, "home", None)
    if home is None or not home.is_open():
        home = _outside_loops.home = _native.Home.open({}, None, None)
    home.poll()  # Nothing else would give idle slabs back to the system.
    return home.allocate(size, alignment, True)


def settled(memory: Memory) -> Operation[None]:
    """Worker.settled() on the current worker."""
    return current_worker().settled(memory)


def not_busy(memory: Memory) -> Operation[None]:
    """Worker.not_busy() on the current worker."""
    return current_worker().not_busy(memory)


def _encoded(secret: str | bytes | None) -> bytes:
    if not isinstance(secret, str | bytes | None):
        raise TypeError(f"secret must be a str or bytes, not {type(secret).__name__}")
    return secret.encode() if isinstance(secret, str) else secret or b""
