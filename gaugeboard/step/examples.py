"""Per-example statistics of a whole step: all of its micro-batches, on all ranks."""

from collections.abc import Callable, Mapping
from functools import cached_property

import torch
from torch import Tensor

from ..adapters.torch.distributed import has_communication_hook
from ..capture.free_memory import Allowance
from ..capture.ranks import Ranks
from ..capture.rounding import HALF
from ..errors import Unavailable
from ..extensions.engine.extraction import Sink
from ..extensions.engine.guard import sketch
from ..extensions.engine.routes import Engine
from ..numerics.factors import Dense, Factors, matrix_shape, working
from ..numerics.reducer import Epsilon, Reducer, gsnr_sums
from ..numerics.sums import sq_norm
from ..numerics.tiles import Index, tiles
from ..numerics.transfers import to_host
from .batch import Batch
from .block import Block
from .gradient import StepGradient
from .needs import Request
from .sample import Sample


class Examples(Sample):
    """In the terms of docs/gauges.md: g_n = B·c_n, over the parameters in `names`.

    Vectors over examples are float64 on the CPU, by rank and then by micro-batch.
    """

    def __init__(
        self, batch: Batch, gradient: StepGradient, request: Request, engine: Engine, ranks: Ranks
    ) -> None:
        self._batch, self._gradient, self._request = batch, gradient, request
        self._engine, self._ranks = engine, ranks
        model = engine.model
        super().__init__(batch)
        reports = self._ranks.gather("coverage", self._local_report())
        self.size: int = sum(report["size"] for report in reports)
        self.left_out: dict[str, str] = {
            n: why for r in reports for n, why in r["left_out"].items()
        }
        measured = {name for report in reports for name in report["measured"]}
        for name, value in gradient.sq_norms.items():
            if value > 0 and name not in measured:
                self.left_out.setdefault(name, "its gradient did not come through the model's call")
        if model.ddp is not None and ranks.size > 1 and has_communication_hook(model.ddp):
            for name in self._not_averaged(sorted(measured - self.left_out.keys())):
                self.left_out[name] = "DDP's communication hook does not average its gradient"
        # An unused parameter has gradients of zero, which alone would pass for the model's.
        is_all_left_out = self.left_out and measured <= self.left_out.keys()
        self.names = [n for n in self._parameters if not (is_all_left_out or n in self.left_out)]
        self.coordinates = sum(self._parameters[name].numel() for name in self.names)
        self.coverage = self.coordinates / max(1, sum(p.numel() for p in self._parameters.values()))
        self.grad_sq_norms = {name: gradient.sq_norms.get(name, 0.0) for name in self.names}
        self.grad_sq_norm = sum(self.grad_sq_norms.values())
        self._factor = self.size / (request.unit * ranks.divisor)  # from autograd's c_n to g_n
        self.dots_are_estimated = model.sharded

    @property
    def untested_axes(self) -> str | None:
        """Why the layers' batch axes were assumed and not probed, if they were."""
        known = map(self._engine.plan.batch_axes, self._batch.forwards)
        troubles = (axes.trouble for axes in known if axes.trouble and not axes.probed)
        return next(troubles, self._engine.plan.untested_documents)

    def _not_averaged(self, names: list[str]) -> list[str]:
        """The parameters whose gradient is not the ranks' mean, even allowing for fp16."""
        found = {name: sketch(self._gradient.tensors[name]) for name in names}
        sketches = [block.extracted().sketches for block in self._batch.blocks]
        own = [sum((s[n] for s in sketches if n in s), torch.zeros_like(found[n])) for n in names]
        mean = self._ranks.add("sketches", torch.cat(own)) / self._ranks.divisor if names else None
        parts = [] if mean is None else mean.split([len(part) for part in own])
        sizes = [
            torch.stack([(a - b).norm(), a.norm()])
            for a, b in zip(parts, found.values(), strict=True)
        ]
        table = to_host(sizes).view(-1, 2)
        floor = 1e-3 * table[:, 1].nan_to_num().sum()  # for gradients that are zero in theory
        wrong = table[:, 0] > 3 * HALF * (table[:, 1] + floor)
        return [name for name, is_wrong in zip(names, wrong.tolist(), strict=True) if is_wrong]

    def _local_report(self) -> dict[str, object]:
        extractions = [block.extracted() for block in self._batch.blocks]
        return {
            "size": self._batch.own_size,
            "left_out": {
                name: extraction.reasons.get(
                    name, "its per-example gradients do not add up to autograd's"
                )
                for extraction in extractions
                for name in extraction.sketches.keys() - extraction.measured
            },
            "measured": sorted(
                {name for extraction in extractions for name in extraction.measured}
            ),
        }

    def _table(self, block: Block, values: Mapping[str, Tensor]) -> Tensor:
        """(parameters, examples of the block), with zeros for parameters that it did not use."""
        table = torch.zeros(len(self.names), block.size, dtype=torch.float64, device="cpu")
        present = [row for row, name in enumerate(self.names) if name in values]
        if present:
            table[present] = to_host([values[self.names[row]] for row in present])
        return table

    def _joined(self, topic: str, parts: list[Tensor]) -> Tensor:
        everyone = self._ranks.gather(topic, torch.cat(parts).tolist())
        return torch.tensor(
            [value for rank in everyone for value in rank], dtype=torch.float64, device="cpu"
        )

    @cached_property
    def _norm_tables(self) -> list[Tensor]:
        if not self.names:
            raise Unavailable("no parameter has per-example gradients")
        return [self._table(b, b.reducer.sq_norms) * self._factor**2 for b in self._batch.blocks]

    @cached_property
    def sq_norms(self) -> Tensor:
        """s_n."""
        return self._joined("norms", [table.sum(0) for table in self._norm_tables])

    @cached_property
    def spreads(self) -> dict[str, float]:
        """S − ‖g‖², for each parameter."""
        own = torch.cat(self._norm_tables, 1).sum(1).tolist()
        sums = torch.tensor(
            self._ranks.gather("spreads", own), dtype=torch.float64, device="cpu"
        ).sum(0)
        return {
            name: self.difference(total / self.size, self.grad_sq_norms[name])
            for name, total in zip(self.names, sums.tolist(), strict=True)
        }

    @cached_property
    def dots(self) -> Tensor:
        """d_n = g_n·g."""
        if not self._request.single_pass and not self.dots_are_estimated:
            return self.projections(self._gradient.tensors) / self._request.unit
        parts = []
        for block, norms in zip(self._batch.blocks, self._norm_tables, strict=True):
            within = self._table(block, block.reducer.dots).sum(0) * self._factor**2
            if block.size < self.size:  # its neighbours stand for all the other examples
                others = (within - norms.sum(0)) / (block.size - 1)
                within = norms.sum(0) + (self.size - 1) * others
            parts.append(within / self.size)
        smallest = min(self._ranks.gather("sizes", min(block.size for block in self._batch.blocks)))
        if smallest == 1 < self.size:
            raise Unavailable("on a sharded model it needs two examples in every micro-batch")
        return self._joined("dots", parts)

    def _gsnr_sums(self, eps: Epsilon) -> dict[str, Tensor]:
        if self._request.single_pass:
            return self._batch.blocks[0].reducer.gsnr.get(eps, {})
        present = (name for name in self.names if name in self._gradient.tensors)
        return {name: self._gsnr_of_sums(name, eps) for name in present}

    def _gsnr_of_sums(self, name: str, eps: Epsilon) -> Tensor:
        unit = self._request.unit * self._ranks.divisor
        sums = working(self._gradient.tensors[name])
        if self._ranks.size > 1:
            sums = sums * self._ranks.divisor
        scaled = None if eps is None else eps * unit**2
        return gsnr_sums(sums, self._squares[name], self.size, scaled, self._resolution)

    @cached_property
    def _squares(self) -> dict[str, Tensor]:
        squares = self._request.squares
        if squares is None:
            what = (
                "a sharded model" if self._engine.model.sharded else "weights that fill the device"
            )
            raise Unavailable(f"elementwise moments would need a whole copy of {what}")
        for name in self.names:
            if name not in squares:
                parameter = self._parameters[name]
                squares[name] = working(parameter.new_zeros(matrix_shape(parameter.shape)))
            self._ranks.add(name, squares[name])
        return squares

    def second_moment(self, name: str) -> Tensor:
        """m_j, flat."""
        return self._squares[name].view(-1) * (self._factor**2 / self.size)

    def projections(
        self, direction: Mapping[str, Tensor], weights: Mapping[str, Tensor] | None = None
    ) -> Tensor:
        """g_n·direction, by a replay. `weights` are the step's own, if the model has moved on."""
        parts = []
        for block in self._batch.blocks:
            reducer = Reducer(self._batch.rounding, direction=direction)
            self._sweep(block, reducer, weights)
            parts.append(self._table(block, reducer.dots).sum(0) * self._factor)
        return self._joined("projections", parts)

    def weighted_sq_norm(self, weights: Tensor) -> float:
        """‖mean of w_n·g_n‖², by a replay."""
        Allowance().require_copies(self._parameters.values(), 1)
        sums = {
            n: working(self._parameters[n].new_zeros(matrix_shape(self._parameters[n].shape)))
            for n in self.names
        }
        sizes = [block.size for block in self._batch.blocks]
        start = self._batch.own_start()
        for block, own in zip(
            self._batch.blocks, weights[start : start + sum(sizes)].split(sizes), strict=True
        ):

            def add(name: str, rows: Index, tile: Tensor, own: Tensor = own) -> None:
                sums[name][rows] += torch.tensordot(own.to(tile), tile, 1)

            self.visit(add, [block], skip_zeros=True)
        total = to_host([sq_norm(self._ranks.add(name, value)) for name, value in sums.items()])
        return float(total.sum()) / self.size**2

    def visit(
        self,
        visitor: Callable[[str, Index, Tensor], None],
        blocks: list[Block] | None = None,
        skip_zeros: bool = False,
    ) -> None:
        """Show `visitor` this rank's g_n, as (examples, rows, columns) tiles, by a replay."""
        seen: set[str] = set()

        def sink(name: str, uses: list[Factors], grad: Tensor, ok: Tensor) -> None:
            if name not in self.left_out and ok:
                seen.add(name)
                for rows, tile in tiles(uses, grad.shape, skip_zeros=skip_zeros):
                    visitor(name, rows, tile.mul_(self._factor))

        for block in blocks or self._batch.blocks:
            seen.clear()
            self._sweep(block, sink, None)
            for name in set() if skip_zeros else set(self.names) - seen:
                parameter = self._parameters[name]
                zeros = working(parameter.new_zeros(()))
                for rows, tile in tiles(
                    [Dense(zeros.expand(block.size, *parameter.shape))], parameter.shape
                ):
                    visitor(name, rows, tile)

    def _sweep(self, block: Block, sink: Sink, weights: Mapping[str, Tensor] | None) -> None:
        extraction = self._engine.sweep(block.backward, sink, weights)
        for name in extraction.sketches.keys() - extraction.measured - self.left_out.keys():
            raise Unavailable(
                f"{name} cannot be replayed: {extraction.reasons.get(name, 'it does not add up')}"
            )
