"""The half of the connector that moves one rank's blocks. It reports them only when safe to reuse."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .. import kv
from .._errors import Error
from .._memory import adopt
from ._heads import HEAD_AXIS, by_block_and_head, heads_of, shares_for
from ._plan import Load, Offer, Plan
from ._scheduler import logger
from ._settings import Places, Settings, Shape

# An idle vLLM takes no further step, so this one waits a little for the fences of what it has aborted.
_SECONDS_FOR_FENCES = 0.005
# While it waits for loads it takes steps without a pause, and would keep a core from the engine.
_SECONDS_OF_AN_IDLE_STEP = 0.0005


@dataclass
class _Loading:
    load: Load
    transfers: set[kv.Transfer] = field(default_factory=set)
    failed: bool = False
    aborted: bool = False


@dataclass
class Reports:
    sent: set[str] = field(default_factory=set)
    received: set[str] = field(default_factory=set)


class Worker:
    def __init__(self, settings: Settings, shape: Shape, places: Places, rank: int) -> None:
        self._settings = settings
        self._shape = shape
        self._rank = rank
        self.engine = places.open_engine(rank)
        self._grants: dict[str, kv.Grant] = {}
        self._loading: dict[str, _Loading] = {}
        self._requests: dict[kv.Job, str] = {}
        self._reports = Reports()
        self._invalid_blocks: set[int] = set()
        self._idle = False
        self._aborted: list[kv.Job] = []

    def register(self, caches: Mapping[str, Any], blocks: int | None, latent: bool) -> None:
        if not all(hasattr(cache, "untyped_storage") for cache in caches.values()):
            raise ValueError(
                "BelayConnector moves only the caches of attention layers, and this model has others"
            )
        # Layers may share a tensor. Or they may share a storage, which a device should register once.
        tensors = {(cache.data_ptr(), cache.shape): cache for _, cache in sorted(caches.items())}.values()
        self._storages = [adopt(tensor.new_empty(0).set_(tensor.untyped_storage())) for tensor in tensors]
        views = [by_block_and_head(tensor, self._shape, blocks, latent) for tensor in tensors]
        heads = len(heads_of(self._rank, self._shape.ranks, self._shape.heads))
        self._heads_are_known = all(view.shape[HEAD_AXIS] == heads for view in views)
        self._pool = self.engine.register(views)

    def carry_out(self, plan: Plan) -> None:
        self._idle = plan.idle
        for offer in plan.offers:
            self._offer(offer)
        for load in plan.loads:
            self._load(load)
        for name in plan.aborts:
            self._abort(name)
        if self._rank == 0:
            for ticket in plan.releases:
                with contextlib.suppress(ValueError):
                    self.engine.decline(ticket)

    def take_reports(self) -> Reports:
        deadline = time.monotonic() + (_SECONDS_FOR_FENCES if self._idle else 0)
        while self._aborted:
            self._aborted.pop().wait(deadline - time.monotonic())
        for job in self.engine.poll(_SECONDS_OF_AN_IDLE_STEP if self._idle and self._requests else 0):
            name = self._requests.pop(job)
            if isinstance(job, kv.Transfer):
                self._on_transfer(self._loading[name], job)
            else:
                self._on_grant(name, job)
        reports, self._reports = self._reports, Reports()
        return reports

    def take_invalid_blocks(self) -> set[int]:
        blocks, self._invalid_blocks = self._invalid_blocks, set()
        return blocks

    def _offer(self, offer: Offer) -> None:
        grant = self._pool.grant(offer.blocks, lifetime=self._settings.lifetime, id=offer.ids[self._rank])
        self._grants[offer.request] = grant
        self._requests[grant] = offer.request

    def _on_grant(self, name: str, grant: kv.Grant) -> None:
        del self._grants[name]
        if grant.outcome == "expired":
            logger.warning("No decoder came for request %s within %g s", name, self._settings.lifetime)
        self._reports.sent.add(name)

    def _load(self, load: Load) -> None:
        loading = self._loading[load.request] = _Loading(load)
        try:
            if len(load.tickets) != self._shape.ranks and not self._heads_are_known:
                raise ValueError(
                    "its layers differ in their heads, so the servers need the same number of ranks"
                )
            for share in shares_for(self._rank, self._shape, len(load.tickets)):
                # The prefiller cannot know how many ranks will come, so none claims. We decline later.
                transfer = self._pool.read(
                    load.tickets[share.rank],
                    load.blocks,
                    self._settings.timeout,
                    positions=range(load.skipped, load.skipped + len(load.blocks)),
                    remote_part=share.remote_part,
                    local_part=share.local_part,
                    last=False,
                )
                loading.transfers.add(transfer)
                self._requests[transfer] = load.request
        except (Error, ValueError) as error:
            self._fail(loading, str(error))
            self._report_if_over(loading)

    def _abort(self, name: str) -> None:
        if grant := self._grants.get(name):
            grant.revoke()
            self._aborted.append(grant)
        if loading := self._loading.get(name):
            loading.aborted = True
            self._fail(loading, "it was aborted")
            self._aborted += loading.transfers

    def _on_transfer(self, loading: _Loading, transfer: kv.Transfer) -> None:
        loading.transfers.remove(transfer)
        if transfer.outcome != "completed":
            self._fail(loading, f"{transfer.outcome} ({transfer.error})")
        self._report_if_over(loading)

    def _fail(self, loading: _Loading, cause: str) -> None:
        if not loading.failed and not loading.aborted:
            logger.warning("Could not load request %s: %s", loading.load.request, cause)
        loading.failed = True
        for transfer in loading.transfers:
            transfer.cancel()

    def _report_if_over(self, loading: _Loading) -> None:
        if loading.transfers:
            return
        load = self._loading.pop(loading.load.request).load
        self._reports.received.add(load.request)
        if load.receipt is not None and not loading.failed:
            self._reports.received.add(load.receipt)
        if load.receipt is None and loading.failed and not loading.aborted:
            self._invalid_blocks.update(load.blocks)
