"""A KV connector for vLLM, for prefill and decode on different servers. docs/vllm.md is its manual.

--kv-transfer-config '{"kv_connector": "BelayConnector", "kv_connector_module_path": "belay.vllm",
                       "kv_role": "kv_both"}'
"""

from typing import Any

__all__ = ["BelayConnector"]


# The connector's two halves can be imported, and tested, without vLLM.
def __getattr__(name: str) -> Any:
    if name != "BelayConnector":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ._connector import BelayConnector

    return BelayConnector
