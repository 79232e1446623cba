from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, TypeVar

WithTotals = TypeVar("WithTotals", "Stats", "ConnectionStats")


@dataclass(frozen=True)
class Counters:
    """Running totals, of one connection or of all that a worker has had."""

    messages_sent: int
    messages_received: int
    bytes_sent: int
    bytes_received: int
    writes: int
    reads: int
    atomics: int
    bytes_written: int
    bytes_read: int
    credit_stalls: int
    failed: int
    cancelled: int
    abandoned: int
    forced_fences: int
    bytes_written_by_peer: int
    bytes_read_by_peer: int
    atomics_by_peer: int


@dataclass(frozen=True)
class ConnectionStats:
    """A connection at one moment."""

    operations_in_flight: int
    operations_abandoned: int
    leases: int
    bytes_held: int
    bytes_for_peer: int
    totals: Counters


@dataclass(frozen=True)
class RailStats:
    """One rail of a connection that has several. The totals are of this end's work."""

    device: str
    peer_device: str
    state: Literal["down", "up", "failing_over"]
    bytes_written: int
    bytes_read: int
    bytes_sent: int
    bytes_repeated: int
    failures: int


@dataclass(frozen=True)
class Stats:
    """A worker at one moment."""

    connections: int
    operations_in_flight: int
    operations_abandoned: int
    leases: int
    bytes_allocated: int
    bytes_held: int
    bytes_mapped: int
    bytes_for_peers: int
    unhandled_exceptions: int
    totals: Counters


def with_totals(kind: type[WithTotals], figures: dict[str, Any]) -> WithTotals:
    figures["totals"] = Counters(**figures["totals"])
    return kind(**figures)
