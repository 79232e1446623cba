from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Self

from . import _native
from ._driver import Driver
from ._errors import Error
from ._lease import Lease, RemoteRegion, native_region
from ._memory import Memory, Payload, adopt, adopt_target, payload
from ._native import Buffer, Message
from ._operation import Irreversible, Opening, Operation
from ._options import Access, Fence, Path
from ._stats import ConnectionStats, Counters, RailStats, with_totals

# Rows of (local offset, remote offset, size) and of (offset, size), in bytes. An array of integers will do.
Segments = Iterable[Sequence[int]]
Pages = Iterable[Sequence[int]]


@dataclass(frozen=True)
class ConnectionInfo:
    """What the handshake settled. `reason` says why this transport, and why not the ones before it."""

    transport: str
    peer: str
    devices: tuple[str, ...]
    reason: str
    greeting: bytes
    fence: Fence


class Connection:
    """A reliable, ordered connection to one peer.

    Leaving `async with` closes it, and dropping it closes it in the background. `async for` gives its
    messages until the peer closes it. Any operation can fail with "closed", "peer_lost", "queue_full" or
    "buffer_busy". Memory is used where it is, so leave it alone until its operation has succeeded.
    """

    __slots__ = ("__weakref__", "_driver", "_identity", "_native")

    def __init__(self, driver: Driver, native: _native.Connection) -> None:
        self._driver = driver
        self._native = native
        self._identity = native.identity()

    # Messages arrive whole, once and in order.

    def send(self, message: Payload | list[Memory] | tuple[Memory, ...], tag: int = 0) -> Operation[None]:
        """Sends one message: bytes, an array, a str as UTF-8, or a list of parts to join.

        It waits while the peer has too much unread, and succeeds when the source may be reused. close() tells
        that it arrived. If it is cancelled, it arrives whole or not at all.
        """
        if isinstance(message, list | tuple):
            pending = self._native.send([adopt(part) for part in message], tag)
        elif isinstance(contents := payload(message), bytes):
            pending = self._native.send_copy(contents, tag)
        else:
            pending = self._native.send([contents], tag)
        return Irreversible(self, pending)

    def receive(self, tag: int | None = None, mask: int | None = None) -> Operation[Message]:
        """Gives the oldest message, or the oldest whose tag equals `tag` in the bits of `mask`."""
        return Operation(self, self._native.receive(tag, mask))

    def receive_into(
        self, destination: Memory, tag: int | None = None, mask: int | None = None
    ) -> Operation[Message]:
        """As receive(), but into the start of `destination`. A message that is "too_large" stays unread."""
        return Operation(self, self._native.receive_into(adopt_target(destination), tag, mask))

    def receive_batch(
        self, most: int, tag: int | None = None, mask: int | None = None
    ) -> Operation[list[Message]]:
        """As receive(), and adds those that have arrived after it, up to `most` in all."""
        return Operation(self, self._native.receive_batch(most, tag, mask))

    def try_receive(self) -> Message | None:
        """Returns a message that has already arrived, if there is one."""
        return self._native.try_receive()

    # One-sided operations. Those that are in flight together are unordered.

    def write(self, local: Memory, remote: RemoteRegion, notify: int | None = None) -> Operation[None]:
        """Copies `local` to the start of `remote`. The owner gets `notify` once all of it has landed.

        If it is cancelled, any part may have landed, and `local` is busy until the transport lets go.
        """
        pending = self._native.write(adopt(local), native_region(remote), None, notify)
        return Irreversible(self, pending)

    def read(self, local: Memory, remote: RemoteRegion) -> Operation[None]:
        """Fills `local` from the start of `remote`.

        If it is cancelled, any part may have been filled, and `local` is busy until the transport lets go.
        """
        return Irreversible(self, self._native.read(adopt_target(local), native_region(remote), None))

    def write_segments(
        self, local: Memory, remote: RemoteRegion, segments: Segments, notify: int | None = None
    ) -> Operation[None]:
        """As write(), for just the segments, each a (local offset, remote offset, size)."""
        pending = self._native.write(adopt(local), native_region(remote), _listed(segments), notify)
        return Irreversible(self, pending)

    def read_segments(self, local: Memory, remote: RemoteRegion, segments: Segments) -> Operation[None]:
        """As read(), for just the segments, each a (local offset, remote offset, size)."""
        pending = self._native.read(adopt_target(local), native_region(remote), _listed(segments))
        return Irreversible(self, pending)

    def fetch_add(self, word: RemoteRegion, addend: int) -> Operation[int]:
        """Adds to the first 8 bytes of `word`, which needs the access "all", and gives the previous value.

        The word is unsigned and wraps round, so a negative `addend` subtracts.
        """
        if isinstance(addend, int) and -(1 << 63) <= addend < 0:
            addend += 1 << 64
        return Irreversible(self, self._native.fetch_add(native_region(word), addend))

    def compare_exchange(self, word: RemoteRegion, expected: int, desired: int) -> Operation[int]:
        """As fetch_add(), but stores `desired` if the word holds `expected`. It returns the old value."""
        return Irreversible(self, self._native.compare_exchange(native_region(word), expected, desired))

    def flush(self) -> Operation[None]:
        """Succeeds once every earlier send and one-sided operation, abandoned ones too, is over."""
        return Operation(self, self._native.flush())

    # Lending.

    def lend(
        self,
        memory: Memory,
        access: Access = "read_write",
        lifetime: float | None = None,
        path: Path = "automatic",
    ) -> Opening[Lease]:
        """Lets this peer, and no other, reach `memory`. The lease keeps it alive until it is fenced."""
        pending = self._native.lend(adopt_lent(memory, access), None, (access, lifetime, path))
        return Opening(self, pending, Lease)

    def lend_pages(
        self,
        memory: Memory,
        pages: Pages,
        access: Access = "read_write",
        lifetime: float | None = None,
        path: Path = "automatic",
    ) -> Opening[Lease]:
        """As lend(), for just the pages, each an (offset, size). The peer sees them as one region."""
        pending = self._native.lend(adopt_lent(memory, access), _listed(pages), (access, lifetime, path))
        return Opening(self, pending, Lease)

    def lend_buffers(
        self,
        buffers: Iterable[Memory],
        access: Access = "read_write",
        lifetime: float | None = None,
        path: Path = "automatic",
    ) -> Opening[Lease]:
        """As lend(), for several buffers, which the peer sees as one region."""
        lent = [adopt_lent(memory, access) for memory in buffers]
        return Opening(self, self._native.lend_buffers(lent, (access, lifetime, path)), Lease)

    def open(self, token: bytes | Buffer | memoryview | bytearray) -> Opening[RemoteRegion]:
        """Gives the memory that the peer lent under `token`, or fails with "revoked"."""
        return Opening(self, self._native.open(bytes(memoryview(token))), RemoteRegion)

    # In the calls below, the library keeps the lease and carries the token.

    def offer(
        self,
        memory: Memory,
        access: Access = "read_write",
        lifetime: float | None = None,
        path: Path = "automatic",
    ) -> Operation[None]:
        """Lends `memory` until the peer releases it or hands it back. The peer calls receive_region()."""
        pending = self._native.offer(adopt_lent(memory, access), (access, lifetime, path))
        return Irreversible(self, pending)

    def receive_region(self) -> Opening[RemoteRegion]:
        """Gives the next region that the peer offered."""
        return Opening(self, self._native.receive_region(), RemoteRegion)

    def request_region(
        self,
        size: int,
        access: Access = "read_write",
        lifetime: float | None = None,
        path: Path = "automatic",
    ) -> Opening[RemoteRegion]:
        """Has the peer allocate zeroed memory, and lend it to us."""
        return Opening(self, self._native.request_region(size, (access, lifetime, path)), RemoteRegion)

    def hand_back(self, region: RemoteRegion) -> Operation[None]:
        """Waits for the region's operations, then returns all of it to the owner's receive_buffer()."""
        return Irreversible(self, self._native.hand_back(native_region(region)))

    def receive_buffer(self) -> Operation[Buffer]:
        """Gives the next buffer that the peer handed back, already fenced."""
        return Operation(self, self._native.receive_buffer())

    def notification(self) -> Operation[int]:
        """Gives the value of the next notifying write into a lease that the library keeps."""
        return Operation(self, self._native.notification())

    # Its life.

    def close(self) -> Operation[None]:
        """Finishes what was submitted and ends our leases. Succeeds when the peer's library has it all."""
        return Operation(self, self._native.close())

    def abort(self) -> None:
        """Ends it now. Pending operations fail with "cancelled", and the peer sees "peer_lost"."""
        self._native.abort()

    def ended(self) -> Operation[Error]:
        """Gives the error that new work gets, once the state is "ended"."""
        return Operation(self, self._native.ended())

    @property
    def state(self) -> Literal["open", "closing", "ended"]:
        return self._native.state()

    @property
    def info(self) -> ConnectionInfo:
        return ConnectionInfo(*self._native.info())

    def counters(self) -> Counters:
        """Returns the totals of stats() alone, in constant time."""
        return Counters(**self._native.counters())

    def stats(self) -> ConnectionStats:
        """Returns the current figures, in time proportional to the operations and leases."""
        return with_totals(ConnectionStats, self._native.stats())

    def rails(self) -> list[RailStats]:
        """Returns each rail's state and share of the work. It is empty unless there are several."""
        return [RailStats(**figures) for figures in self._native.rails()]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Connection) and other._identity == self._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Message:
        try:
            return await self.receive()
        except Error as error:
            if error.code == "closed":
                raise StopAsyncIteration from None
            raise

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, *exception: object) -> None:
        if not self._driver.home.is_open():
            return
        # An exception must not wait for a stalled peer, and an end that has come already is no news.
        if kind is not None or self.state == "ended":
            self.close().detach()
        else:
            await self.close()


def adopt_lent(memory: Memory, access: Access) -> Buffer:
    return adopt(memory) if access == "read" else adopt_target(memory)


def _listed(rows: Segments) -> Segments:
    if rows is None:
        raise TypeError("expected a sequence of tuples, not None")
    return rows
