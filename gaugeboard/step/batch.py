"""A step's batch: its blocks on this rank, and their totals over all ranks."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from ..capture.forward import Forward
from ..capture.hooks import Capture
from ..capture.ranks import Ranks
from ..capture.replay.passes import Replay
from ..capture.rounding import in_half_precision, rounding
from ..capture.watchers.values import Watcher, runs_in_fp16
from ..errors import Unavailable
from ..numerics.transfers import all_to_host
from .block import Block

W = TypeVar("W", bound=Watcher)


class Totals(NamedTuple):
    loss: float
    mean_loss: float | None  # over the step's tokens, however the objective weighs them
    batch_size: int | None
    tokens: float | None
    factor: float  # what the first loss was multiplied by inside its block


class Batch:
    """Examples are in order of rank, then of block. `Backward` says which rows they are."""

    def __init__(self, capture: Capture, ranks: Ranks, unit: float) -> None:
        self.capture, self.blocks = capture, list[Block]()
        self.dropped = 0  # blocks whose gradients `zero_grad` threw away before these
        self._model, self._ranks, self._unit = capture.model, ranks, unit

    @property
    def forwards(self) -> list[Forward]:
        return [forward for block in self.blocks for forward in block.backward.forwards]

    @property
    def half_precision(self) -> bool:
        return in_half_precision(self._model, self.forwards)

    @property
    def rounding(self) -> float:
        return rounding(self._model, self.forwards)

    @property
    def own_size(self) -> int:
        """The number of examples on this rank."""
        return sum(block.size for block in self.blocks)

    def own_start(self) -> int:
        """The index of this rank's first example."""
        own = sum(block.size for block in self._counted_blocks)
        return sum(self._ranks.gather("offsets", own)[: self._ranks.rank])

    def identities(self) -> dict[str, list[Any]]:
        """The `id` column, which is the index where no ids were given, and `rank`."""
        own = [name for block in self._counted_blocks for name in block.ids or [None] * block.size]
        everyone = self._ranks.gather("ids", own)
        ids = [name for rank in everyone for name in rank]
        columns: dict[str, list[Any]] = {
            "id": [i if name is None else name for i, name in enumerate(ids)]
        }
        if self.groups is not None:
            columns["group"] = self.groups
        if len(everyone) > 1:
            columns["rank"] = [rank for rank, names in enumerate(everyone) for _ in names]
        return columns

    @property
    def groups(self) -> list[Any] | None:
        """Each example's group, if they have any."""
        rows = self._block_rows
        are_grouped = all(row["groups"] for row in rows)
        return [name for row in rows for name in row["groups"]] if are_grouped else None

    @cached_property
    def _block_rows(self) -> list[dict[str, Any]]:
        """Every rank's blocks, in one exchange."""
        own = list(map(self._block_totals, self._counted_blocks))
        return [row for rank in self._ranks.gather("totals", own) for row in rank]

    @property
    def _counted_blocks(self) -> list[Block]:
        return self.blocks if self._ranks.has_own_data else []

    @cached_property
    def totals(self) -> Totals:
        rows = self._block_rows
        loss = sum(row["objective"] for row in rows) / (self._unit * self._ranks.divisor)
        sizes = [row["size"] for row in rows]
        tokens = mean = None
        if all("counts" in row for row in rows):
            tokens = sum(sum(row["counts"]) for row in rows)
            mean = sum(sum(row["sums"]) for row in rows) / tokens if tokens else None
        elif all("mean" in row for row in rows):
            mean = sum(row["mean"] for row in rows) / len(rows)
        return Totals(loss, mean, sum(sizes) if all(sizes) else None, tokens, rows[0]["factor"])

    def _block_totals(self, block: Block) -> dict[str, Any]:
        loss, factor, *each = all_to_host(block.totals)
        row: dict[str, Any] = {"loss": float(loss), "factor": float(factor)}
        if each:
            row["sums"], row["counts"] = each[0].tolist()
        if block.mean_divisor is not None:
            row["mean"] = row["loss"] * block.mean_divisor
        # Under nn.DataParallel a short result is one loss from each replica.
        forwards = [] if self._model.replicated else block.backward.forwards
        is_pooled = any(map(block.backward.pooled_rows, forwards))
        size = 0 if block.repeats_examples or is_pooled else block.size  # 0 is "not known"
        objective = row["loss"] * row["factor"]
        return {**row, "objective": objective, "size": size, "groups": block.groups}

    @cached_property
    def example_losses(self) -> tuple[Tensor, Tensor] | None:
        """Each example's mean loss and its number of tokens, if they are known."""
        if self.totals.tokens is None:
            return None
        parts = [[row["sums"], row["counts"]] for row in self._block_rows]
        sums, counts = torch.cat(
            [torch.tensor(part, dtype=torch.float64, device="cpu") for part in parts], 1
        )
        return sums / counts, counts

    def watched(self, kind: type[W]) -> Iterator[tuple[W, Block]]:
        """The watchers of this rank's forward passes: live ones, or else those of a replay."""
        for block in self.blocks:
            yield from ((watcher, block) for watcher in self.watched_in(kind, block))

    def watched_in(self, kind: type[W], block: Block) -> list[W]:
        forwards = block.backward.forwards
        if not forwards:
            raise Unavailable("no call of the model lies behind this loss")
        flushed = any(runs_in_fp16(self._model, forward) for forward in forwards)
        hidden = kind.reads_gradients and (block.backward.opaque or flushed)
        if hidden or any(kind not in forward.watchers for forward in forwards):
            forwards = self._watch_replay(kind, block)
        return [forward.watchers[kind] for forward in forwards]

    def _watch_replay(self, kind: type[Watcher], block: Block) -> list[Forward]:
        forwards = block.backward.forwards
        widen = kind.reads_gradients and any(runs_in_fp16(self._model, f) for f in forwards)
        replay = Replay(self.capture, float32=widen)
        with replay.active(watchers=[kind]):
            if kind.reads_gradients:
                runs = list(replay.run_seeded(block.backward).values())
                replay.backward(runs)
                return [run.forward for run in runs]
            with torch.no_grad():
                return [replay.run(forward).forward for forward in forwards]
