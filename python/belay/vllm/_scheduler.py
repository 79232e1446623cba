"""The half of the connector that decides what moves. It never touches the network."""

from __future__ import annotations

import array
import hashlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from .. import kv
from ._plan import Load, Offer, Plan
from ._settings import Places, Shape

# vLLM shows only the loggers under its own.
logger = logging.getLogger("vllm.belay")

_NULL_BLOCK = 0
_MOST_RANKS = 1024


class Request(Protocol):
    request_id: str
    prompt_token_ids: Sequence[int] | None
    num_computed_tokens: int
    kv_transfer_params: dict[str, Any] | None


class Recovery(Protocol):
    """What a vLLM that cannot be told of a failed load needs done to it."""

    def recompute(self, request: Request) -> None: ...
    def forget(self, request: Request) -> None: ...


@dataclass
class _Loading:
    request: Request
    load: Load
    aborted: bool = False


class Scheduler:
    def __init__(
        self,
        shape: Shape,
        places: Places,
        engine_id: str,
        recovery: Recovery | None,
        frees_aborted_loads: bool,
        free_for_namesake: Callable[[str], bool],
    ) -> None:
        self._shape = shape
        self._places = places
        self._engine_id = engine_id
        self._recovery = recovery
        self._frees_aborted_loads = frees_aborted_loads
        self._free_for_namesake = free_for_namesake
        self._plan = Plan()
        self._offered: set[str] = set()
        self._loading: dict[str, _Loading] = {}
        self._objections: dict[str, str | None] = {}

    def tokens_to_load(self, request: Request, computed: int) -> int | None:
        """None makes a request wait, for the blocks of an earlier one that a client gave the same name."""
        if request.request_id in self._offered:
            self._plan.aborts.append(request.request_id)
            return None
        if request.request_id in self._loading:
            return None
        if not _wants(request, "do_remote_prefill") or computed % self._shape.block_size != 0:
            return 0
        # vLLM asks again in every step for as long as it has no room.
        if request.request_id not in self._objections:
            self._objections[request.request_id] = self._objection_to(request)
        return (
            0
            if self._objections[request.request_id]
            else max(0, len(request.prompt_token_ids or ()) - computed)
        )

    def on_allocated(self, request: Request, blocks: list[int], tokens_to_load: int) -> None:
        if not _wants(request, "do_remote_prefill"):
            return
        if objection := self._objections.get(request.request_id):
            logger.warning(
                "Request %s is computed here instead of loaded, as %s", request.request_id, objection
            )
        tickets = self._take_tickets(request)
        if tokens_to_load == 0:
            self._plan.releases += tickets
            return
        prompt = len(request.prompt_token_ids or ())
        skipped = (prompt - tokens_to_load) // self._shape.block_size
        receipt = f"belay-loaded-{kv.new_id()}" if self._recovery else None
        load = Load(request.request_id, tickets, blocks[skipped : self._blocks_for(prompt)], skipped, receipt)
        self._loading[request.request_id] = _Loading(request, load)
        self._plan.loads.append(load)

    def on_finished(
        self, request: Request, blocks: list[int], aborted: bool
    ) -> tuple[bool, dict[str, Any] | None]:
        """Returns whether the blocks are still in use, and what a decoder needs to load them."""
        name = request.request_id
        # A request that we hold can still be aborted. Asynchronous scheduling even ends it twice.
        if name in self._offered:
            if aborted:
                self._plan.aborts.append(name)
            return True, None
        if loading := self._loading.get(name):
            if not loading.aborted:
                self._plan.aborts.append(name)
                self._plan.releases += loading.load.tickets
            loading.aborted = True
            return not self._frees_aborted_loads, None
        if self._recovery:
            self._recovery.forget(request)
        if _wants(request, "do_remote_prefill"):
            self._plan.releases += self._take_tickets(request)
        if aborted or not _wants(request, "do_remote_decode"):
            return False, None
        return self._offer(request, blocks)

    def on_reports(self, sent: set[str], received: set[str]) -> None:
        """Gets the requests that all ranks are done with, and changes the sets to what vLLM should act on."""
        self._offered -= sent
        for name in received & self._loading.keys():
            loading = self._loading.pop(name)
            succeeded = loading.load.receipt in received
            received.discard(loading.load.receipt or "")
            if not loading.aborted:
                self._plan.releases += loading.load.tickets
            if loading.aborted and not self._frees_aborted_loads:
                received.remove(name)
                sent.add(name)
            elif self._recovery and not succeeded:
                received.remove(name)
                self._recovery.recompute(loading.request)
        sent -= {name for name in sent if self._free_for_namesake(name)}

    def take_plan(self, idle: bool) -> Plan:
        plan, self._plan = self._plan, Plan()
        plan.idle = idle
        return plan

    def _offer(self, request: Request, blocks: list[int]) -> tuple[bool, dict[str, Any] | None]:
        prompt = request.prompt_token_ids or ()
        blocks = blocks[: self._blocks_for(len(prompt))]
        # A sliding window has let go of the blocks that it shows as null.
        if not prompt or request.num_computed_tokens < len(prompt) or _NULL_BLOCK in blocks:
            return False, None
        nonce = kv.new_id()
        offer = Offer(request.request_id, self._grant_ids(request, nonce, self._shape.ranks), blocks)
        self._offered.add(offer.request)
        self._plan.offers.append(offer)
        return True, {
            "do_remote_prefill": True,
            "do_remote_decode": False,
            "remote_block_ids": blocks,
            "remote_engine_id": self._engine_id,
            "remote_host": self._places.hosts[0],
            "remote_port": self._places.first_port,
            "tp_size": self._shape.ranks,
            "belay_tickets": self._places.tickets(offer.ids),
            "belay_nonce": nonce,
        }

    def _objection_to(self, request: Request) -> str | None:
        if not (tickets := _tickets_of(request)):
            return "its kv_transfer_params have no belay_tickets"
        if getattr(getattr(request, "sampling_params", None), "prompt_logprobs", None) is not None:
            return "it asks for the prompt's logprobs"
        ids = self._grant_ids(request, (request.kv_transfer_params or {}).get("belay_nonce"), len(tickets))
        if [ticket.partition("@")[0] for ticket in tickets] != ids:
            return "its tickets are for another prompt, adapter, block size or number of heads"
        return None

    def _grant_ids(self, request: Request, nonce: object, ranks: int) -> list[str]:
        """A grant's id says what it holds, as other blocks would give wrong tokens, and be cached."""
        adapter = getattr(getattr(request, "lora_request", None), "lora_name", None)
        media = [item.identifier for item in getattr(request, "mm_features", None) or ()]
        salt = getattr(request, "cache_salt", None)
        facts = (nonce, ranks, self._shape.block_size, self._shape.heads, adapter, media, salt)
        contents = hashlib.sha256(ascii(facts).encode())
        contents.update(array.array("q", request.prompt_token_ids or ()))
        return [
            hashlib.sha256(contents.digest() + rank.to_bytes(2)).hexdigest()[:32] for rank in range(ranks)
        ]

    def _take_tickets(self, request: Request) -> list[str]:
        # A request that is preempted later computes its prompt again, as the offer will have ended.
        assert request.kv_transfer_params is not None
        request.kv_transfer_params["do_remote_prefill"] = False
        self._objections.pop(request.request_id, None)
        return _tickets_of(request)

    def _blocks_for(self, tokens: int) -> int:
        return -(-tokens // self._shape.block_size)


def _wants(request: Request, what: str) -> bool:
    return isinstance(request.kv_transfer_params, dict) and bool(request.kv_transfer_params.get(what))


def _tickets_of(request: Request) -> list[str]:
    """They come from a client, so they may be anything."""
    tickets = (request.kv_transfer_params or {}).get("belay_tickets")
    well_formed = isinstance(tickets, list) and len(tickets) <= _MOST_RANKS
    return tickets if tickets and well_formed and all(isinstance(ticket, str) for ticket in tickets) else []
