"""The first few examples of a forward pass, which stand for all of them in curvature."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from ..capture.backward import Backward
from ..capture.forward import Forward


class Part(NamedTuple):
    forward: Forward
    count: int  # type: ignore[assignment]
    share: float  # the whole's examples over these
    rows: list[int]

    def as_of_the_whole(self, result: Tensor, shape: torch.Size) -> Tensor:
        """With zeros for the others. A scalar already stands for the whole, so it is not scaled."""
        if not result.ndim:
            return result / self.share
        if result.ndim > 1:
            result = F.pad(result.movedim(1, -1), (0, shape[1] - result.shape[1])).movedim(-1, 1)
        rows = torch.tensor(self.rows, device=result.device)
        return result.new_zeros(shape).index_copy(0, rows, result)


def first_examples(backward: Backward, forward: Forward, most: int | None) -> Part | None:
    """None if there are no more than that, or if they cannot be cut out."""
    units, size = backward.units, backward.count
    if not most or most >= size or forward.rows != backward.size:
        return None
    if units is None or not units.by_token:
        rows = backward.parts_of(torch.arange(size, device="cpu") < most, forward).nonzero()[:, 0]
        return Part(forward.on_rows(rows.tolist()), most, size / most, rows.tolist())
    if units.name != "document":
        return None
    first_row = units.owners[0]
    count = min(most, int(first_row.max()) + 1)
    if not count:
        return None
    end = int((first_row == count - 1).nonzero().max()) + 1
    return Part(forward.on_first_tokens(end), count, size / count, [0])
