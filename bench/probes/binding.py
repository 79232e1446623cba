"""The Python package, against asyncio's own streams in the same two processes.

usage: binding.py round-trip|array TRANSPORT SECONDS
"""

import asyncio
import statistics
import sys
import time
from collections.abc import Awaitable, Callable

import numpy as np
from python_probe import HOST, Pipe, report, with_peer

import belay

SMALL = bytes(8)
TRIPS_PER_LAP = 64
ARRAY_SIZE = 64 << 20

Lap = Callable[[], Awaitable[object]]


async def serve(pipe: Pipe, transport: str) -> None:
    async def echo_stream(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while data := await reader.read(len(SMALL)):
            writer.write(data)

    streams = await asyncio.start_server(echo_stream, HOST, 0)
    listener = belay.listen(f"{transport}://{HOST}:0")
    pipe.send((listener.address, streams.sockets[0].getsockname()[1]))
    connection = await listener.accept()
    while True:
        await connection.send(await connection.receive())


async def medians(laps: dict[str, Lap], seconds: float) -> dict[str, float]:
    """The laps take turns, so that whatever the host does to the processes, it does to all of them."""
    times: dict[str, list[float]] = {}
    for phase in (seconds / 4, seconds):
        times = {name: [] for name in laps}
        end = time.perf_counter() + phase * len(laps)
        while time.perf_counter() < end or not all(times.values()):
            for name, lap in laps.items():
                start = time.perf_counter()
                await lap()
                times[name].append(time.perf_counter() - start)
    return {name: statistics.median(each) for name, each in times.items()}


async def round_trip(connection: belay.Connection, port: int, seconds: float) -> None:
    reader, writer = await asyncio.open_connection(HOST, port)

    async def over_belay() -> None:
        for _ in range(TRIPS_PER_LAP):
            await connection.send(SMALL)
            await connection.receive()

    async def over_streams() -> None:
        for _ in range(TRIPS_PER_LAP):
            writer.write(SMALL)
            await reader.readexactly(len(SMALL))

    for name, lap in (await medians({"belay": over_belay, "streams": over_streams}, seconds)).items():
        report(name, lap / TRIPS_PER_LAP)


async def array(connection: belay.Connection, port: int, seconds: float) -> None:
    source = np.ones(ARRAY_SIZE, np.uint8)
    region = await connection.request_region(ARRAY_SIZE)
    times = await medians({"write": lambda: connection.write(source, region)}, seconds)
    report("bandwidth", ARRAY_SIZE / times["write"])


async def measure(pipe: Pipe, scenario: str, seconds: float) -> None:
    address, port = pipe.recv()
    await {"round-trip": round_trip, "array": array}[scenario](await belay.connect(address), port, seconds)


if __name__ == "__main__":
    scenario, transport, seconds = sys.argv[1:]
    with with_peer(lambda pipe: asyncio.run(serve(pipe, transport))) as (pipe, stop_peer):

        async def main() -> None:
            await measure(pipe, scenario, float(seconds))
            stop_peer()

        asyncio.run(main())
