from __future__ import annotations

import bisect
import itertools
from dataclasses import dataclass

from ._jobs import Outcome


@dataclass(frozen=True)
class Histogram:
    """Times in seconds. `buckets[i]` counts those up to `2**i` microseconds that are in no earlier bucket."""

    buckets: tuple[int, ...]
    total: float

    @property
    def count(self) -> int:
        return sum(self.buckets)

    def quantile(self, share: float) -> float | None:
        """A time within which that share of them were, less than twice too high. None if empty."""
        if not 0 <= share <= 1:
            raise ValueError(f"a quantile is from 0 to 1, not {share}")
        if self.count == 0:
            return None
        return (
            2.0 ** bisect.bisect_left([*itertools.accumulate(self.buckets)], max(share * self.count, 1)) / 1e6
        )


@dataclass(frozen=True)
class Stats:
    """An engine at one moment. docs/kv.md explains each figure."""

    grants: int
    transfers: int
    waiting: int
    remembered: int
    grant_outcomes: dict[Outcome, int]
    transfer_outcomes: dict[Outcome, int]
    bytes_read: int
    bytes_written: int
    bytes_served: int
    early: int
    late: int
    transfer_time: Histogram
    grant_time: Histogram
    fence_time: Histogram
