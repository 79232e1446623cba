from __future__ import annotations

import asyncio
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Literal, Self, SupportsIndex, TypeVar

from .. import _log, _native
from .._errors import ArgumentError
from .._memory import Memory, current_stream, describe, stream_address
from .._options import flattened
from .._worker import Worker
from ._jobs import Grant, Job, Transfer, short_waits
from ._stats import Histogram, Stats

Blocks = Iterable[SupportsIndex]
Part = tuple[int, int, int]
SomeJob = TypeVar("SomeJob", bound=Job)


def new_id() -> str:
    """Returns 128 random bits as text, to name a grant before it is made."""
    return _native.new_id()


def ticket(address: str, id: str) -> str:
    """Returns the ticket of the grant `id` at the engine with that `address`."""
    return _native.ticket(address, id)


class Engine:
    """Serves grants and makes transfers, on a thread of its own that never takes the GIL.

    Any thread may call it, and only poll(), wait() and close() wait. It connects on demand, keeps its
    connections, and makes new ones after a peer restarts. Leaving `with` closes it.

    `advertise` is the "HOST" or "HOST:PORT" that tickets name, if peers cannot use the listener's own.
    `options` are a Worker's, and `max_jobs`, `max_waiting` and `max_remembered`. In a Simulation it has a
    `worker` instead of a thread, and its jobs must be awaited.
    """

    def __init__(
        self,
        address: str = "0.0.0.0:0",
        secret: str | bytes | None = None,
        advertise: str | None = None,
        **options: Any,
    ) -> None:
        limits = {
            name: options.pop(name)
            for name in ("max_jobs", "max_waiting", "max_remembered")
            if name in options
        }
        simulated = hasattr(asyncio._get_running_loop(), "belay_world")
        self.worker = Worker(secret=secret, **options) if simulated else None
        settings = {"secret": secret, "advertise": advertise, **limits, **flattened(options)}
        self._native = _native.Engine.open(
            address, settings, self.worker._driver.home if self.worker else None
        )
        self._close = weakref.finalize(self, self._native.close)
        self._jobs: weakref.WeakValueDictionary[int, Job] = weakref.WeakValueDictionary()
        # It keeps poll() on one thread from seeing a job before the thread that made it has named it.
        self._naming = threading.RLock()
        self.address = self._native.address()
        """Where peers reach it, with the real port."""
        _log.flush()

    def register(self, tensors: Iterable[Memory] | Mapping[Any, Memory], block_axis: int = 0) -> Pool:
        """Makes a pool of the layers' tensors, of NumPy or PyTorch, on the processor or a GPU.

        Each counts the same blocks on its axis `block_axis`, and may have any strides that do not overlap.
        """
        # Going through one array would take its first axis for the layers.
        if hasattr(tensors, "shape") or isinstance(tensors, _native.Buffer):
            tensors = [tensors]  # type: ignore[list-item]
        return Pool(self, list(tensors.values() if isinstance(tensors, Mapping) else tensors), block_axis)

    def decline(self, ticket: str) -> None:
        """Gives up one claim on the ticket's grant and moves nothing. The grant may have yet to be made."""
        self._native.decline(ticket)

    def poll(self, timeout: float | None = 0) -> list[Grant | Transfer]:
        """Returns the jobs that have got their outcome, each once, waiting up to `timeout` for the first."""
        for seconds in self._waits(timeout):
            if finished := self._native.poll(seconds):
                with self._naming:
                    return [self._job_for(native) for native in finished]
            if not self._close.alive:
                break
        return []

    def stats(self) -> Stats:
        """Returns the counters, and the histograms of latency."""
        figures = self._native.stats()
        times = {name: Histogram(*figures[name]) for name in ("transfer_time", "grant_time", "fence_time")}
        return Stats(**{**figures, **times})

    def close(self) -> None:
        """Revokes every grant, cancels every transfer, and returns once they have their outcomes.

        A stalled peer delays that by a few times `linger`. A job that cannot be fenced by then never gets
        one.
        """
        self._native.close()
        self._close.detach()
        _log.flush()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _waits(self, timeout: float | None) -> Iterator[float]:
        if self.worker is not None and timeout != 0:
            raise RuntimeError("blocking would stop the simulation; await the job instead")
        return short_waits(timeout)

    def _start(self, kind: type[SomeJob], start: Callable[..., _native.Job], *arguments: object) -> SomeJob:
        with self._naming:
            job = kind(self, start(*arguments))
            self._jobs[job._number] = job
        return job

    def _job_for(self, native: _native.Job) -> Grant | Transfer:
        known = self._jobs.get(native.number())
        if isinstance(known, Grant | Transfer):
            return known
        return Grant(self, native) if native.is_grant() else Transfer(self, native)


class Pool:
    """Tensors whose blocks go together: block 5 is the fifth of each. Engine.register() makes it.

    For tensors on a GPU, nothing moves before the work that is on the current stream at the call, or on
    `stream`. A mistake that shows at this end raises ValueError. One that only the peer can see is the
    outcome "failed".
    """

    def __init__(self, engine: Engine, tensors: list[Memory], block_axis: int) -> None:
        arrays = [describe(tensor) for tensor in tensors]
        described = tuple(
            (array.buffer, _type_of(tensor, array), array.element_size, array.shape, array.strides)
            for tensor, array in zip(tensors, arrays, strict=True)
        )
        self._engine = engine
        self._native = engine._native.register(described, block_axis)
        self._read_only = any(array.buffer.readonly for array in arrays)
        on_gpu = (
            tensor for tensor, array in zip(tensors, arrays, strict=True) if array.buffer.device is not None
        )
        self._first_on_gpu = next(on_gpu, None)
        self.blocks = self._native.blocks()
        """How many it has."""

    def grant(
        self,
        blocks: Blocks,
        access: Literal["read", "write", "read_write"] = "read",
        lifetime: float | None = 30.0,
        claims: int = 1,
        id: str | None = None,
        *,
        stream: object = None,
    ) -> Grant:
        """Opens `blocks` to whoever has the ticket. Leave them alone until the grant has an outcome.

        It is "completed" once `claims` transfers with `last=True` have finished, or been declined. `id` is
        one from new_id(), if the ticket was given out beforehand.
        """
        self._check_target(access in ("write", "read_write"))
        return self._engine._start(
            Grant, self._native.grant, blocks, access, lifetime, claims, id, self._stream(stream)
        )

    def read(
        self,
        ticket: str,
        blocks: Blocks,
        timeout: float | None = 5.0,
        *,
        positions: Blocks | None = None,
        tensors: range | None = None,
        remote_part: Part | None = None,
        local_part: Part | None = None,
        last: bool = True,
        stream: object = None,
    ) -> Transfer:
        """Fills `blocks[i]` from the grant's i-th, or its `positions[i]`-th.

        The blocks may hold anything unless the outcome is "completed". `timeout` covers connecting, and
        waiting for the grant to be made. `tensors` is a range of them, the same at both ends. A part is
        `(axis, start, stop)` on another axis than that of the blocks. With `last=False` it uses up no claim.
        """
        self._check_target(True)
        options = positions, _bounds(tensors), remote_part, local_part, bool(last), self._stream(stream)
        return self._engine._start(Transfer, self._native.read, ticket, blocks, timeout, *options)

    def write(
        self,
        ticket: str,
        blocks: Blocks,
        timeout: float | None = 5.0,
        *,
        positions: Blocks | None = None,
        tensors: range | None = None,
        remote_part: Part | None = None,
        local_part: Part | None = None,
        last: bool = True,
        stream: object = None,
    ) -> Transfer:
        """As read(), but copies `blocks` to the grant's."""
        options = positions, _bounds(tensors), remote_part, local_part, bool(last), self._stream(stream)
        return self._engine._start(Transfer, self._native.write, ticket, blocks, timeout, *options)

    def _check_target(self, is_target: bool) -> None:
        if is_target and self._read_only:
            raise ArgumentError(
                "access_denied", "the pool has a read-only tensor, so it cannot be written to"
            )

    def _stream(self, stream: object) -> int:
        if stream is not None:
            return stream_address(stream)
        return 0 if self._first_on_gpu is None else current_stream(self._first_on_gpu)


def _type_of(tensor: object, array: _native.Array) -> str:
    """NumPy, PyTorch and CuPy agree on these names."""
    return str(getattr(tensor, "dtype", f"uint{8 * array.element_size}")).removeprefix("torch.")


def _bounds(tensors: range | None) -> tuple[int, int] | None:
    if tensors is None:
        return None
    if not isinstance(tensors, range):
        raise TypeError(f"tensors must be a range, not {type(tensors).__name__}")
    if tensors.step != 1:
        raise ValueError("tensors must be a range without a step")
    return tensors.start, tensors.stop
