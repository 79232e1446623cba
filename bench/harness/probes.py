"""The programs that measure. One run of a probe gives named figures, in seconds, bytes and counts."""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from . import machine
from .machine import HOST, ProgramFailed

Figures = dict[str, float]

PYTHON = "../python/python"  # From the folder of the programs.


@dataclass
class Setup:
    """What every probe of a run shares."""

    programs: Path
    cpus: tuple[int, int]
    seconds: float
    # For tools that take a count rather than a time: the seconds per iteration that each last showed.
    paces: dict["Probe", float] = field(default_factory=dict)


def _loading_from(libraries: Path | None) -> dict[str, str]:
    return {"LD_LIBRARY_PATH": str(libraries)} if libraries else {}


class Probe(ABC):
    """Equal probes are run once a round, however many rows use them."""

    @abstractmethod
    def run(self, setup: Setup) -> Figures:
        """Raises ProgramFailed."""


@dataclass(frozen=True)
class BelayPerf(Probe):
    transport: str
    operation: str
    size: int
    in_flight: int = 64
    polling: str = "adaptive"
    one_core: bool = False

    def run(self, setup: Setup) -> Figures:
        command = [str(setup.programs / "belay"), "perf", "--json", f"--duration={setup.seconds:f}"]
        command += [f"--transport={self.transport}", f"--operation={self.operation}", f"--size={self.size}"]
        command += [f"--in-flight={self.in_flight}", f"--polling={self.polling}"]
        (result,) = json.loads(machine.run(command, setup.cpus[:1] if self.one_core else setup.cpus))[
            "results"
        ]
        return {
            "latency": result["latency_ns"]["p50"] / 1e9,
            "mean-latency": result["latency_ns"]["mean"] / 1e9,
            "rate": result["operations_per_second"],
            "bandwidth": result["bytes_per_second"],
        }


@dataclass(frozen=True)
class OwnProbe(Probe):
    """One of the programs in probes/."""

    program: str
    arguments: tuple[str | int, ...]
    libraries: Path | None = None

    def run(self, setup: Setup) -> Figures:
        command = [str(setup.programs / self.program), *map(str, self.arguments), f"{setup.seconds:f}"]
        lines = machine.run(command, setup.cpus, _loading_from(self.libraries)).splitlines()
        return {name: float(value) for name, value in map(str.split, lines)}


@dataclass(frozen=True)
class Ucx:
    """The UCX that belay_duel runs with: the one in `libraries`, or else the one that it was built with."""

    version: str
    libraries: Path | None

    @staticmethod
    def find(prefix: Path | None, setup: Setup) -> "Ucx | None":
        libraries = prefix / "lib" if prefix else None
        try:
            command = [str(setup.programs / "belay_duel"), "version"]
            return Ucx(machine.run(command, setup.cpus, _loading_from(libraries)).strip(), libraries)
        except ProgramFailed:
            return None


@dataclass(frozen=True)
class Duel(Probe):
    """Belay and UCX, by turns in the same two processes."""

    ucx: Ucx
    work: str
    transport: str
    size: int

    def run(self, setup: Setup) -> Figures:
        times = OwnProbe("belay_duel", (self.work, self.transport, self.size), self.ucx.libraries).run(setup)
        return times | {f"{who}-bandwidth": self.size / time for who, time in times.items()}


@dataclass(frozen=True)
class PythonProbe(Probe):
    """One of the scripts in probes/, with the build's Python package."""

    script: str
    arguments: tuple[str | int, ...]

    @staticmethod
    def can_run(setup: Setup) -> bool:
        return (setup.programs / PYTHON).exists()

    def run(self, setup: Setup) -> Figures:
        script = Path(__file__).parent.parent / "probes" / self.script
        return OwnProbe(PYTHON, (str(script), *self.arguments)).run(setup)


@dataclass(frozen=True)
class InOtherBuild(Probe):
    """One of Belay's own probes, run with the programs of another build."""

    probe: Probe
    programs: Path

    def run(self, setup: Setup) -> Figures:
        return self.probe.run(replace(setup, programs=self.programs))


class CountingProbe(Probe):
    """A tool that is told how many iterations to do. Short runs find how many fill the time."""

    FEWEST_ITERATIONS = 8

    @abstractmethod
    def iterate(self, count: int, cpus: Sequence[int]) -> tuple[Figures, float]:
        """Its figures, and the seconds that an iteration took."""

    def run(self, setup: Setup) -> Figures:
        while True:
            pilot = self not in setup.paces  # whose few iterations may be all start-up
            pace = setup.paces.get(self, setup.seconds)
            count = max(self.FEWEST_ITERATIONS, round(setup.seconds / pace))
            figures, setup.paces[self] = self.iterate(count, setup.cpus)
            # Each further try has at least three times the count, so this ends.
            if not pilot and count * setup.paces[self] >= setup.seconds / 3:
                return figures


def _columns(output: str, first_heading: str, separator: str | None) -> dict[str, str]:
    """The last line of a tool's table, by heading."""
    lines = output.strip().splitlines()
    headings = [line for line in lines[:-1] if line.startswith(first_heading)]
    if not headings:
        raise ProgramFailed(f"there is no table of results in {output!r}")
    return dict(zip(headings[0].split(separator), lines[-1].split(separator), strict=False))


@dataclass(frozen=True)
class FiPingpong(CountingProbe):
    program: Path
    provider: str
    size: int

    def iterate(self, count: int, cpus: Sequence[int]) -> tuple[Figures, float]:
        port = machine.free_port()
        common = [
            str(self.program),
            "-p",
            self.provider,
            "-e",
            "rdm",
            "-d",
            "lo",
            "-S",
            str(self.size),
            "-I",
            str(count),
        ]
        output = machine.run_pair(
            [*common, "-B", str(port)], [*common, "-P", str(port), HOST], port, cpus, {}
        )
        latency = float(_columns(output, "bytes", None)["usec/xfer"]) / 1e6
        return {"mean-latency": latency, "bandwidth": self.size / latency}, 2 * latency
