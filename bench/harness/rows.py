"""Everything that is measured, with its target."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from .model import Entrant, Row, Unit
from .probes import BelayPerf, FiPingpong, InOtherBuild, OwnProbe, PythonProbe, Ucx, UcxPerftest

KIB = 1 << 10
MIB = 1 << 20
PLOTTED_SIZES = (8, 128, 2 * KIB, 16 * KIB, 128 * KIB, MIB)

MESSAGE_LATENCY_TESTS = ("tag_lat", "ucp_am_lat", "stream_lat")
MESSAGE_RATE_TESTS = ("tag_bw", "ucp_am_bw", "stream_bw")
# Over TCP, UCX moves bulk data faster as a message than as a put, so both are a write's rivals.
BULK_TESTS = {"write": ("ucp_put_bw", *MESSAGE_RATE_TESTS), "read": ("ucp_get",)}


@dataclass(frozen=True)
class Peers:
    ucx: Sequence[Ucx]
    fi_pingpong: Path | None

    def newest_ucx(self) -> Ucx | None:
        return max(self.ucx, key=lambda ucx: [*map(int, re.findall(r"\d+", ucx.version))], default=None)

    def ucx_tests(self, transport: str, tests: Sequence[str], size: int, figure: str) -> list[Entrant]:
        lanes = "posix,cma" if transport == "shm" else "tcp"
        return [
            Entrant(f"UCX {ucx.version} {test}", UcxPerftest(ucx, lanes, test, size), figure)
            for ucx in self.ucx
            for test in tests
        ]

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


def _latency(peers: Peers, transport: str, size: int, tests: Sequence[str] = MESSAGE_LATENCY_TESTS) -> Row:
    limit: Entrant | None = _limit("socket", "socket-latency", size, "latency")
    if transport == "shm":
        limit = _limit("cache line", "cache-line", size, "latency") if size <= 8 else None
    belay = Entrant("Belay", BelayPerf(transport, "send", size), "latency")
    rivals = peers.ucx_tests(transport, tests, size, "latency")
    return Row(
        f"{transport}.latency", f"{_bytes(size)} message, one way", Unit.TIME, transport, belay, rivals, limit
    )


def _rate(peers: Peers, transport: str) -> Row:
    belay = Entrant("Belay", BelayPerf(transport, "send", 8), "rate")
    rivals = peers.ucx_tests(transport, MESSAGE_RATE_TESTS, 8, "rate")
    return Row(f"{transport}.rate", "8-byte messages, 64 in flight", Unit.RATE, transport, belay, rivals)


def _bulk(peers: Peers, transport: str, operation: str, size: int, tests: Sequence[str] = ()) -> Row:
    label, probe = ("memcpy", "memcpy") if transport == "shm" else ("socket", "socket-stream")
    belay = Entrant("Belay", BelayPerf(transport, operation, size), "bandwidth")
    rivals = peers.ucx_tests(transport, tests or BULK_TESTS[operation], size, "bandwidth")
    limit = _limit(label, probe, size, "bandwidth")
    return Row(
        f"{transport}.{operation}",
        f"{_bytes(size)} {operation}",
        Unit.BANDWIDTH,
        transport,
        belay,
        rivals,
        limit,
    )


def _against_peers(peers: Peers) -> Iterator[Row]:
    yield replace(_latency(peers, "shm", 8), target=0.95)
    yield replace(_rate(peers, "shm"), target=1.25)
    yield replace(_bulk(peers, "shm", "write", MIB), target=1)
    yield replace(_bulk(peers, "shm", "read", MIB), target=1)
    yield replace(_latency(peers, "tcp", 8), target=1.05)
    yield replace(_rate(peers, "tcp"), target=10)
    yield replace(_bulk(peers, "tcp", "write", MIB), target=1)
    yield replace(_bulk(peers, "tcp", "read", MIB), target=3)
    yield replace(_latency(peers, "ucx", 8), target=1.15)
    yield replace(_bulk(peers, "ucx", "write", MIB), target=0.9)
    yield replace(_bulk(peers, "ucx", "read", MIB), target=0.9)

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
    if ucx := peers.newest_ucx():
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
    for size in PLOTTED_SIZES:
        latency = _latency(peers, transport, size, MESSAGE_LATENCY_TESTS[:2])
        for row in (latency, _bulk(peers, transport, "write", size, BULK_TESTS["write"][:2])):
            yield replace(row, name=f"plot.{row.name}.{size}", size=size)


def all_rows(peers: Peers, scale: float) -> list[Row]:
    """`scale` multiplies the counts of pages, connections and the like."""
    rows = list(_against_peers(peers))
    rows += [row for transport in ("shm", "tcp") for row in _against_itself(transport, scale)]
    rows += [row for transport in ("shm", "tcp") for row in _python(transport)]
    rows += [row for transport in ("shm", "tcp") for row in _engine(peers, transport, scale)]
    return rows + [row for transport in ("shm", "tcp") for row in _by_size(peers, transport)]


def against_baseline(row: Row, build: Path) -> Row:
    """The same work, with another build of Belay as the only rival."""
    baseline = Entrant("baseline", InOtherBuild(row.belay.probe, build / "bin"), row.belay.figure)
    return Row(row.name, row.title, row.unit, row.transport, row.belay, [baseline])
