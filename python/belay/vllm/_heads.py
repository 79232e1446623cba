"""Which heads each rank has, and where they are in vLLM's tensors."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..kv import Part
from ._settings import Shape

HEAD_AXIS = 1


@dataclass(frozen=True)
class Share:
    """What one rank of the prefiller has for one of the decoder. A part that is None is the whole."""

    rank: int
    remote_part: Part | None
    local_part: Part | None


def heads_of(rank: int, ranks: int, heads: int) -> range:
    """With more ranks than heads, neighbours have copies of the same one."""
    first = rank * heads // ranks
    return range(first, first + max(1, heads // ranks))


def shares_for(rank: int, shape: Shape, remote_ranks: int) -> list[Share]:
    if remote_ranks == shape.ranks:
        return [Share(rank, None, None)]
    if max(shape.heads, remote_ranks) % min(shape.heads, remote_ranks) != 0:
        raise ValueError(f"{remote_ranks} ranks cannot share {shape.heads} heads")
    ours = heads_of(rank, shape.ranks, shape.heads)
    copies = max(1, remote_ranks // shape.heads)
    shares = []
    for remote in range(rank % copies, remote_ranks, copies):
        theirs = heads_of(remote, remote_ranks, shape.heads)
        if common := range(max(ours.start, theirs.start), min(ours.stop, theirs.stop)):
            shares.append(Share(remote, _part(common, theirs), _part(common, ours)))
    return shares


def by_block_and_head(tensor: Any, shape: Shape, blocks: int | None, latent: bool) -> Any:
    """Returns a view whose axes begin with blocks and heads, whichever backend and version laid it out."""
    heads = len(heads_of(0, shape.ranks, shape.heads))
    match tuple(tensor.shape):
        case (_, _, _, _):  # Blocks, heads, tokens and contents: every backend, since layouts were unified.
            view = tensor
        case (_, _, _) if latent:  # MLA has no heads.
            view = tensor.unsqueeze(1)
        case (2, _, _):  # The processor's backend has each head's keys together.
            view = tensor.unflatten(2, (heads, -1)).permute(1, 2, 0, 3)
        case (first, second, third, fourth, _) if 2 in (first, second) and heads in (third, fourth):
            block_axis = 1 if first == 2 else 0
            head_axis = 2 if third == heads and (fourth != heads or tensor.is_cpu) else 3
            view = tensor.movedim((block_axis, head_axis), (0, 1))
        case other:
            raise ValueError(
                f"BelayConnector does not know where the blocks are in a cache of the shape {other}"
            )
    if blocks is None or view.shape[0] == blocks:
        return view
    # A kernel may work in smaller blocks than the scheduler's.
    return view.unflatten(0, (blocks, -1)).movedim(1, 2)


def _part(wanted: range, held: range) -> Part | None:
    return None if wanted == held else (HEAD_AXIS, wanted.start - held.start, wanted.stop - held.start)
