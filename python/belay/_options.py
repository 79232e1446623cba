from __future__ import annotations

from collections.abc import Mapping
from typing import Literal, TypedDict

Access = Literal["read", "write", "read_write", "all"]
Path = Literal["automatic", "checked", "native"]
Fence = Literal["owner", "gate", "window", "registration", "shared_key"]


class Options(TypedDict, total=False):
    """A worker's settings, as docs/options.md has them. Times are in seconds, and None is never."""

    secret: str | bytes | None
    path: Path
    max_message_size: int
    peer_memory_limit: int
    total_peer_memory_limit: int
    peer_timeout: float
    revoke_grace: float
    linger: float
    message_window: int
    max_queued_operations: int
    max_queued_bytes: int
    max_connections: int
    max_handshakes: int
    handshake_timeout: float
    pool_idle_time: float | None
    stall_timeout: float | None
    max_requested_access: Access
    huge_pages: Literal["transparent", "reserved_if_free", "reserved"]
    polling: Literal["adaptive", "busy", "blocking"]
    spin_time: float
    # Each has the fields of that transport, as in shm={"ring_size": 1 << 20}.
    shm: Mapping[str, object]
    tcp: Mapping[str, object]
    verbs: Mapping[str, object]
    ucx: Mapping[str, object]
    ofi: Mapping[str, object]


def flattened(options: Mapping[str, object]) -> dict[str, object]:
    """Gives the fields of transports names such as "shm.ring_size"."""
    flat: dict[str, object] = {}
    for name, value in options.items():
        if name not in ("shm", "tcp", "verbs", "ucx", "ofi"):
            flat[name] = value
        elif not isinstance(value, Mapping):
            raise TypeError(f"{name} must be a dict of that transport's options, not {type(value).__name__}")
        else:
            for field, setting in value.items():
                flat[f"{name}.{field}"] = _verbs_text(field, setting) if name == "verbs" else setting
    return flat


def _verbs_text(field: str, setting: object) -> str:
    if field in ("ack_timeout", "rnr_timer", "rail_timeout") and isinstance(setting, int | float):
        return f"{setting:.9f}s"
    if field == "devices" and isinstance(setting, list | tuple):
        return ",".join(map(str, setting)) or "auto"
    return "auto" if setting is None else str(setting)
