from __future__ import annotations

import weakref
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Self

from . import _native
from ._connection import Connection
from ._desk import Answer, Desk
from ._driver import Driver
from ._errors import Error
from ._operation import Opening


@dataclass(frozen=True)
class Applicant:
    """A client that asks to connect. If there is a secret, it has proved that it holds it."""

    peer: str
    greeting: bytes


class Listener:
    """Takes in connections, which `async for` gives. Closing or dropping it frees the port."""

    def __init__(self, driver: Driver, native: _native.Listener) -> None:
        self._driver = driver
        self._native = native
        self._in_use = True
        self._close_desks: list[weakref.finalize[..., Listener]] = []
        self.address = native.address()
        """What to give to connect(), with the real port."""

    def accept(self) -> Opening[Connection]:
        """Gives the next connection whose handshake succeeded. Fails with "closed" once the listener is."""
        return Opening(self, self._usable().accept(), Connection)

    def screen(self, judge: Callable[[Applicant], Awaitable[None]]) -> None:
        """Has `judge` see each client from now on, before any transport is set up for it.

        It admits a client by returning None, and rejects it by raising. The client gets the message of a
        belay.Error as "refused", or as "unauthorized" if that is its code.
        """

        async def respond(peer: str, greeting: bytes) -> Answer:
            # A judge that returns False means to reject, and must not admit everybody.
            verdict: object = await judge(Applicant(peer, greeting))  # type: ignore[func-returns-value]
            if verdict is False:
                raise Error("refused", "the listener's screen said no")
            return b"", ()

        native = self._usable()
        desk = Desk(self._driver, respond)
        # Clients that an earlier screen is judging still need its desk.
        self._close_desks.append(weakref.finalize(self, _close_soon, self._driver, desk))
        desk.on_close = self._close_desks[-1].detach
        native.screen(desk.native)

    def close(self) -> None:
        """Frees the port, and closes the connections not yet accepted. Those that were accepted go on."""
        self._native.release()
        self._in_use = False
        while self._close_desks:
            self._close_desks.pop()()

    def __repr__(self) -> str:
        return f"<belay.Listener at {self.address}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Connection:
        try:
            return await self.accept()
        except Error as error:
            if error.code == "closed":
                raise StopAsyncIteration from None
            raise

    def _usable(self) -> _native.Listener:
        if not self._in_use:
            raise Error("closed", "the listener is closed, or a server has taken it over")
        return self._native


def _close_soon(driver: Driver, desk: Desk) -> None:
    if driver.home.is_open() and not driver.loop.is_closed():
        driver.loop.call_soon_threadsafe(desk.close)
