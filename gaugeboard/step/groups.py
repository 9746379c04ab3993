"""A step's groups of completions. Those of one prompt share a baseline, so they are one draw.

A group may lie in several micro-batches and ranks, so its gradient is formed whole, by a replay.
"""

from contextlib import suppress

import torch
from torch import Tensor

from ..capture.free_memory import Allowance
from ..capture.ranks import Ranks
from ..errors import Unavailable
from ..extensions.engine.guard import sketch
from ..extensions.engine.routes import Engine
from ..numerics.factors import working
from ..numerics.reducer import Epsilon, gsnr_sums
from ..numerics.sums import dots, sq_norm
from ..numerics.transfers import to_host
from .batch import Batch
from .gradient import StepGradient
from .needs import Need, Request
from .sample import Sample


class Groups(Sample):
    """g_k = K·C_k, with C_k the sum of its completions' shares of the gradient."""

    def __init__(
        self, batch: Batch, gradient: StepGradient, request: Request, engine: Engine, ranks: Ranks
    ) -> None:
        super().__init__(batch)
        self._batch, self._gradient, self._engine, self._ranks = batch, gradient, engine, ranks
        self._groups = list(dict.fromkeys(batch.groups or []))
        self.size, self.names = len(self._groups), list(self._parameters)
        self.grad_sq_norms = {name: gradient.sq_norms.get(name, 0.0) for name in self.names}
        self.grad_sq_norm = sum(self.grad_sq_norms.values())
        Allowance().require_copies(self._parameters.values(), 3)
        self._unit, self._wants_squares = request.unit, Need.GSNR in request.needs
        self._squares: dict[str, Tensor] = {}
        self._table = torch.zeros(2, len(self.names), self.size, dtype=torch.float64, device="cpu")
        if self.size > 1 and not self._measure_quickly() and not self._measure(False):
            raise Unavailable("a replay of the groups gives another gradient than the step's")

    def _measure_quickly(self) -> bool:
        plan = self._engine.plan
        if plan.rows_replay_alone:
            plan.rows_replay_alone = self._measure(only_their_rows=True)
        return plan.rows_replay_alone

    def _measure(self, only_their_rows: bool) -> bool:
        """Tells whether the groups' gradients add up to the step's."""
        step, self._squares = self._gradient.tensors, {}
        missing = {name: sketch(grad) * self._ranks.divisor for name, grad in step.items()}
        columns = []
        for group in self._groups:
            own = self._gradient_of(group, only_their_rows)
            if own is None:
                return False
            for name, grad in own.items():
                missing[name] -= sketch(grad)
                if self._wants_squares:
                    self._squares.setdefault(name, torch.zeros_like(grad)).addcmul_(grad, grad)
            pairs = [
                (sq_norm(g), dots(g.flatten(), working(step[n]).flatten())) for n, g in own.items()
            ]
            columns.append(to_host([torch.stack(pair) for pair in pairs]).view(-1, 2))
        rows = [self.names.index(name) for name in step]
        self._table[:, rows] = torch.stack(columns).permute(2, 1, 0)
        error = to_host([sq_norm(part) for part in missing.values()]).sum()
        tolerance = max(3 * self._batch.rounding, 1e-4 if self._resolution > 1e-9 else 1e-9)
        return not error > tolerance**2 * self._table[0].sum()  # NaN is a true reading

    def _gradient_of(self, group: object, only_their_rows: bool) -> dict[str, Tensor] | None:
        """Over all ranks, in autograd's scaling. None if the quick way cannot be taken."""
        total = {n: torch.zeros_like(working(grad)) for n, grad in self._gradient.tensors.items()}
        is_whole = False
        with suppress(*[Unavailable, RuntimeError] * only_their_rows):
            for block in self._batch.blocks:
                chosen = torch.tensor([name == group for name in block.groups or []], device="cpu")
                if chosen.any():
                    own = self._engine.gradient_of(block.backward, chosen, only_their_rows)
                    for name in own.keys() & total.keys():
                        total[name] += working(own[name])
            is_whole = True
        if not all(self._ranks.gather("group", is_whole)):
            return None
        return {name: self._ranks.add(name, grad) for name, grad in total.items()}

    @property
    def _factor(self) -> float:
        return self.size / (self._unit * self._ranks.divisor)

    @property
    def sq_norms(self) -> Tensor:
        return self._table[0].sum(0) * self._factor**2

    @property
    def dots(self) -> Tensor:
        return self._table[1].sum(0) * self._factor / self._unit

    @property
    def spreads(self) -> dict[str, float]:
        means = (self._table[0].mean(1) * self._factor**2).tolist()
        return {
            name: self.difference(mean, self.grad_sq_norms[name])
            for name, mean in zip(self.names, means, strict=True)
        }

    def _gsnr_sums(self, eps: Epsilon) -> dict[str, Tensor]:
        divisor, step = self._ranks.divisor, self._gradient.tensors
        scaled = None if eps is None else eps * (self._unit * divisor) ** 2
        return {
            name: gsnr_sums(
                working(step[name]) * divisor, squares, self.size, scaled, self._resolution
            )
            for name, squares in self._squares.items()
        }
