"""Everything that is measured, with its target."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from .model import Entrant, Row, Unit
from .probes import BelayPerf, Duel, FiPingpong, InOtherBuild, OwnProbe, PythonProbe, Ucx

KIB = 1 << 10
MIB = 1 << 20
PLOTTED_SIZES = (8, 128, 2 * KIB, 16 * KIB, 128 * KIB, MIB)

# The most that Belay's time may be of UCX's, by size. Among the sizes are those that suit UCX best: it has
# shorter ways up to 92 bytes on shm, and up to 16 KiB on tcp, and comes closest for a write of 512 bytes.
DUELS: dict[tuple[str, str], dict[int, float | None]] = {
    ("shm", "latency"): {8: 0.95, 64: 0.95, 92: 0.95, 256: 0.95, 4 * KIB: 0.95, 64 * KIB: 0.6, MIB: 0.6},
    ("shm", "consumed"): {256: None, 4 * KIB: None, 64 * KIB: None},
    ("shm", "stream"): {8: 0.8, 64: 0.8, 92: 0.8, 256: 0.8, 4 * KIB: 0.8, 64 * KIB: 0.95, MIB: 0.95},
    ("shm", "write"): {8: 1, 512: 1, 4 * KIB: 1, 64 * MIB: 0.6},
    ("shm", "pages"): {4 * KIB: 0.5, 32 * KIB: 0.4},
    ("tcp", "latency"): {8: 0.95, 4 * KIB: 0.95},
    ("tcp", "stream"): {8: 0.02, 16 * KIB: 0.3, MIB: 0.3},
    ("tcp", "write"): {MIB: 0.85},
    ("tcp", "read"): {MIB: 0.3},
    ("tcp", "pages"): {32 * KIB: 0.6},
    ("ucx", "latency"): {8: 1.15},
    ("ucx", "write"): {MIB: 1.1},
    ("ucx", "read"): {MIB: 1.1},
}
# Here it is the machine that keeps Belay near its target, or from it.
BARE_DUELS = (
    ("shm", "pages", 4 * KIB),
    ("tcp", "stream", 16 * KIB),
    ("tcp", "write", MIB),
    ("tcp", "pages", 32 * KIB),
)
TITLES = {
    "latency": "{} message, one way",
    "consumed": "{} message, one way, and read",
    "stream": "{} message, 32 in flight",
    "write": "{} write",
    "read": "{} read",
    "pages": "64 MiB in {} pages",
}


@dataclass(frozen=True)
class Peers:
    ucx: Ucx | None
    fi_pingpong: Path | None

    def libfabric(self, size: int, figure: str) -> list[Entrant]:
        if self.fi_pingpong is None:
            return []
        # Its own TCP provider is "net" in 1.17, and "tcp" later.
        return [
            Entrant(f"fi_pingpong {name}", FiPingpong(self.fi_pingpong, name, size), figure)
            for name in ("net", "tcp")
        ]


def _bytes(size: int) -> str:
    return f"{size // MIB} MiB" if size >= MIB else f"{size // KIB} KiB" if size >= KIB else f"{size}-byte"


def _limit(label: str, probe: str, size: int, figure: str) -> Entrant:
    return Entrant(label, OwnProbe("belay_limits", (probe, size)), figure)


def _duel(ucx: Ucx, transport: str, work: str, size: int, unit: Unit = Unit.TIME) -> Row:
    duel, suffix = Duel(ucx, work, transport, size), "" if unit is Unit.TIME else "-bandwidth"
    belay, rival = (
        Entrant("Belay", duel, f"belay{suffix}"),
        Entrant(f"UCX {ucx.version}", duel, f"ucx{suffix}"),
    )
    limit = None
    if unit is Unit.BANDWIDTH:
        label, probe = ("memcpy", "memcpy") if transport == "shm" else ("socket", "socket-stream")
        limit = _limit(label, probe, size, "bandwidth")
    elif work == "latency" and transport != "shm":
        limit = _limit("socket", "socket-latency", size, "latency")
    elif work == "latency" and size <= 8:
        limit = _limit("cache line", "cache-line", size, "latency")
    return Row(
        f"{transport}.{work}.{size}",
        TITLES[work].format(_bytes(size)),
        unit,
        transport,
        belay,
        [rival],
        limit,
    )


def _against_peers(peers: Peers) -> Iterator[Row]:
    if peers.ucx:
        for (transport, work), targets in DUELS.items():
            yield from (
                replace(_duel(peers.ucx, transport, work, size), target=most)
                for size, most in targets.items()
            )
        for transport, work, size in BARE_DUELS:
            duel = Duel(peers.ucx, f"bare-{work}", transport, size)
            belay, bare = Entrant("Belay", duel, "beside-bare"), Entrant("a bare copy", duel, "bare")
            name, title = f"{transport}.bare.{work}", TITLES[work].format(_bytes(size))
            yield Row(name, title, Unit.TIME, transport, belay, [bare], target=1.1)

    # fi_pingpong gives only a mean, and has one transfer in flight.
    ping = Entrant("Belay", BelayPerf("ofi", "send", 8), "mean-latency")
    rivals = peers.libfabric(8, "mean-latency")
    yield Row("ofi.latency", "8-byte message, one way, mean", Unit.TIME, "ofi", ping, rivals, target=1.15)
    write = Entrant("Belay", BelayPerf("ofi", "write", MIB, in_flight=1), "bandwidth")
    rivals = peers.libfabric(MIB, "bandwidth")
    yield Row("ofi.write", "1 MiB write, one at a time", Unit.BANDWIDTH, "ofi", write, rivals, target=0.9)


def _against_itself(transport: str, scale: float) -> Iterator[Row]:
    def scenario(
        name: str, title: str, unit: Unit, count: int, figure: str, baseline: str = "", label: str = ""
    ) -> Row:
        probe = OwnProbe("belay_scenarios", (name, transport, count))
        rivals = [Entrant(label or baseline, probe, baseline)] if baseline else []
        return Row(f"{transport}.{name}", title, unit, transport, Entrant("Belay", probe, figure), rivals)

    def beside(row: Row, figure: str, title: str, unit: Unit) -> Row:
        return Row(f"{row.name}.{figure}", title, unit, transport, replace(row.belay, figure=figure))

    pages, many = max(1, round(16384 * scale)), max(1, round(1000 * scale))
    kv = scenario(
        "kv", f"{pages:,} pages lent, written, revoked", Unit.BANDWIDTH, pages, "scattered", "contiguous"
    )
    yield replace(kv, target=0.8)
    yield beside(kv, "lend-and-revoke", "of that, lend and revoke", Unit.TIME)
    yield replace(scenario("rpc", "empty call", Unit.TIME, 1, "call", "round-trip", "round trip"), target=1.5)
    yield replace(scenario("idle", "idle worker", Unit.SHARE, 1, "share"), ceiling=0.01)

    crowded = scenario("connections", f"one way, among {many:,} idle", Unit.TIME, many, "crowded", "alone")
    yield replace(crowded, target=1.2)
    memory = beside(crowded, "resident", "each idle connection", Unit.MEMORY)
    yield replace(memory, ceiling=256 * KIB if transport == "shm" else 64 * KIB)

    # Blocking is what suits a shared core, so adaptive polling should come near it.
    adaptive = BelayPerf(transport, "send", 8, one_core=True)
    belay = Entrant("Belay", adaptive, "mean-latency")
    blocking = Entrant("blocking", replace(adaptive, polling="blocking"), "mean-latency")
    yield Row(f"{transport}.one-core", "one way, mean, on one core", Unit.TIME, transport, belay, [blocking])

    for name in ("operations", "segments", "leases", *(["timers"] if transport == "shm" else [])):
        row = scenario(name, f"{10 * many:,} {name}", Unit.TIME, many, "many", "few", f"{many:,} {name}")
        yield replace(row, name=f"{transport}.scale.{name}", target=12)  # about ten, with room for noise


def _python(transport: str) -> Iterator[Row]:
    name = f"{transport}.python"
    trips = PythonProbe("binding.py", ("round-trip", transport))
    belay, streams = Entrant("Belay", trips, "belay"), Entrant("asyncio's streams", trips, "streams")
    target = 0.5 if transport == "shm" else 1
    yield Row(f"{name}.round-trip", "8 bytes and back", Unit.TIME, transport, belay, [streams], target=target)

    array = Entrant("Belay", PythonProbe("binding.py", ("array", transport)), "bandwidth")
    in_cpp = Entrant("C++", BelayPerf(transport, "write", 64 * MIB, in_flight=1), "bandwidth")
    yield Row(
        f"{name}.array", "64 MiB array, written", Unit.BANDWIDTH, transport, array, [in_cpp], target=0.95
    )


def _engine(peers: Peers, transport: str, scale: float) -> Iterator[Row]:
    name, tokens = f"{transport}.engine", max(1, round(4096 * scale))
    if ucx := peers.ucx:
        duel = OwnProbe("belay_duel", ("engine", transport, tokens), ucx.libraries)
        for ours, rival, label, target in (
            ("scattered", "contiguous", "contiguous", 0.9),
            ("belay", "ucx", f"UCX {ucx.version}", 1),
        ):
            belay, rivals = Entrant("Belay", duel, ours), [Entrant(label, duel, rival)]
            yield Row(
                f"{name}.{rival}",
                f"{tokens:,} tokens",
                Unit.BANDWIDTH,
                transport,
                belay,
                rivals,
                target=target,
            )

    blocks = max(1, round(1875 * scale))
    waits = PythonProbe("kv_latency.py", (transport, blocks))
    for figure, title, ceiling in (
        ("call", f"a call for {64 * blocks:,} pieces", 200e-6),
        ("revoke", "a revoke under load", 5e-3),
    ):
        yield Row(
            f"{name}.{figure}", title, Unit.TIME, transport, Entrant("Belay", waits, figure), ceiling=ceiling
        )


def _by_size(peers: Peers, transport: str) -> Iterator[Row]:
    if peers.ucx:
        for size, (work, unit) in product(PLOTTED_SIZES, (("latency", Unit.TIME), ("write", Unit.BANDWIDTH))):
            row = _duel(peers.ucx, transport, work, size, unit)
            yield replace(row, name=f"plot.{row.name}", size=size)


def all_rows(peers: Peers, scale: float) -> list[Row]:
    """`scale` multiplies the counts of pages, connections and the like."""
    rows = list(_against_peers(peers))
    rows += [row for transport in ("shm", "tcp") for row in _against_itself(transport, scale)]
    rows += [row for transport in ("shm", "tcp") for row in _python(transport)]
    rows += [row for transport in ("shm", "tcp") for row in _engine(peers, transport, scale)]
    return rows + [row for transport in ("shm", "tcp") for row in _by_size(peers, transport)]


def against_baseline(row: Row, build: Path) -> Row:
    """The same work, with another build of Belay as the only rival."""
    belay, unit = row.belay, row.unit
    # Every release has `belay perf`, but not the duel.
    if isinstance(duel := belay.probe, Duel) and duel.work in ("latency", "stream", "write", "read"):
        operation = "send" if duel.work in ("latency", "stream") else duel.work
        if unit is Unit.TIME and duel.work == "stream":
            unit = Unit.RATE
        figure = {Unit.TIME: "latency", Unit.RATE: "rate", Unit.BANDWIDTH: "bandwidth"}[unit]
        belay = Entrant("Belay", BelayPerf(duel.transport, operation, duel.size, in_flight=32), figure)
    baseline = Entrant("baseline", InOtherBuild(belay.probe, build / "bin"), belay.figure)
    return Row(row.name, row.title, unit, row.transport, belay, [baseline])
