"""One optimizer step, as the gauges see it."""

import math
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from .block import Block
from .capture.backward import in_half_precision
from .capture.forward import Forward
from .capture.recorder import Recorder
from .capture.replay import Replay
from .capture.watchers import Watcher, runs_in_fp16
from .errors import Unavailable
from .extensions.engine import Engine
from .needs import Need
from .statistics.examples import Examples
from .statistics.gradient import StepGradient
from .statistics.optimizers import learning_rate
from .statistics.reducer import Epsilon
from .statistics.sums import floats, sq_norm, wide
from .team import Team, copies, local

if TYPE_CHECKING:
    from .quantities.base import Quantity

T = TypeVar("T")
W = TypeVar("W", bound=Watcher)


class Totals(NamedTuple):
    loss: float
    mean_loss: float | None  # over the step's tokens, however the objective weighs them
    batch_size: int | None
    tokens: float | None
    factor: float  # what the first loss was multiplied by inside its block


class Step:
    """Statistics are computed once, when first read. docs/extending.md lists the public ones."""

    def __init__(
        self,
        number: int,
        due: "list[Quantity]",
        recorder: Recorder,
        engine: Engine,
        team: Team,
        optimizer: Any,
        loss_scale: float | None,
        first_is_final: bool,
    ) -> None:
        self.number, self.due = number, due
        self.recorder, self.engine, self.team, self.optimizer = recorder, engine, team, optimizer
        self.model = recorder.model
        self.parameters = self.model.trainable
        self.needs = frozenset(need for quantity in due for need in quantity.needs)
        self.lr = learning_rate(optimizer)
        self.loss_scale = loss_scale
        self.unit = loss_scale or 1.0
        self.single_pass = first_is_final and team.size == 1 and not self.model.sharded
        self.blocks: list[Block] = []
        self.is_last = False  # the board is closing, so an update may never have followed
        self.gradient = StepGradient(self.model, team)
        keep = Need.SECOND_MOMENTS in self.needs or (
            Need.GSNR in self.needs and not self.single_pass
        )
        self.squares: dict[str, Tensor] | None = {} if keep and not self.model.sharded else None
        self._memo: dict[Hashable, Any] = {}
        self._weights: dict[str | None, dict[str, Tensor]] = {}

    def epsilons(self, batch_size: int) -> set[Epsilon]:
        return {q.gsnr_epsilon(batch_size) for q in self.due if Need.GSNR in q.needs}

    def shared(self, key: Hashable, compute: Callable[[], T]) -> T:
        """`compute()`, unless another gauge has already asked for `key` on this step."""
        if key not in self._memo:
            self._memo[key] = compute()
        return self._memo[key]

    def forget(self, key: Hashable) -> None:
        self._memo.pop(key, None)

    def release(self) -> None:
        """Drop what is as large as the model, keeping only what gauges read after the update."""
        vars(self).pop("gradients", None)
        self.gradient.release()
        self._memo.clear()
        if self.squares:
            self.squares.clear()

    def close(self) -> None:
        """Free the memory now: reference cycles would hold it until the next collection."""
        for block in self.blocks:
            block.hooks.close()
        self.release()
        self.blocks.clear()
        self._weights.clear()

    @property
    def half_precision(self) -> bool:
        return in_half_precision(self.model, self.forwards)

    @property
    def forwards(self) -> list[Forward]:
        return [forward for block in self.blocks for forward in block.backward.forwards]

    @cached_property
    def _block_rows(self) -> list[dict[str, Any]]:
        """Every rank's blocks, in one exchange."""
        ranks = self.team.gather("totals", [self._block_totals(block) for block in self.blocks])
        return [row for rank in ranks for row in rank]

    @cached_property
    def totals(self) -> Totals:
        rows = self._block_rows
        loss = sum(row["objective"] for row in rows) / (self.unit * self.team.size)
        sizes = [row["size"] for row in rows]
        tokens = mean = None
        if all("counts" in row for row in rows):
            tokens = sum(sum(row["counts"]) for row in rows)
            mean = sum(sum(row["sums"]) for row in rows) / tokens if tokens else None
        elif all("mean" in row for row in rows):
            mean = sum(row["mean"] for row in rows) / len(rows)
        return Totals(loss, mean, sum(sizes) if all(sizes) else None, tokens, rows[0]["factor"])

    def _block_totals(self, block: Block) -> dict[str, Any]:
        assert block.backward.factor is not None
        row: dict[str, Any] = floats(
            {"loss": wide(block.loss), "factor": wide(block.backward.factor)}
        )
        if block.token_losses is not None:
            row["sums"], row["counts"] = block.token_losses.sums_and_counts().tolist()
        mean = {"mean": row["loss"]} if block.is_mean else {}
        return {**row, **mean, "objective": row["loss"] * row["factor"], "size": block.size}

    @property
    def loss(self) -> float:
        """L."""
        return self.totals.loss

    @cached_property
    def example_losses(self) -> tuple[Tensor, Tensor] | None:
        """Each example's mean loss and its number of tokens, if they are known."""
        if self.totals.tokens is None:
            return None
        parts = [[row["sums"], row["counts"]] for row in self._block_rows]
        sums, counts = torch.cat([torch.tensor(part, dtype=torch.float64) for part in parts], 1)
        return sums / counts, counts

    @cached_property
    def gradients(self) -> dict[str, Tensor]:
        return self.gradient.tensors()

    @cached_property
    def grad_sq_norms(self) -> dict[str, float]:
        """‖g‖² by parameter."""
        return {n: v / self.unit**2 for n, v in self.sq_norms(self.gradients).items()}

    @property
    def grad_sq_norm(self) -> float:
        return sum(self.grad_sq_norms.values())

    def sq_norms(self, tensors: Mapping[str, Tensor]) -> dict[str, float]:
        """Squared norms of parameter-shaped tensors, of which each rank may hold a shard."""
        values = floats({name: sq_norm(local(tensor)) for name, tensor in tensors.items()})
        for name, value in values.items():
            if value == math.inf:  # perhaps only the squares overflowed float32
                values[name] = float(local(tensors[name]).to_dense().cpu().double().square().sum())
        return self.over_shards(values)

    def over_shards(self, values: dict[str, float]) -> dict[str, float]:
        """Add up sums that each rank took over its own part of each parameter."""
        if not self.model.sharded:
            return values
        own = {n: v / copies(self.model.parameters[n], self.team) for n, v in values.items()}
        ranks = self.team.gather("shards", own)
        return {
            n: sum(r.get(n, 0.0) for r in ranks)
            for n in self.model.parameters
            if any(n in r for r in ranks)
        }

    @cached_property
    def examples(self) -> Examples:
        return Examples(self)

    @property
    def example_sq_norms(self) -> Tensor:
        return self.examples.sq_norms

    def weights(self, device: str | None = None) -> dict[str, Tensor]:
        """A copy of θ_t, made when first asked for, and kept until the update has been seen."""
        if device not in self._weights:
            self._weights[device] = self.copy_weights(device)
        return self._weights[device]

    def copy_weights(self, device: str | None) -> dict[str, Tensor]:
        return {n: local(p).to(device or p.device, copy=True) for n, p in self.parameters.items()}

    def watched(self, kind: type[W]) -> Iterator[tuple[W, Block]]:
        """The watchers of this rank's forward passes: live ones, or else those of a replay."""
        for block in self.blocks:
            forwards = block.backward.forwards
            if not forwards:
                raise Unavailable("no call of the model lies behind this loss")
            flushed = any(runs_in_fp16(self.model, forward) for forward in forwards)
            hidden = kind.reads_gradients and (block.backward.opaque or flushed)
            if hidden or any(kind not in forward.watchers for forward in forwards):
                forwards = self._watch_replay(kind, block)
            yield from ((forward.watchers[kind], block) for forward in forwards)

    def _watch_replay(self, kind: type[Watcher], block: Block) -> list[Forward]:
        forwards = block.backward.forwards
        widen = kind.reads_gradients and any(runs_in_fp16(self.model, f) for f in forwards)
        replay = Replay(self.recorder, float32=widen)
        with replay.active(watchers=[kind]):
            if kind.reads_gradients:
                runs = list(replay.run_seeded(block.backward).values())
                replay.backward(runs)
                return [run.forward for run in runs]
            with torch.no_grad():
                return [replay.run(forward).forward for forward in forwards]
