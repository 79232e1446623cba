"""How long the KV engine keeps a Python program waiting.

usage: kv_latency.py TRANSPORT BLOCKS SECONDS
"""

import os
import statistics
import sys
import time
from typing import Any

import numpy as np
from python_probe import HOST, Pipe, report, with_peer

from belay import kv

LAYERS = 32
FEWEST_SAMPLES = 20


def pool_of(engine: kv.Engine, blocks: int) -> kv.Pool:
    """Room for two requests. Each block is two pieces of 1 KiB in each layer."""
    return engine.register([np.ones((2, 2 * blocks, 512), np.float16) for _ in range(LAYERS)], block_axis=1)


def scattered(blocks: int) -> list[Any]:
    order = np.random.default_rng(os.getpid()).permutation(2 * blocks)
    return [order[:blocks].tolist(), order[blocks:].tolist()]


def decode(pipe: Pipe, transport: str, blocks: int, cpus: set[int]) -> None:
    """Reads each pair of tickets, and answers with how long the first call took."""
    os.sched_setaffinity(0, cpus)
    pool, targets = pool_of(kv.Engine(f"{transport}://{HOST}:0"), blocks), scattered(blocks)
    while True:
        tickets = pipe.recv()
        start = time.perf_counter()
        first = pool.read(tickets[0], targets[0], timeout=60)
        call = time.perf_counter() - start
        second = pool.read(tickets[1], targets[1], timeout=60)
        pipe.send((call, first.wait(), second.wait()))


def main(transport: str, blocks: int, seconds: float) -> None:
    # An engine's thread needs a core besides its caller's, so these processes are not pinned.
    cpus = os.sched_getaffinity(0)
    with with_peer(lambda pipe: decode(pipe, transport, blocks, cpus)) as (pipe, _):
        os.sched_setaffinity(0, cpus)
        with kv.Engine(f"{transport}://{HOST}:0") as engine:
            pool, sources = pool_of(engine, blocks), scattered(blocks)
            calls: list[float] = []
            revokes: list[float] = []
            end = time.monotonic() + seconds
            while time.monotonic() < end or len(calls) < FEWEST_SAMPLES:
                revoked, other = (pool.grant(each) for each in sources)
                pipe.send((revoked.ticket, other.ticket))
                time.sleep(0.01 + 0.001 * (len(calls) % 10))  # Both transfers are under way by then.
                start = time.perf_counter()
                revoked.revoke()
                revoked.wait()
                revokes.append(time.perf_counter() - start)
                call, _, outcome = pipe.recv()
                if outcome != "completed":
                    sys.exit(f"the other transfer was {outcome}")
                calls.append(call)
    report("call", statistics.median(calls))
    report("revoke", statistics.quantiles(revokes, n=20, method="inclusive")[-1])


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), float(sys.argv[3]))
