"""What the scheduler tells the workers in one step, and what they tell it."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Offer:
    """The prefiller holds a finished request's blocks, under one id for each rank."""

    request: str
    ids: list[str]
    blocks: list[int]


@dataclass(frozen=True)
class Load:
    """The decoder fills `blocks` from the offer's, from its block `skipped` on."""

    request: str
    tickets: list[str]
    blocks: list[int]
    skipped: int
    # vLLM 0.10 passes on only the names that every rank gives. A rank gives this one if it succeeds.
    receipt: str | None


@dataclass
class Plan:
    offers: list[Offer] = field(default_factory=list)
    loads: list[Load] = field(default_factory=list)
    aborts: list[str] = field(default_factory=list)
    """The requests whose offer or load is to end now."""
    releases: list[str] = field(default_factory=list)
    """The tickets that no rank needs any more."""
    idle: bool = False
    """Whether the step has no forward pass to delay."""
