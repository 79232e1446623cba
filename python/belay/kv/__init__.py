"""Moves the blocks of KV caches between processes, and never into a reused block.

There is one rule: a grant or a transfer has an outcome only when its blocks are safe to reuse.
"""

from ._engine import Engine, Part, Pool, new_id, ticket
from ._jobs import Grant, Job, Outcome, Transfer
from ._stats import Histogram, Stats

__all__ = [
    "Engine",
    "Grant",
    "Histogram",
    "Job",
    "Outcome",
    "Part",
    "Pool",
    "Stats",
    "Transfer",
    "new_id",
    "ticket",
]
