"""Per-example statistics of a whole step: all of its micro-batches, on all ranks."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..errors import Unavailable
from .factors import Dense, Factors, matrix_shape, working
from .reducer import Epsilon, Reducer, gsnr_sums, resolution
from .sums import sq_norm, to_host
from .tiles import Index, tiles

if TYPE_CHECKING:
    from ..block import Block
    from ..extensions.tap import Sink
    from ..step import Step


class Examples:
    """In the terms of docs/gauges.md: g_n = B·c_n, over the parameters in `names`.

    Vectors over examples are float64 on the CPU, by rank and then by micro-batch.
    """

    def __init__(self, step: "Step") -> None:
        self._step, self._team = step, step.team
        reports = self._team.gather("coverage", self._local_report())
        self.size: int = sum(report["size"] for report in reports)
        self.left_out: dict[str, str] = {
            n: why for r in reports for n, why in r["left_out"].items()
        }
        measured = {name for report in reports for name in report["measured"]}
        for name, value in step.grad_sq_norms.items():
            if value > 0 and name not in measured:
                self.left_out.setdefault(name, "its gradient did not come through the model's call")
        self.names = [name for name in step.parameters if name not in self.left_out]
        self.coordinates = sum(step.parameters[name].numel() for name in self.names)
        self.coverage = self.coordinates / max(1, sum(p.numel() for p in step.parameters.values()))
        self.grad_sq_norms = {name: step.grad_sq_norms.get(name, 0.0) for name in self.names}
        self.grad_sq_norm = sum(self.grad_sq_norms.values())
        self._factor = self.size / (step.unit * self._team.size)  # from autograd's c_n to g_n
        self.dots_are_estimated = step.model.sharded
        dtype = torch.float64 if step.model.dtypes == {torch.float64} else torch.float32
        self._resolution = resolution(dtype, step.half_precision)

    def _local_report(self) -> dict[str, object]:
        harvests = [block.harvested() for block in self._step.blocks]
        return {
            "size": sum(block.size for block in self._step.blocks),
            "left_out": {
                name: harvest.reasons.get(
                    name, "its per-example gradients do not add up to autograd's"
                )
                for harvest in harvests
                for name in harvest.sketches.keys() - harvest.measured
            },
            "measured": sorted({name for harvest in harvests for name in harvest.measured}),
        }

    def _table(self, block: "Block", values: Mapping[str, Tensor]) -> Tensor:
        """(parameters, examples of the block), with zeros for parameters that it did not use."""
        table = torch.zeros(len(self.names), block.size, dtype=torch.float64)
        present = [row for row, name in enumerate(self.names) if name in values]
        if present:
            table[present] = to_host([values[self.names[row]] for row in present])
        return table

    def _joined(self, topic: str, parts: list[Tensor]) -> Tensor:
        ranks = self._team.gather(topic, torch.cat(parts).tolist())
        return torch.tensor([value for rank in ranks for value in rank], dtype=torch.float64)

    @cached_property
    def _norm_tables(self) -> list[Tensor]:
        if not self.names:
            raise Unavailable("no parameter has per-example gradients")
        return [self._table(b, b.reducer.sq_norms) * self._factor**2 for b in self._step.blocks]

    @cached_property
    def sq_norms(self) -> Tensor:
        """s_n."""
        return self._joined("norms", [table.sum(0) for table in self._norm_tables])

    @cached_property
    def spreads(self) -> dict[str, float]:
        """S − ‖g‖², for each parameter."""
        own = torch.cat(self._norm_tables, 1).sum(1).tolist()
        sums = torch.tensor(self._team.gather("spreads", own), dtype=torch.float64).sum(0)
        return {
            name: self.difference(total / self.size, self.grad_sq_norms[name])
            for name, total in zip(self.names, sums.tolist(), strict=True)
        }

    @property
    def spread(self) -> float:
        """S − ‖g‖²."""
        return self.difference(float(self.sq_norms.mean()), self.grad_sq_norm)

    def difference(self, larger: float, smaller: float) -> float:
        """Zero where the two are equal within rounding."""
        return (
            0.0 if larger - smaller <= self._resolution * larger < torch.inf else larger - smaller
        )

    @cached_property
    def dots(self) -> Tensor:
        """d_n = g_n·g."""
        step = self._step
        if not step.single_pass and not self.dots_are_estimated:
            return self.projections(step.gradients) / step.unit
        parts = []
        for block, norms in zip(step.blocks, self._norm_tables, strict=True):
            within = self._table(block, block.reducer.dots).sum(0) * self._factor**2
            if block.size < self.size:  # its neighbours stand for all the other examples
                others = (within - norms.sum(0)) / (block.size - 1)
                within = norms.sum(0) + (self.size - 1) * others
            parts.append(within / self.size)
        if (
            min(self._team.gather("sizes", min(block.size for block in step.blocks)))
            == 1
            < self.size
        ):
            raise Unavailable("on a sharded model it needs two examples in every micro-batch")
        return self._joined("dots", parts)

    def gsnr(self, eps: Epsilon) -> dict[str, tuple[float, float]]:
        """For each parameter, Σ_j g_j² / (v_j + eps) and the number of its terms."""
        step = self._step
        if step.single_pass:
            sums = step.blocks[0].reducer.gsnr.get(eps, {})
        else:
            sums = {
                name: self._gsnr_of_sums(name, eps) for name in self.names if name in step.gradients
            }
        found = dict(zip(sums, to_host(list(sums.values())).tolist(), strict=True))
        if eps is None:  # where the examples agree as a whole, any variance is rounding
            found = {name: pair for name, pair in found.items() if self.spreads.get(name) != 0}
        pairs = {name: found.get(name, (0.0, 0.0)) for name in self.names}
        return {
            name: (total, count if eps is None else step.parameters[name].numel())
            for name, (total, count) in pairs.items()
        }

    def _gsnr_of_sums(self, name: str, eps: Epsilon) -> Tensor:
        unit = self._step.unit * self._team.size
        sums = working(self._step.gradients[name])
        if self._team.size > 1:
            sums = sums * self._team.size
        scaled = None if eps is None else eps * unit**2
        return gsnr_sums(sums, self._squares[name], self.size, scaled, self._resolution)

    @cached_property
    def _squares(self) -> dict[str, Tensor]:
        squares = self._step.squares
        if squares is None:
            raise Unavailable("elementwise moments would need a whole copy of a sharded model")
        for name in self.names:
            if name not in squares:
                parameter = self._step.parameters[name]
                squares[name] = working(parameter.new_zeros(matrix_shape(parameter.shape)))
            self._team.add(name, squares[name])
        return squares

    def second_moment(self, name: str) -> Tensor:
        """m_j, flat."""
        return self._squares[name].view(-1) * (self._factor**2 / self.size)

    def projections(
        self, direction: Mapping[str, Tensor], weights: Mapping[str, Tensor] | None = None
    ) -> Tensor:
        """g_n·direction, by a replay. `weights` are the step's own, if the model has moved on."""
        parts = []
        for block in self._step.blocks:
            reducer = Reducer(self._step.half_precision, direction=direction)
            self._sweep(block, reducer, weights)
            parts.append(self._table(block, reducer.dots).sum(0) * self._factor)
        return self._joined("projections", parts)

    def weighted_sq_norm(self, weights: Tensor) -> float:
        """‖mean of w_n·g_n‖², by a replay."""
        step = self._step
        sums = {
            n: working(step.parameters[n].new_zeros(matrix_shape(step.parameters[n].shape)))
            for n in self.names
        }
        sizes = [block.size for block in step.blocks]
        start = sum(self._team.gather("offsets", sum(sizes))[: self._team.rank])
        for block, own in zip(
            step.blocks, weights[start : start + sum(sizes)].split(sizes), strict=True
        ):

            def add(name: str, rows: Index, tile: Tensor, own: Tensor = own) -> None:
                sums[name][rows] += torch.tensordot(own.to(tile), tile, 1)

            self.visit(add, [block], skip_zeros=True)
        total = to_host([sq_norm(self._team.add(name, value)) for name, value in sums.items()])
        return float(total.sum()) / self.size**2

    def visit(
        self,
        visitor: Callable[[str, Index, Tensor], None],
        blocks: "list[Block] | None" = None,
        skip_zeros: bool = False,
    ) -> None:
        """Show `visitor` this rank's g_n, as (examples, rows, columns) tiles, by a replay."""
        seen: set[str] = set()

        def sink(name: str, uses: list[Factors], grad: Tensor, ok: Tensor) -> None:
            if name not in self.left_out and ok:
                seen.add(name)
                for rows, tile in tiles(uses, grad.shape, skip_zeros=skip_zeros):
                    visitor(name, rows, tile.mul_(self._factor))

        for block in blocks or self._step.blocks:
            seen.clear()
            self._sweep(block, sink, None)
            for name in set() if skip_zeros else set(self.names) - seen:
                parameter = self._step.parameters[name]
                zeros = working(parameter.new_zeros(()))
                for rows, tile in tiles(
                    [Dense(zeros.expand(block.size, *parameter.shape))], parameter.shape
                ):
                    visitor(name, rows, tile)

    def _sweep(self, block: "Block", sink: "Sink", weights: Mapping[str, Tensor] | None) -> None:
        harvest = self._step.engine.sweep(block.backward, sink, weights)
        for name in harvest.sketches.keys() - harvest.measured - self.left_out.keys():
            raise Unavailable(
                f"{name} cannot be replayed: {harvest.reasons.get(name, 'it does not add up')}"
            )
