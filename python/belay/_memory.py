"""Arrays as buffers."""

from __future__ import annotations

import contextlib
import sys
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from . import _native
from ._errors import ArgumentError, Error
from ._native import Buffer

if TYPE_CHECKING:
    from typing_extensions import Buffer as SupportsBuffer


class SupportsDLPack(Protocol):
    def __dlpack_device__(self) -> tuple[int, int]: ...


Memory: TypeAlias = "Buffer | SupportsBuffer | SupportsDLPack"
Payload: TypeAlias = "Memory | str"

# Bytes up to this size are copied, which is quicker than holding on to them.
_COPIED_SIZE = 16 << 10
_DLPACK_CUDA = 2
_LEGACY_DEFAULT_STREAM = 1


def adopt(array: Memory) -> Buffer:
    """Wraps contiguous memory that has the buffer protocol or DLPack, without a copy.

    The array's storage is kept for as long as a handle, a device or a peer can touch it. Work on a GPU's
    array starts after what is on its current stream now. Every call that takes a Buffer adopts an array by
    itself, but adopting a large one once saves registering it with a device each time.

    Raises ValueError for an array that is strided, or that holds Python objects.
    """
    if isinstance(array, Buffer):
        return array
    found = describe(array)
    if not found.contiguous:
        raise ValueError(
            f"the array is strided, and so not contiguous: its shape is {tuple(found.shape)} "
            "and its strides are "
            f"{tuple(found.strides)} bytes; pass a contiguous copy, or segments of the whole"
        )
    if found.busy_unawares:
        raise Error(
            "buffer_busy", "abandoned work may still touch a part of the array; await belay.not_busy()"
        )
    buffer = found.buffer
    return buffer if buffer.device is None else _native.after_stream(buffer, current_stream(array))


def adopt_target(array: Memory) -> Buffer:
    """As adopt(), for memory that is to be written."""
    buffer = adopt(array)
    if buffer.readonly:
        raise ArgumentError("access_denied", "the memory is read-only, so nothing can be written to it")
    return buffer


def extent_of(array: Memory) -> Buffer:
    """The memory of an array from its first byte to its last, whatever is happening to it."""
    return array if isinstance(array, Buffer) else describe(array).buffer


def payload(contents: Payload) -> bytes | Buffer:
    """Returns bytes if the library is to copy them."""
    if isinstance(contents, str):
        contents = contents.encode()
    return contents if type(contents) is bytes and len(contents) <= _COPIED_SIZE else adopt(contents)


def describe(array: Any) -> _native.Array:
    """Takes hold of an array of any strides."""
    if _is_tensor(array):
        return _native.Array.from_capsule(_capsule_of_tensor(array))
    on_gpu = hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] == _DLPACK_CUDA
    if not on_gpu and (view := _view_of(array)) is not None:
        return _native.Array.from_view(view)
    if not hasattr(array, "__dlpack__"):
        raise TypeError(
            f"expected a Buffer, or an array with the buffer protocol or DLPack, not {type(array).__name__}"
        )
    # The producer makes the stream that we name wait for its own.
    keywords = {"stream": _LEGACY_DEFAULT_STREAM} if on_gpu else {}
    try:
        capsule = array.__dlpack__(max_version=(1, 0), **keywords)
    except TypeError:  # DLPack tells consumers to try this way for a producer from before version 1.
        capsule = array.__dlpack__(**keywords)
    return _native.Array.from_capsule(capsule)


def current_stream(array: Any) -> int:
    """The address of the stream on which the work of a GPU's array is queued. Zero is the default stream."""
    return int(sys.modules["torch"].cuda.current_stream(array.device).cuda_stream) if _is_tensor(array) else 0


def stream_address(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    for name in ("cuda_stream", "ptr"):  # PyTorch's, and CuPy's.
        if hasattr(stream, name):
            return int(getattr(stream, name))
    raise TypeError(f"stream must be a CUDA stream, such as a torch.cuda.Stream, not {type(stream).__name__}")


def _is_tensor(array: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def _view_of(array: Any) -> memoryview | None:
    try:
        return memoryview(array)
    except TypeError:
        return None
    except ValueError:
        # The protocol has no name for some of NumPy's types, such as dates and bfloat16.
        if not hasattr(array, "dtype") or array.dtype.hasobject:
            raise
        return memoryview(array.view(f"V{array.itemsize}"))


def _capsule_of_tensor(tensor: Any) -> object:
    torch = sys.modules["torch"]
    if tensor.layout != torch.strided or tensor.is_meta or tensor.is_conj() or tensor.is_neg():
        raise ValueError("the tensor's values are not in its memory as they are: it is sparse, lazy or meta")
    if tensor.is_cpu:
        # Growing a storage would free its memory under a device. One that NumPy has seen cannot be resized.
        with contextlib.suppress(RuntimeError):
            torch.empty(0, dtype=torch.uint8, device="cpu").set_(tensor.untyped_storage()).numpy()
    # A tensor of our own keeps the storage, even if the caller's is given another.
    return torch.utils.dlpack.to_dlpack(tensor.detach())
