"""Buffers in the memory of NVIDIA GPUs. belay.adopt() takes a GPU's tensor as it does any other."""

from __future__ import annotations

from dataclasses import dataclass

from . import _native
from ._memory import Memory, adopt, stream_address
from ._native import Buffer

__all__ = ["Device", "after_stream", "allocate", "devices"]


@dataclass(frozen=True)
class Device:
    """A GPU that this process can see. `gpudirect` says whether an RDMA device may reach its memory."""

    index: int
    name: str
    pci_address: str
    memory: int
    gpudirect: bool
    dma_buf: bool


def devices() -> list[Device]:
    """Lists the GPUs. Raises "unsupported" without CUDA's driver."""
    return [Device(*fields) for fields in _native.list_gpus()]


def allocate(size: int, device: int = 0) -> Buffer:
    """Returns zeroed memory of a GPU. No pool is behind this, so allocate much at once, and slice it."""
    return _native.allocate_on_gpu(size, device)


def after_stream(memory: Memory, stream: object = None) -> Buffer:
    """Returns the same memory. Any use of it starts after the work that is on `stream` now.

    `stream` is PyTorch's, CuPy's or any with `__cuda_stream__`. None is CUDA's default stream.
    """
    return _native.after_stream(adopt(memory), 0 if stream is None else stream_address(stream))
