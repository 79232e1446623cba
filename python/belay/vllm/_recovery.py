"""What older versions of vLLM leave undone. 0.10 even takes every finished load for a good one."""

from __future__ import annotations

import inspect
from typing import Any

from vllm.v1.core.sched.interface import SchedulerInterface
from vllm.v1.request import RequestStatus


class SchedulerRecovery:
    """Works on vLLM's scheduler, whose constructor must be the one that makes it."""

    def __init__(self) -> None:
        callers = (caller.frame.f_locals.get("self") for caller in inspect.stack(0))
        self._scheduler = next((each for each in callers if isinstance(each, SchedulerInterface)), None)

    def recompute(self, request: Any) -> None:
        if self._scheduler is None:
            raise RuntimeError("a load has failed, and BelayConnector has no scheduler to compute it instead")
        # The blocks are not in the prefix cache yet, so nobody else has seen them.
        self._scheduler.kv_cache_manager.free(request)
        request.status = RequestStatus.WAITING

    def forget(self, request: Any) -> None:
        """A later request with the same name would count as loaded before it was."""
        if self._scheduler is not None:
            self._scheduler.finished_recving_kv_req_ids.discard(request.request_id)

    def free_for_namesake(self, name: str) -> bool:
        """Frees a finished request's blocks if a new one has its name, which vLLM cannot do."""
        if (
            self._scheduler is None
            or (request := self._scheduler.requests.get(name)) is None
            or request.is_finished()
        ):
            return False
        self._scheduler.kv_cache_manager.free(request)
        return True
