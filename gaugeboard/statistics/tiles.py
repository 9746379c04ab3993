"""Per-example gradients of one parameter, a few rows at a time."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from .factors import Dense, Factors, Outer, Rows, matrix_shape

CPU_TILE_ELEMENTS = 2**20  # stays in the cache between forming and reducing
DEVICE_TILE_ELEMENTS = 2**24

Index = slice | Tensor


def tiles(
    uses: Sequence[Factors], shape: torch.Size, *, skip_zeros: bool = False
) -> Iterator[tuple[Index, Tensor]]:
    """Pairs of rows of the parameter's matrix and their (B, rows, columns) gradients.

    `uses` is merged. The tile may be overwritten, and the next one reuses its memory. With
    `skip_zeros`, rows of a table that nobody looked up may be left out.
    """
    height, width = matrix_shape(shape)
    outer = next((use for use in uses if isinstance(use, Outer)), None)
    table = next((use for use in uses if isinstance(use, Rows)), None)
    dense = next((use.matrices() for use in uses if isinstance(use, Dense)), None)
    like = outer.left if outer else table.values if table else dense
    assert like is not None
    size = len(like)
    used = None
    if table is not None and skip_zeros and len(uses) == 1:
        used, compact = table.indices.unique(return_inverse=True)
        table, height = Rows(compact, table.values, len(used)), len(used)
    budget = CPU_TILE_ELEMENTS if like.device.type == "cpu" else DEVICE_TILE_ELEMENTS
    step = max(1, min(height, budget // (size * width)))
    lookups = _by_tile(table, step) if table else None
    memory = like.new_empty(size * step * width)
    for start in range(0, height, step):
        rows = slice(start, min(start + step, height))
        tile = memory[: size * (rows.stop - start) * width].view(size, -1, width)
        if outer is None:
            tile.zero_()
        else:
            torch.bmm(outer.left[:, :, rows].mT, outer.right, out=tile)
        if dense is not None:
            tile += dense[:, rows]
        if lookups is not None:
            examples, indices, values = next(lookups)
            tile.view(-1, width).index_add_(0, examples * tile.shape[1] + indices - start, values)
        yield rows if used is None else used[rows], tile


def _by_tile(table: Rows, step: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """For each tile, the examples, rows and values of the lookups that fall in it."""
    size, length = table.indices.shape
    indices, values = table.indices.flatten(), table.values.flatten(0, 1)
    positions = torch.arange(size * length, device=indices.device)
    if step >= table.height:
        yield positions // length, indices, values
        return
    counts = torch.bincount(indices // step, minlength=-(-table.height // step)).tolist()
    for chosen in indices.argsort().split(counts):
        yield chosen // length, indices[chosen], values[chosen]
