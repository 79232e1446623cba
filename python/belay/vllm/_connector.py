"""vLLM's interface, from 0.10.2 on, over the connector's two halves."""

from __future__ import annotations

import importlib
import logging
from dataclasses import dataclass
from typing import Any

from vllm.distributed.kv_transfer.kv_connector.v1.base import (
    KVConnectorBase_V1,
    KVConnectorMetadata,
    KVConnectorRole,
)
from vllm.distributed.parallel_state import get_tensor_model_parallel_rank
from vllm.v1.request import RequestStatus

from .._log import logger
from ._plan import Plan
from ._recovery import SchedulerRecovery
from ._scheduler import Scheduler
from ._settings import Places, Settings, Shape
from ._worker import Worker

_HEARS_OF_FAILED_LOADS = hasattr(KVConnectorBase_V1, "get_block_ids_with_load_errors")
# The scheduler learnt to wait for the load of an aborted request before the interface got this method.
_FREES_ABORTED_LOADS = hasattr(KVConnectorBase_V1, "build_connector_worker_meta")


@dataclass
class Metadata(KVConnectorMetadata):  # type: ignore[misc]
    plan: Plan


class BelayConnector(KVConnectorBase_V1):  # type: ignore[misc]
    """Loads a prompt's cache from the server that computed it, and frees blocks once they are fenced."""

    def __init__(self, vllm_config: Any, role: Any, kv_cache_config: Any = None) -> None:
        super().__init__(vllm_config, role, *([] if kv_cache_config is None else [kv_cache_config]))
        transfer, parallel, model = (
            vllm_config.kv_transfer_config,
            vllm_config.parallel_config,
            vllm_config.model_config,
        )
        for name in (
            "pipeline_parallel_size",
            "decode_context_parallel_size",
            "prefill_context_parallel_size",
        ):
            if getattr(parallel, name, 1) != 1:
                raise ValueError(f"BelayConnector needs {name} to be 1")
        settings = Settings.read(transfer.kv_connector_extra_config)
        self._latent = model.use_mla
        self._blocks = None if kv_cache_config is None else kv_cache_config.num_blocks
        heads = 1 if self._latent else model.get_total_num_kv_heads()
        shape = Shape(vllm_config.cache_config.block_size, heads, parallel.tensor_parallel_size)
        replica = getattr(parallel, "data_parallel_index", parallel.data_parallel_rank)
        places = Places(settings, shape.ranks, replica, _address_of_this_host)
        if role == KVConnectorRole.SCHEDULER:
            recovery = SchedulerRecovery()
            self._scheduler = Scheduler(
                shape,
                places,
                transfer.engine_id,
                None if _HEARS_OF_FAILED_LOADS else recovery,
                _FREES_ABORTED_LOADS,
                recovery.free_for_namesake,
            )
        else:
            logger.parent = logging.getLogger("vllm")
            self._worker = Worker(settings, shape, places, get_tensor_model_parallel_rank())

    @classmethod
    def kv_cache_access(cls, kv_transfer_config: Any) -> Any:
        return importlib.import_module("vllm.config.kv_transfer").KVCacheAccess.REGISTERS

    @classmethod
    def supports_sleep_mode(cls, kv_transfer_config: Any) -> bool:
        return False

    # In the scheduler.

    def get_num_new_matched_tokens(self, request: Any, num_computed_tokens: int) -> tuple[int | None, bool]:
        tokens = self._scheduler.tokens_to_load(request, num_computed_tokens)
        return tokens, bool(tokens)

    def update_state_after_alloc(self, request: Any, blocks: Any, num_external_tokens: int) -> None:
        self._scheduler.on_allocated(request, blocks.get_block_ids()[0], num_external_tokens)

    def build_connector_meta(self, scheduler_output: Any) -> Metadata:
        return Metadata(self._scheduler.take_plan(idle=scheduler_output.total_num_scheduled_tokens == 0))

    def update_connector_output(self, connector_output: Any) -> None:
        sent = connector_output.finished_sending = set(connector_output.finished_sending or ())
        received = connector_output.finished_recving = set(connector_output.finished_recving or ())
        self._scheduler.on_reports(sent, received)

    def request_finished(self, request: Any, block_ids: list[int]) -> tuple[bool, dict[str, Any] | None]:
        ended_well = request.status in (RequestStatus.FINISHED_LENGTH_CAPPED, RequestStatus.FINISHED_STOPPED)
        return self._scheduler.on_finished(request, block_ids, aborted=not ended_well)

    # In each worker.

    def register_kv_caches(self, kv_caches: dict[str, Any]) -> None:
        self._worker.register(kv_caches, self._blocks, self._latent)

    def start_load_kv(self, forward_context: Any, **unused: Any) -> None:
        self._worker.carry_out(self._get_connector_metadata().plan)

    def get_finished(self, finished_req_ids: set[str]) -> tuple[set[str], set[str]]:
        reports = self._worker.take_reports()
        return reports.sent, reports.received

    def get_block_ids_with_load_errors(self) -> set[int]:
        return self._worker.take_invalid_blocks()

    def shutdown(self) -> None:
        if self.role == KVConnectorRole.WORKER:
            self._worker.engine.close()

    # Whole requests move between steps, so a forward pass has nothing to wait for.

    def wait_for_layer_load(self, layer_name: str) -> None:
        pass

    def save_kv_layer(self, layer_name: str, kv_layer: Any, attn_metadata: Any, **unused: Any) -> None:
        pass

    def wait_for_save(self) -> None:
        pass


def _address_of_this_host() -> str:
    utilities = importlib.import_module("vllm.utils")
    if not hasattr(utilities, "get_ip"):
        utilities = importlib.import_module("vllm.utils.network_utils")
    return str(utilities.get_ip())
