"""How sharp the loss is."""

import math
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import metrics
from ..arguments import require_count, require_positive
from ..capture.watchers import Underflow
from ..errors import Unavailable
from ..numerics.lanczos import Spectrum, extreme_eigenvalues
from ..numerics.sums import floats, sq_norm, to_host, wide
from ..step import diagonals, optimizers
from ..step.block import Block
from ..step.bridge import bridged_hessian
from ..step.hessian import NEEDS_CLOSURE, Hessian
from ..step.needs import Need
from ..step.objective import can_replay, live_hessian, replayed_hessian
from ..step.readings import Reading, Readings
from ..step.view import Step
from .base import Quantity, Schedule, ratio
from .presets import in_presets


class Examined(NamedTuple):
    result: Any
    examples: int | None  # on this rank, if they were only a part of its batch
    is_exact: bool
    live_block: Block | None  # the block whose own graph was used


class CurvatureQuantity(Quantity):
    """A gauge on Hessian products. `max_examples` bounds the part of the batch that it uses.

    Where the loss cannot be computed again, `examine` has to run on the user's graph before the
    backward pass, and so before the loss's factor is known. `report` then gets it as `scale`.
    """

    needs = frozenset({Need.HESSIAN})

    def __init__(
        self, every: Schedule = 1, *, max_examples: int | None = None, offset: int = 0
    ) -> None:
        super().__init__(every, offset=offset)
        self.max_examples = (
            None if max_examples is None else require_count("max_examples", max_examples)
        )

    def examine(self, step: Step, hessian: Hessian) -> Any:
        raise NotImplementedError

    def report(self, step: Step, result: Any, scale: float) -> dict[str, Reading]:
        raise NotImplementedError

    def before_backward(self, step: Step) -> None:
        """A loss that cannot be computed again has to be examined before its graph is freed."""
        blocks = step.batch.blocks
        replayable = step.model.sharded or any(can_replay(block.backward) for block in blocks)
        if blocks[-1].meets_other_ranks and not all(step.ranks.gather("replayable", replayable)):
            assert blocks[-1].live_loss is not None
            self.examine_live(step, blocks[-1].live_loss)

    def examine_live(self, step: Step, loss: Tensor) -> None:
        block = step.batch.blocks[-1]
        step.shared(("examined live", self), lambda: True)
        hessian = self._live_hessian(step, block, loss)
        try:
            examined = Examined(
                self.examine(step, hessian), hessian.examples, hessian.is_exact, block
            )
            step.shared(self, lambda: examined)
        finally:
            for forward in block.backward.forwards:
                if Underflow in forward.watchers:  # it has counted our own backward passes
                    forward.watchers[Underflow].counts.clear()

    def _live_hessian(self, step: Step, block: Block, loss: Tensor) -> Hessian:
        backward, most = block.backward, self.max_examples
        if backward.has_fused_head or (block.unit != "row" and len(backward.forwards) == 1):
            bridged = partial(bridged_hessian, loss, backward, step.batch.capture, step.ranks, most)
            return step.shared(("bridged hessian", most), bridged, this_phase=True)
        if step.batch.half_precision or step.model.compiled:
            raise Unavailable(f"it cannot use a half-precision or compiled graph. {NEEDS_CLOSURE}")
        whole = partial(live_hessian, loss, backward, step.model, step.ranks)
        return step.shared("live hessian", whole, this_phase=True)

    def _examine_replay(self, step: Step) -> Examined | None:
        if step.shared(("examined live", self), lambda: False) or not math.isfinite(step.loss):
            return None  # the live attempt has already said why it failed
        backwards = [block.backward for block in step.batch.blocks]
        if not step.model.sharded and not any(map(can_replay, backwards)):
            raise Unavailable(f"the step's graph is gone. {NEEDS_CLOSURE}")
        hessian = step.shared(
            ("hessian", self.max_examples),
            lambda: replayed_hessian(
                step.batch.capture, backwards, step.unit, step.ranks, self.max_examples
            ),
        )
        return Examined(self.examine(step, hessian), hessian.examples, hessian.is_exact, None)

    def measure(self, step: Step) -> Readings:
        examined = step.shared(self, lambda: self._examine_replay(step))
        if examined is None or examined.result is None:
            return {}
        scale, own, examples = 1.0, step.batch.own_size, examined.examples
        if (block := examined.live_block) is not None:
            assert block.backward.factor is not None
            first = block.size if len(step.batch.blocks) > 1 else None
            scale = float(block.backward.factor) / step.unit * (own / first if first else 1)
            examples = examples or first
            if scale <= 0 or len(set(step.ranks.gather("scale", scale))) > 1:
                raise Unavailable(
                    f"the loss's factor is negative, or differs between ranks. {NEEDS_CLOSURE}"
                )
        readings = self.report(step, examined.result, scale)
        everyone = step.ranks.gather("examples used", [examples, own, examined.is_exact])
        if any(part or not exact for part, _, exact in everyone):
            for reading in readings.values():
                reading.estimate = True
        if any(part for part, _, _ in everyone):
            used = sum(part or whole for part, whole, _ in everyone)
            readings[metrics.CURVATURE_EXAMPLES] = Reading(used)
        return readings


class _Lanczos(CurvatureQuantity):
    def __init__(
        self,
        every: Schedule = 1,
        *,
        tol: float = 1e-3,
        max_iter: int = 100,
        max_examples: int | None = None,
        offset: int = 0,
    ) -> None:
        super().__init__(every, max_examples=max_examples, offset=offset)
        self.tol, self.max_iter = require_positive("tol", tol), require_count("max_iter", max_iter)

    def solve(
        self, step: Step, hessian: Hessian, product: Any, k: int, both_ends: bool
    ) -> Spectrum:
        return extreme_eigenvalues(
            product,
            hessian.random(hessian.generator(step.number)),
            k=k,
            both_ends=both_ends,
            tol=self.tol,
            max_iter=self.max_iter,
        )


@in_presets(
    standard={"every": 500, "tol": 1e-2, "max_iter": 20, "max_examples": 4},
    full={"every": 10, "tol": 1e-2, "max_iter": 40},
)
class HessianEigenvalues(_Lanczos):
    """The Hessian's `k` largest eigenvalues and its smallest.

    Lanczos stops when each has a residual of `tol` relative to itself. If it stops at `max_iter`
    products instead, the values are marked as estimates.
    """

    def __init__(
        self,
        every: Schedule = 1,
        *,
        k: int = 1,
        tol: float = 1e-3,
        max_iter: int = 100,
        max_examples: int | None = None,
        offset: int = 0,
    ) -> None:
        super().__init__(
            every, tol=tol, max_iter=max_iter, max_examples=max_examples, offset=offset
        )
        self.k = require_count("k", k)

    def examine(self, step: Step, hessian: Hessian) -> tuple[Spectrum, dict[str, float]]:
        spectrum = self.solve(step, hessian, hessian.product, self.k, both_ends=True)
        shares = floats(
            {name: sq_norm(part) for name, part in hessian.split(spectrum.top_vector).items()}
        )
        spectrum.top_vector = torch.empty(0)
        return spectrum, shares

    def report(self, step: Step, result: Any, scale: float) -> dict[str, Reading]:
        spectrum, shares = result
        loose = not spectrum.residual <= self.tol
        names = [metrics.hessian_ev(rank) for rank in range(1, self.k + 1)]
        values = {
            **dict(zip(names, spectrum.top, strict=False)),
            metrics.HESSIAN_MIN_EV: spectrum.bottom,
        }
        return {
            **{name: Reading(value * scale, estimate=loose) for name, value in values.items()},
            metrics.HESSIAN_RESIDUAL: Reading(spectrum.residual),
            metrics.HESSIAN_PRODUCTS: Reading(spectrum.products),
            metrics.HESSIAN_TOP_SHARE: Reading(max(shares.values()), shares, estimate=loose),
        }


@in_presets(full={"every": 10, "tol": 1e-2, "max_iter": 40, "offset": 1})
class AdaptiveSharpness(_Lanczos):
    """The top eigenvalue of P⁻¹H, and its ratio to the stability limit (Cohen et al. 2022).

    P is the preconditioner that the optimizer holds, so there is none before its first step.
    """

    absent_if = "the optimizer has no state yet"

    def examine(self, step: Step, hessian: Hessian) -> Spectrum | None:
        if len(step.optimizers) > 1:
            raise Unavailable("several optimizers have no one preconditioner or stability limit")
        owners = optimizers.owners(step.optimizers)
        root = hessian.zeros()
        for name, part in hessian.split(root).items():
            if (parameter := step.parameters[name]) in owners:
                optimizer, group = owners[parameter]
                inverse = optimizers.inverse_preconditioner(optimizer, parameter, group)
                part += 0 if inverse is None else inverse**0.5
        if not root.any():
            return None
        spectrum = self.solve(
            step, hessian, lambda v: hessian.product(v * root).mul_(root), 1, both_ends=False
        )
        spectrum.top_vector = torch.empty(0)
        return spectrum

    def report(self, step: Step, result: Any, scale: float) -> dict[str, Reading]:
        sharpness, loose = result.top[0] * scale, not result.residual <= self.tol
        limit = optimizers.stability_limit(step.optimizers[0])
        return {
            metrics.ADAPTIVE_SHARPNESS: Reading(sharpness, estimate=loose),
            metrics.STABILITY_RATIO: Reading(limit and sharpness / limit, estimate=loose),
        }


@in_presets(full=10)
class HessianTrace(CurvatureQuantity):
    """tr H, from `samples` probes and six more products; or from one product a coordinate."""

    def __init__(
        self,
        every: Schedule = 1,
        *,
        samples: int = 16,
        exact: bool = False,
        max_examples: int | None = None,
        offset: int = 0,
    ) -> None:
        super().__init__(every, max_examples=max_examples, offset=offset)
        self.samples, self.exact = require_count("samples", samples, 2), exact

    def examine(self, step: Step, hessian: Hessian) -> Any:
        if self.exact:
            parts = hessian.split(_exact_diagonal(step, hessian))
            return diagonals.Trace(
                floats({name: wide(part).sum() for name, part in parts.items()}), 0.0
            )
        return step.shared(
            ("trace", id(hessian), self.samples),
            lambda: diagonals.estimated_trace(hessian, self.samples, step.number),
        )

    def report(self, step: Step, result: Any, scale: float) -> dict[str, Reading]:
        layers = {name: value * scale for name, value in result.layers.items()}
        return {
            metrics.HESSIAN_TRACE: Reading(sum(layers.values()), layers, estimate=not self.exact),
            metrics.HESSIAN_TRACE_STDERR: Reading(result.stderr * scale),
        }


def _exact_diagonal(step: Step, hessian: Hessian) -> Tensor:
    return step.shared(("diagonal", id(hessian)), lambda: diagonals.exact_diagonal(hessian))


class _TIC(HessianTrace):
    def __init__(
        self,
        every: Schedule = 1,
        *,
        eps: float | None = None,
        samples: int = 16,
        exact: bool = False,
        max_examples: int | None = None,
        offset: int = 0,
    ) -> None:
        require_count("samples", samples, 5)  # with fewer, a reciprocal has no finite variance
        super().__init__(
            every, samples=samples, exact=exact, max_examples=max_examples, offset=offset
        )
        self.eps = 0.0 if eps is None else require_positive("eps", eps)


@in_presets(full=10)
class TICTrace(_TIC):
    """S / (tr H + eps): Takeuchi's criterion by traces (Thomas et al. 2020)."""

    needs = frozenset({Need.HESSIAN, Need.EXAMPLE_NORMS})

    def report(self, step: Step, result: Any, scale: float) -> dict[str, Reading]:
        trace = scale * sum(result.layers[name] for name in step.examples.names)
        value = ratio(float(step.examples.sq_norms.mean()), trace + self.eps)
        return {metrics.TIC_TRACE: Reading(value, estimate=not self.exact)}


@in_presets(full=10)
class TICDiag(_TIC):
    """Σ m_j / (h_j + eps), with h the Gauss-Newton diagonal, or the Hessian's if `exact`."""

    needs = frozenset({Need.HESSIAN, Need.SECOND_MOMENTS})

    def examine(self, step: Step, hessian: Hessian) -> dict[str, Tensor]:
        if self.exact:
            return hessian.split(_exact_diagonal(step, hessian))
        diagonal = diagonals.gauss_newton_diagonal(hessian, self.samples, step.number)
        # The reciprocal of χ²(K) / K has mean K / (K − 2).
        return hessian.split(diagonal.mul_(self.samples / (self.samples - 2)))

    def report(self, step: Step, result: Any, scale: float) -> dict[str, Reading]:
        step.forget(self)
        sums = []
        for name in step.examples.names:
            curvature = result[name].flatten() * scale + self.eps
            flat = curvature.abs() < 1e3 * torch.finfo(curvature.dtype).tiny
            sums.append(
                wide(step.examples.second_moment(name).div_(curvature).masked_fill_(flat, 0).sum())
            )
        return {metrics.TIC_DIAG: Reading(float(to_host(sums).sum()), estimate=not self.exact)}
