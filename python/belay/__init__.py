"""Asynchronous RDMA that is safe to cancel.

Cancel anything at any moment: no memory is reused while a device or a peer can still touch it.
"""

from . import _native, cuda, kv, rpc, testing
from ._connection import Connection, ConnectionInfo
from ._errors import ArgumentError, Code, Effect, Error, TimedOut
from ._lease import Lease, LeaseEnd, RemoteRegion
from ._listener import Applicant, Listener
from ._memory import Memory, adopt
from ._native import Buffer, Message
from ._operation import Opening, Operation
from ._options import Access, Fence, Options, Path
from ._stats import ConnectionStats, Counters, RailStats, Stats
from ._worker import Worker, allocate, connect, current_worker, listen, not_busy, settled, using

__version__: str = _native.version

__all__ = [
    "Access",
    "Applicant",
    "ArgumentError",
    "Buffer",
    "Code",
    "Connection",
    "ConnectionInfo",
    "ConnectionStats",
    "Counters",
    "Effect",
    "Error",
    "Fence",
    "Lease",
    "LeaseEnd",
    "Listener",
    "Memory",
    "Message",
    "Opening",
    "Operation",
    "Options",
    "Path",
    "RailStats",
    "RemoteRegion",
    "Stats",
    "TimedOut",
    "Worker",
    "adopt",
    "allocate",
    "connect",
    "cuda",
    "current_worker",
    "kv",
    "listen",
    "not_busy",
    "rpc",
    "settled",
    "testing",
    "using",
]

# Tracebacks and help() should show the names that users write.
for _name in __all__:
    if isinstance(_public := globals()[_name], type):
        _public.__module__ = __name__
