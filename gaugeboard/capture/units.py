"""What an example is, where it is not a row of the batch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..errors import UsageError
from .forward import Forward

NOBODY = -1
_CHOICES = (
    'Pass "row", "pair" or "document"; whole numbers that say which example each row or each '
    'token belongs to; or {"groups": one name for each row}'
)


@dataclass(eq=False)
class Units:
    name: str  # as the log calls one
    owners: Tensor  # on the CPU, (rows,) or (rows, positions): the example, or NOBODY

    @property
    def size(self) -> int:
        return int(self.owners.max()) + 1

    @property
    def by_token(self) -> bool:
        return self.owners.ndim == 2

    def in_rows(self, rows: list[int]) -> list[int]:
        return [example for example in self.owners[rows].unique().tolist() if example != NOBODY]

    def fits(self, values: Tensor) -> bool:
        """Whether a tensor is (rows, positions). The last position may be missing from it."""
        return not self.by_token or 0 <= self.owners.shape[1] - values.shape[1] <= 1

    def arranged(self, values: Tensor) -> Tensor:
        """(rows, positions) as (examples, positions), filled up with zeros."""
        owners = self.owners[:, : values.shape[1]] if self.by_token else self.owners[:, None]
        return by_owner(values.flatten(), owners.expand(values.shape).flatten(), self.size)


def by_owner(values: Tensor, owners: Tensor, size: int) -> Tensor:
    """(n, ...) as (size, the most that one owner has, ...), filled up with zeros.

    >>> by_owner(torch.tensor([5, 6, 7, 8]), torch.tensor([1, 0, NOBODY, 1]), 2).tolist()
    [[6, 0], [5, 8]]
    """
    order = owners.argsort(stable=True)[int((owners == NOBODY).sum()) :]
    counts = torch.bincount(owners[order], minlength=size)
    places = torch.arange(len(order), device="cpu") - (counts.cumsum(0) - counts)[owners[order]]
    table = values.new_zeros(size, max(1, int(counts.max())), *values.shape[1:])
    there = [index.to(values.device) for index in (owners[order], places, order)]
    table[there[0], there[1]] = values[there[2]]
    return table


def _numbered(labels: Tensor) -> Tensor:
    """In the order of the labels' values, from 0."""
    values, owners = labels.clamp(min=NOBODY).unique(return_inverse=True)
    return owners - int(values[0] == NOBODY)


def documents_in(forward: Forward) -> Units | None:
    """The documents of a packed batch. None if no row has more than one."""
    ids, starts = forward.main_input, _document_starts(forward)
    if ids is None or starts is None:
        return None
    real = _unmasked(forward, starts.shape)
    starts = (starts | (real.cumsum(1) == 1)) & real
    numbers = starts.flatten().cumsum(0).view(starts.shape)
    real &= ~_filling(forward, numbers)
    if not ((starts & real).sum(1) > 1).any():
        return None
    return Units("document", _numbered(numbers.where(real, NOBODY)))


def _unmasked(forward: Forward, shape: torch.Size) -> Tensor:
    mask = forward.named_input("attention_mask")
    fits = mask is not None and mask.shape == shape
    return mask.cpu() != 0 if mask is not None and fits else torch.ones(shape, device="cpu") > 0


def _document_starts(forward: Forward) -> Tensor | None:
    ids = forward.main_input
    if ids is None or ids.ndim < 2 or forward.batch_axis:
        return None
    shape = ids.shape[:2]
    bounds, positions = map(forward.named_input, ("cu_seq_lens_q", "position_ids"))
    if bounds is not None and bounds.ndim == 1 and int(bounds[-1]) == shape.numel():
        starts = torch.zeros(shape.numel() + 1, dtype=torch.bool, device="cpu")
        return starts.index_fill_(0, bounds.cpu().long(), True)[:-1].view(shape)
    if positions is None or positions.shape not in (shape, (1, shape[1])):
        return None
    positions, real = positions.cpu().expand(shape), _unmasked(forward, shape)
    if not real.any():
        return None
    # Positions that are skipped or shuffled on purpose do not come back to the first.
    return (positions == positions[real].min()) & (positions <= positions.roll(1, 1))


def _filling(forward: Forward, numbers: Tensor) -> Tensor:
    """A collator fills a row up with padding that has no mask, and looks like more documents."""
    ids, labels = forward.main_input, forward.named_input("labels")
    if ids is None or ids.ndim != 2:
        return numbers < 0
    blank = (ids == ids[:, -1:]).cpu()
    if labels is not None and labels.shape == ids.shape:
        blank &= labels.cpu() == -100
    trailing = blank.flip(1).long().cumprod(1).flip(1).bool()
    return numbers > numbers.where(~trailing, 0).amax(1, keepdim=True)


@dataclass
class Stated:
    """The `examples=` of a block, checked as far as it can be without the batch."""

    kind: str | None = None
    owners: Tensor | None = None
    groups: Any = None

    @classmethod
    def of(cls, examples: Any) -> "Stated":
        if examples is None or isinstance(examples, str):
            kind = examples and examples.removesuffix("s")
            if kind not in (None, "row", "pair", "document"):
                raise UsageError(f"examples is {examples!r}. {_CHOICES}.")
            return cls(kind)
        if isinstance(examples, Mapping) and list(examples) == ["groups"]:
            return cls("row", groups=examples["groups"])
        try:
            owners = torch.as_tensor(examples, device="cpu").detach()
        except (TypeError, ValueError, RuntimeError):
            raise UsageError(f"examples is a {type(examples).__name__}. {_CHOICES}.") from None
        if owners.is_floating_point() or owners.ndim not in (1, 2) or not (owners >= 0).any():
            what = f"{owners.dtype} of shape {tuple(owners.shape)}"
            raise UsageError(f"examples is {what}, and names no example. {_CHOICES}.")
        return cls("given", _numbered(owners.long()))

    def units(self, forwards: list[Forward], rows: int) -> Units | None:
        """None where an example is a row."""
        if self.kind == "pair":
            if rows % 2:
                raise UsageError(
                    f'examples is "pair", but the batch has {rows} rows. Put the chosen rows '
                    "first, and then as many rejected ones."
                )
            return Units("pair", torch.arange(rows, device="cpu") % (rows // 2))
        if self.owners is not None:
            shapes = {tuple(f.main_input.shape[:2]) for f in forwards if f.main_input is not None}
            if self.owners.shape not in (shapes if len(shapes) == 1 else set()) | {(rows,)}:
                raise UsageError(
                    f"examples has shape {tuple(self.owners.shape)}, but the model's input begins "
                    f"with {' and '.join(map(str, shapes))}. Pass one number for each row or token."
                )
            name = "set of tokens" if self.owners.ndim == 2 else "set of rows"
            return Units(name, self.owners)
        return documents_in(forwards[0]) if self.kind != "row" and len(forwards) == 1 else None
