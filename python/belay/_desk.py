from __future__ import annotations

import asyncio
import contextvars
import functools
import inspect
from collections.abc import Awaitable, Callable
from typing import Any

from . import _native
from ._driver import Driver
from ._errors import Error
from ._log import logger

# The body of a reply, and what it lends.
Answer = tuple["bytes | _native.Buffer", tuple[object, ...]]


class Desk:
    """Runs a task for each question of the worker's, and cancels it if the question is withdrawn."""

    def __init__(self, driver: Driver, respond: Callable[..., Awaitable[Answer]]) -> None:
        self._driver = driver
        self._respond = respond
        self._context = contextvars.copy_context()
        self._tasks: dict[int, asyncio.Task[None]] = {}
        self._key = driver.subscribe(self._attend)
        self.native = _native.Desk(driver.home, self._key)
        self.on_close: Callable[[], object] = lambda: None
        driver.on_close.append(self.close)

    def close(self) -> None:
        self.on_close()
        self._driver.forget(self._key)
        if self.close in self._driver.on_close:
            self._driver.on_close.remove(self.close)
        for task in self._tasks.values():
            # A call can arrive after asyncio.run() has cancelled the tasks. That is not the program's fault.
            task._log_destroy_pending = False  # type: ignore[attr-defined]
            if not self._driver.loop.is_closed():
                task.cancel()
            elif inspect.iscoroutine(handler := task.get_coro()) and not handler.cr_suspended:
                handler.close()

    def _attend(self) -> None:
        for number in self.native.take_withdrawn():
            if task := self._tasks.get(number):
                task.cancel()
        for number, question in self.native.take_questions():
            task = self._driver.loop.create_task(self._answer(number, question), context=self._context.copy())
            self._tasks[number] = task
            task.add_done_callback(functools.partial(self._on_done, number))

    async def _answer(self, number: int, question: tuple[Any, ...]) -> None:
        try:
            try:
                answer = await self._respond(*question)
                if self._driver.home.is_open():
                    self.native.reply(number, *answer)
            except Error as error:
                self._fail(number, error)
        except Exception as exception:
            logger.exception("a handler raised an exception")
            message = f"{type(exception).__name__}: {exception}".encode(errors="replace").decode()
            self._fail(number, Error("task_failed", message, "unknown"))

    def _on_done(self, number: int, task: asyncio.Task[None]) -> None:
        del self._tasks[number]
        # Somebody else may have cancelled it, and the caller must not wait for ever.
        if task.cancelled() or task.exception() is not None:
            self._fail(number, Error("task_failed", "the handler was interrupted", "unknown"))

    def _fail(self, number: int, error: Error) -> None:
        if self._driver.home.is_open():
            self.native.fail(number, error._passed_on())
