"""The arithmetic of the benchmark, on probes that give set figures. tests/command/bench.sh runs it."""

import unittest
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from harness import report
from harness.machine import ProgramFailed
from harness.model import Entrant, Result, Row, Unit
from harness.probes import CountingProbe, Figures, Probe, Setup
from harness.rounds import HEATS, play_round
from harness.rows import against_baseline


class Scripted(Probe):
    def __init__(self, values: Sequence[float]) -> None:
        self.values = list(values)

    def run(self, setup: Setup) -> Figures:
        if not self.values:
            raise ProgramFailed("it has crashed")
        return {"figure": self.values.pop(0)}


@dataclass(frozen=True)
class Steady(CountingProbe):
    def iterate(self, count: int, cpus: Sequence[int]) -> tuple[Figures, float]:
        return {"count": count}, 0.001


@dataclass(frozen=True)
class ByBuild(Probe):
    def run(self, setup: Setup) -> Figures:
        return {"figure": 4 if setup.programs == Path("old/bin") else 1}


def setup() -> Setup:
    return Setup(Path(), (0, 1), seconds=1)


def play(unit: Unit, target: float, belay: Sequence[float], **rivals: Sequence[float]) -> Result:
    ours = Entrant("Belay", Scripted(belay), "figure")
    theirs = [Entrant(label, Scripted(values), "figure") for label, values in rivals.items()]
    result = Result(Row("row", "work", unit, "shm", ours, theirs, target=target))
    for number in range(len(belay)):
        play_round(number + 1, [result], setup())
    return result


class Harness(unittest.TestCase):
    def test_ratios_are_paired_by_round(self) -> None:
        # The ratio of the medians would be 4.
        result = play(Unit.TIME, 1, [1, 4, 4], rival=[1, 1, 4])
        self.assertEqual(
            report.as_json(result)["ratio"], {"median": 1, "lower_quartile": 1, "upper_quartile": 2.5}
        )
        self.assertTrue(result.met())

    def test_the_best_rival_is_the_hardest_to_beat(self) -> None:
        for unit, best in ((Unit.TIME, "low"), (Unit.BANDWIDTH, "high")):
            result = play(unit, 1, [2], low=[1], high=[4])
            self.assertEqual(report.as_json(result)["best_rival"], best)
            self.assertIs(result.met(), False)

    def test_a_ceiling_is_for_belays_own_figure(self) -> None:
        result = play(Unit.MEMORY, 1, [1, 2, 9])
        for ceiling, met in ((2, False), (3, True)):
            self.assertIs(replace(result, row=replace(result.row, ceiling=ceiling)).met(), met)

    def test_only_a_hopeless_rival_is_retired(self) -> None:
        result = play(Unit.TIME, 1, [1] * 5, best=[1] * 5, near=[1.4] * 5, far=[2] * 5)
        self.assertEqual([len(result.samples[rival]) for rival in result.row.rivals], [5, 5, HEATS])

    def test_a_target_is_not_met_by_a_rival_failing(self) -> None:
        result = play(Unit.TIME, 1, [1, 1], rival=[2])
        self.assertIsNone(result.met())
        self.assertEqual(list(result.failures.values()), ["it has crashed"])

    def test_a_baseline_runs_belays_own_probe_from_its_build(self) -> None:
        row = Row("row", "work", Unit.TIME, "shm", Entrant("Belay", ByBuild(), "figure"))
        result = Result(against_baseline(row, Path("old")))
        play_round(1, [result], setup())
        self.assertEqual(result.ratio(result.row.rivals[0]).median, 0.25)

    def test_a_run_too_short_to_count_is_repeated(self) -> None:
        self.assertEqual(Steady().run(setup()), {"count": 1000})


if __name__ == "__main__":
    unittest.main()
