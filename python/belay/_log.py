"""Passes the library's log to `logging`, on whichever thread next calls in."""

import logging
import os

from . import _native

logger = logging.getLogger("belay")
logger.addHandler(logging.NullHandler())

_LEVELS = {"error": logging.ERROR, "warning": logging.WARNING, "info": logging.INFO, "debug": logging.DEBUG}


def flush() -> None:
    for level, line in _native.take_log():
        logger.log(_LEVELS[level], "%s", line)


# An operator who sets the variable expects the lines on standard error, whatever the program's own log is.
if not os.environ.get("BELAY_LOG"):
    _native.capture_log()
    os.register_at_fork(after_in_child=_native.take_log)
