"""What a row of the benchmark compares, and what its samples say."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum

from .probes import Probe


class Unit(Enum):
    TIME = "seconds"
    RATE = "operations per second"
    BANDWIDTH = "bytes per second"
    MEMORY = "bytes"
    SHARE = "share of a core"

    @property
    def more_is_better(self) -> bool:
        return self in (Unit.RATE, Unit.BANDWIDTH)


@dataclass(frozen=True)
class Entrant:
    """One of a probe's figures."""

    label: str
    probe: Probe
    figure: str


@dataclass(frozen=True)
class Row:
    name: str
    title: str
    unit: Unit
    transport: str
    belay: Entrant
    rivals: Sequence[Entrant] = ()
    limit: Entrant | None = None
    # The worst that will do: for the ratio to the best rival, or for Belay's own figure.
    target: float | None = None
    ceiling: float | None = None
    # Only for a point of the plot.
    size: int | None = None


@dataclass(frozen=True)
class Spread:
    median: float
    lower_quartile: float
    upper_quartile: float

    @staticmethod
    def of(values: Sequence[float]) -> "Spread":
        lower, median, upper = (
            statistics.quantiles(values, method="inclusive") if values[1:] else [values[0]] * 3
        )
        return Spread(median, lower, upper)


@dataclass
class Result:
    """A row's samples: for each entrant, one for every round from the first that it took part in."""

    row: Row
    samples: dict[Entrant, list[float]] = field(default_factory=dict)
    retired: set[Entrant] = field(default_factory=set)
    failures: dict[Entrant, str] = field(default_factory=dict)

    def running(self, entrants: Sequence[Entrant | None]) -> list[Entrant]:
        return [each for each in entrants if each and each not in self.retired and each not in self.failures]

    def spread(self, entrant: Entrant | None) -> Spread | None:
        return (
            Spread.of(self.samples[entrant])
            if entrant in self.samples and entrant not in self.failures
            else None
        )

    def ratio(self, rival: Entrant) -> Spread:
        """Of Belay's figure to the rival's, round by round, since the machine drifts between rounds."""
        return Spread.of(
            [
                ours / theirs
                for ours, theirs in zip(self.samples[self.row.belay], self.samples[rival], strict=False)
            ]
        )

    def strength(self, rival: Entrant) -> float:
        """How many times better than Belay it is."""
        ratio = self.ratio(rival).median
        return 1 / ratio if self.row.unit.more_is_better else ratio

    def best_rival(self) -> Entrant | None:
        rivals = self.running(self.row.rivals)
        return max(rivals, key=self.strength) if rivals and self.spread(self.row.belay) else None

    def met(self) -> bool | None:
        """None without a target, or without the figures to judge by."""
        row, own, rival = self.row, self.spread(self.row.belay), self.best_rival()
        if row.ceiling is not None and own:
            return own.median < row.ceiling
        if row.target is None or rival is None:
            return None
        ratio = self.ratio(rival).median
        return ratio >= row.target if row.unit.more_is_better else ratio <= row.target
