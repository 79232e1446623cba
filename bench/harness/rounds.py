"""Takes the entrants of every row in turn, round after round."""

from collections.abc import Sequence

from .machine import ProgramFailed
from .model import Result
from .probes import Figures, Probe, Setup

# After these rounds, a rival that is this far behind the best is not worth the time.
HEATS = 3
HOPELESS = 1.5


def _retire_hopeless(result: Result) -> None:
    if best := result.best_rival():
        bar = result.strength(best) / HOPELESS
        result.retired.update(
            rival for rival in result.running(result.row.rivals) if result.strength(rival) < bar
        )


def play_round(number: int, results: Sequence[Result], setup: Setup) -> None:
    """Adds a sample for each entrant that is still running. Rounds count from 1."""
    measured: dict[Probe, Figures] = {}
    for result in results:
        row = result.row
        if row.belay in result.failures:
            continue
        # Belay goes in the middle, to be near every rival in time; and the direction alternates.
        entrants = result.running(row.rivals)
        entrants.insert(len(entrants) // 2, row.belay)
        entrants += result.running([row.limit])
        for entrant in entrants if number % 2 else reversed(entrants):
            try:
                if entrant.probe not in measured:
                    measured[entrant.probe] = entrant.probe.run(setup)
                result.samples.setdefault(entrant, []).append(measured[entrant.probe][entrant.figure])
            except ProgramFailed as failure:
                result.failures[entrant] = str(failure)
        if number >= HEATS:
            _retire_hopeless(result)
