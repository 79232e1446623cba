"""What the probes in Python share. As those in C++ do, each prints a line of "NAME VALUE" for each figure."""

import contextlib
import multiprocessing
import os
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from typing import Any, TypeAlias

HOST = "127.0.0.1"

Pipe: TypeAlias = "Connection[Any, Any]"


def report(name: str, value: float) -> None:
    print(name, value)


@contextlib.contextmanager
def with_peer(serve: Callable[[Pipe], None]) -> Iterator[tuple[Pipe, Callable[[], None]]]:
    """Pins this process to the first CPU that it may use, and runs `serve` in a child on the last."""
    cpus = sorted(os.sched_getaffinity(0))
    ours, theirs = multiprocessing.Pipe()
    os.sched_setaffinity(0, cpus[-1:])
    peer = multiprocessing.get_context("fork").Process(target=serve, args=[theirs], daemon=True)
    peer.start()
    theirs.close()
    os.sched_setaffinity(0, cpus[:1])
    try:
        yield ours, peer.kill
    finally:
        peer.kill()
        peer.join()
