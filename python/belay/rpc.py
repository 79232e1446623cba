"""Named methods with `async def` handlers. Requests and replies are bytes, so any serializer fits."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self, TypeAlias, TypedDict, TypeVar, Unpack

from . import _native
from ._connection import Connection, Pages, adopt_lent
from ._desk import Answer, Desk
from ._driver import Driver
from ._lease import RemoteRegion
from ._listener import Listener
from ._memory import Memory, Payload, payload
from ._native import Message
from ._operation import Irreversible, Operation
from ._options import Access, Path
from ._worker import Worker, current_worker

__all__ = [
    "Attachment",
    "Channel",
    "Client",
    "Handler",
    "Reply",
    "Request",
    "Response",
    "Server",
    "ServerStats",
]


@dataclass(frozen=True)
class Attachment:
    """Memory that a call lends to its handler, or a reply to its caller: all of it, or just `pages`."""

    memory: Memory
    access: Access = "read_write"
    _: KW_ONLY
    pages: Pages | None = None
    lifetime: float | None = None
    path: Path = "automatic"


@dataclass(frozen=True)
class Request:
    """One call, as its handler gets it. Reach `regions` through `connection`. They end with the call."""

    body: Message
    connection: Connection
    regions: list[RemoteRegion]
    timeout: float | None


@dataclass(frozen=True)
class Reply:
    """What a handler returns in order to lend memory. The leases last until the caller lets go."""

    body: Payload = b""
    lend: Sequence[Attachment] = ()


@dataclass(frozen=True)
class Response:
    """A reply, with the memory that it lends."""

    body: Message
    regions: list[RemoteRegion]


@dataclass(frozen=True)
class ServerStats:
    """A server's load, and running totals of its calls by how they ended."""

    connections: int = 0
    calls: int = 0
    bytes: int = 0
    answered: int = 0
    failed: int = 0
    refused: int = 0
    cancelled: int = 0


class ClientOptions(TypedDict, total=False):
    inline_limit: int
    max_reply_size: int


class ChannelOptions(ClientOptions, total=False):
    max_attempts: int
    first_backoff: float
    longest_backoff: float
    greeting: bytes | str


class ServerOptions(TypedDict, total=False):
    max_calls: int
    max_calls_per_connection: int
    max_bytes: int
    max_bytes_per_connection: int
    inline_limit: int
    stall_time: float | None


Handler: TypeAlias = Callable[[Request], Awaitable["Payload | Reply | None"]]
SomeHandler = TypeVar("SomeHandler", bound=Handler)


class _Caller:
    _driver: Driver
    _native: _native.Client | _native.Channel

    def call(
        self,
        method: str,
        request: Payload = b"",
        *,
        timeout: float | None = None,
        lend: Iterable[Attachment] = (),
    ) -> Operation[Message]:
        """Runs the server's handler for `method`, and gives its reply or raises its error.

        What the call lent is fenced before the server's answer is reported. Cancelling cancels the handler.
        So does `timeout`, which the server measures too, in case this end has stalled.
        """
        return Irreversible(self, self._native.call(method, payload(request), timeout, _lent(lend)))

    def borrow(
        self,
        method: str,
        request: Payload = b"",
        *,
        timeout: float | None = None,
        lend: Iterable[Attachment] = (),
    ) -> Operation[Response]:
        """As call(), and also gives the memory that the reply lends, which call() would release."""
        pending = self._native.borrow(method, payload(request), timeout, _lent(lend))
        return Irreversible(self, pending, _response)


class Client(_Caller):
    """Calls the Server at the other end of a connection."""

    def __init__(self, connection: Connection, **options: Unpack[ClientOptions]) -> None:
        if not isinstance(connection, Connection):
            raise TypeError(
                f"a Client needs a Connection, not {type(connection).__name__}; a Channel connects"
            )
        self.connection = connection
        self._driver = connection._driver
        self._native = _native.Client(connection._native, dict(options))


class Channel(_Caller):
    """Calls the server at an address, over a connection that it makes when a call needs one.

    It repeats a call only if that had no effect, and found the server unreachable, shutting down or
    overloaded.
    """

    def __init__(
        self,
        address: str,
        secret: str | bytes | None = None,
        *,
        worker: Worker | None = None,
        **options: Unpack[ChannelOptions],
    ) -> None:
        if worker is not None and secret is not None:
            raise ValueError("a worker has its own secret, so give one or the other")
        self._driver = (worker or current_worker(secret=secret))._driver
        self._native = _native.Channel(self._driver.home, address, dict(options))

    @property
    def connection(self) -> Connection | None:
        """The latest connection, which may have ended, or None until there has been one."""
        native = self._native.connection()
        return None if native is None else Connection(self._driver, native)


class Server:
    """Answers calls, each in a task of its own, which is cancelled if the call is.

    A handler returns the reply's body, None for an empty one, or a Reply. A belay.Error that it raises
    reaches the caller as it is. Any other exception is logged, and reaches the caller as "task_failed".

    The server belongs to the worker of what it first serves, and goes on until it or that worker is closed.
    Leaving `async with` waits for the calls under way, unless an exception is leaving too.
    """

    _driver: Driver
    _desk: Desk

    def __init__(self, **options: Unpack[ServerOptions]) -> None:
        self._options = options
        self._handlers: dict[str, Handler] = {}
        self._listeners: list[Listener] = []
        self._native: _native.Server | None = None

    def add(self, method: str, handler: Handler) -> None:
        """Has `handler` answer the calls to `method`, from now on."""
        if not isinstance(method, str) or not callable(handler):
            raise TypeError("add() takes a method's name and an `async def` function")
        if method in self._handlers or not 0 < len(method.encode()) < 256:
            raise ValueError(f"the name {method!r} is taken, or is not of 1 to 255 bytes")
        if self._native is not None:
            self._native.add(method, self._desk.native)
        self._handlers[method] = handler

    def method(self, handler: SomeHandler) -> SomeHandler:
        """A decorator that adds a handler under its own name."""
        self.add(handler.__name__, handler)
        return handler

    def serve(self, source: Listener | Connection) -> None:
        """Serves one connection, or takes over a listener and serves all that it accepts."""
        if isinstance(source, Connection):
            self._started_on(source._driver).serve_connection(source._native)
        elif isinstance(source, Listener):
            self._started_on(source._driver).serve_listener(source._usable())
            source._in_use = False
            self._listeners.append(source)  # Its screen lasts only as long as it does.
        else:
            raise TypeError(f"expected a Listener or a Connection, not {type(source).__name__}")

    def shutdown(self) -> Operation[None]:
        """Stops accepting, refuses new calls, waits for those under way, and closes the connections."""
        native = self._native or self._started_on(current_worker()._driver)
        return Operation(self, native.shutdown())

    def close(self) -> None:
        """Cancels the handlers that are running, whose calls fail with "closed", and stops serving."""
        if self._native is not None and self._driver.home.is_open():
            self._native.release()
            self._desk.close()
            for listener in self._listeners:
                listener.close()
        self._native = None
        self._listeners.clear()

    def stats(self) -> ServerStats:
        """Returns the current figures."""
        return ServerStats(**self._native.stats()) if self._native is not None else ServerStats()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, *exception: object) -> None:
        try:
            if kind is None and self._native is not None and self._driver.home.is_open():
                await self.shutdown()
        finally:
            self.close()

    def _started_on(self, driver: Driver) -> _native.Server:
        if self._native is None or not self._driver.home.is_open():
            self._native = _native.Server(driver.home, dict(self._options))
            self._driver = driver
            self._desk = Desk(driver, self._respond)
            for method in self._handlers:
                self._native.add(method, self._desk.native)
        return self._native

    async def _respond(
        self,
        method: str,
        body: Message,
        connection: _native.Connection,
        regions: list[_native.RemoteRegion],
        timeout: float | None,
    ) -> Answer:
        lent = [RemoteRegion(self._driver, region) for region in regions]
        reply = await self._handlers[method](
            Request(body, Connection(self._driver, connection), lent, timeout)
        )
        if isinstance(reply, Reply):
            return payload(reply.body), _lent(reply.lend)
        return b"" if reply is None else payload(reply), ()


def _lent(attachments: Iterable[Attachment]) -> tuple[object, ...]:
    lent = []
    for each in attachments:
        if not isinstance(each, Attachment):
            raise TypeError(f"each of lend must be an rpc.Attachment, not {type(each).__name__}")
        lent.append(
            (adopt_lent(each.memory, each.access), each.pages, (each.access, each.lifetime, each.path))
        )
    return tuple(lent)


def _response(driver: Driver, fields: Any) -> Response:
    body, regions = fields
    return Response(body, [RemoteRegion(driver, region) for region in regions])
