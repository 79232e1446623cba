from __future__ import annotations

from typing import Literal, Self

from . import _native
from ._driver import Driver
from ._operation import Operation
from ._options import Access, Fence

LeaseEnd = Literal["released", "revoked", "expired", "disconnected"]


class Lease:
    """One peer's permission to reach some of our memory.

    Leaving `async with` revokes it and waits for the fence. Dropping it revokes it too, and the memory is
    then busy, and kept alive, until it is fenced.
    """

    __slots__ = ("__weakref__", "_driver", "_native", "token")

    def __init__(self, driver: Driver, native: _native.Lease) -> None:
        self._driver = driver
        self._native = native
        self.token = native.token()
        """What the peer passes to Connection.open(). It is valid only on the lease's connection."""

    @property
    def native(self) -> bool:
        """Whether the peer reaches the memory without this worker's help."""
        return self._native.native()

    @property
    def fence(self) -> Fence:
        """What will shut the peer out when the lease ends."""
        return self._native.fence()

    def notification(self) -> Operation[int]:
        """Gives the value of the next write into this lease that asked to notify. Its bytes are in place."""
        return Operation(self, self._native.notification())

    def renew(self, lifetime: float | None) -> bool:
        """Has the lease expire `lifetime` seconds from now, or never. Returns False if it has ended."""
        return self._native.renew(lifetime)

    def revoke(self) -> Operation[None]:
        """Ends it, and succeeds once the peer cannot touch the memory. A cancel stops only the wait."""
        return Operation(self, self._native.revoke())

    def ended(self) -> Operation[LeaseEnd]:
        """Succeeds once the peer cannot touch the memory, however the lease ends, without ending it."""
        return Operation(self, self._native.ended())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        if self._driver.home.is_open():
            await self.revoke()


class RemoteRegion:
    """The peer's memory. Its lease ends once it and its slices are dropped, or released by `with`."""

    __slots__ = ("__weakref__", "_native", "access", "size")

    def __init__(self, driver: Driver | None, native: _native.RemoteRegion) -> None:
        self._native = native
        self.size = native.size()
        """In bytes."""
        self.access: Access = native.access()
        """What the owner allows."""

    def __len__(self) -> int:
        return self.size

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return f"<belay.RemoteRegion of {self.size} bytes, with access {self.access!r}>"

    def slice(self, offset: int, size: int) -> RemoteRegion:
        """A part of the region, which keeps the whole lease from ending."""
        return RemoteRegion(None, self._native.slice(offset, size))

    def release(self) -> None:
        """Lets go of this handle. Operations that are under way have their own."""
        self._native.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.release()


def native_region(region: RemoteRegion) -> _native.RemoteRegion:
    if not isinstance(region, RemoteRegion):
        raise TypeError(f"expected a RemoteRegion, as from Connection.open(), not {type(region).__name__}")
    return region._native
