from __future__ import annotations

from typing import Any, Literal, get_args

Code = Literal[
    "cancelled",
    "timed_out",
    "closed",
    "peer_lost",
    "refused",
    "unauthorized",
    "incompatible_peer",
    "protocol_error",
    "revoked",
    "access_denied",
    "out_of_bounds",
    "misaligned",
    "buffer_busy",
    "too_large",
    "queue_full",
    "out_of_memory",
    "unsupported",
    "invalid_argument",
    "device_error",
    "task_failed",
]
Effect = Literal["none", "unknown"]

_CODES = get_args(Code)


class Error(Exception):
    """A failure, which `code` tells from others.

    `effect` is "none" if the operation did nothing, and so is safe to repeat. It is "unknown" if any part of
    it may have happened, or may yet. `application_code` is a number of your own, which RPC carries to the
    caller.
    """

    def __init__(
        self, code: Code, message: str = "", effect: Effect = "none", application_code: int = 0
    ) -> None:
        if code not in _CODES:
            raise ValueError(f"code must be one of {', '.join(_CODES)}; not {code!r}")
        if effect not in ("none", "unknown"):
            raise ValueError(f"effect must be 'none' or 'unknown', not {effect!r}")
        super().__init__(message or code)
        self.code: Code = code
        self.effect: Effect = effect
        self.application_code = application_code
        self._from_library = False

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.code, str(self)), self.__dict__

    def _passed_on(self) -> tuple[Code, str, Effect, int]:
        """What a peer is told. The effect of one step says nothing of what a handler did before that step."""
        if self._from_library:
            return self.code, str(self).partition(": ")[2], "unknown", self.application_code
        return self.code, str(self), self.effect, self.application_code


class ArgumentError(Error, ValueError):
    """A mistake of the caller's that the library found."""


class TimedOut(Error, TimeoutError):
    """The code "timed_out", which `except TimeoutError` also catches."""


class SimulationFailure(Exception):
    """A simulated device touched memory that it should not have, or a run passed its `time_limit`."""


def from_library(code: Code, message: str, effect: Effect, application_code: int) -> Error:
    kind = {"invalid_argument": ArgumentError, "timed_out": TimedOut}.get(code, Error)
    error = kind(code, message, effect, application_code)
    error._from_library = True
    return error
