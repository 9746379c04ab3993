"""How sharp the loss is in its sharpest directions."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from .. import metrics
from ..errors import Unavailable
from ..numerics.lanczos import (
    Spectrum,
    basis_fits,
    basis_size,
    ends_by_two_vectors,
    extreme_eigenvalues,
)
from ..numerics.sums import FOLD, add_unfolded, folded, sq_norm
from ..numerics.transfers import floats
from ..step import optimizers
from ..step.hessian import Hessian
from ..step.readings import Reading
from ..step.view import Step
from ..support.arguments import require_count, require_positive
from ..support.progress import PROGRESS, Task, leaving_out
from .base import Schedule
from .curvature import CurvatureQuantity
from .presets import in_presets

AddProduct = Callable[[Tensor, Tensor], Tensor]
_LEAST_COST, _PRODUCT_COST = 5.5, 2.5  # plain steps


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
        self._last_top: dict[str, Tensor] = {}  # the last top vector, folded

    def expected_cost(self, batch_size: int) -> float:
        rows = min(1, (self.max_examples or math.inf) / max(1, batch_size))
        return _LEAST_COST + _PRODUCT_COST * self.max_iter * rows

    def solve(
        self, step: Step, hessian: Hessian, product: Any, k: int, both_ends: bool
    ) -> Spectrum:
        """Runs Lanczos with a basis whatever the model's size, which gives the whole top vector."""
        hessian.require_room(self._vectors_held(hessian, k))
        start = hessian.random(hessian.generator(step.number))
        return extreme_eigenvalues(
            product, start, k=k, both_ends=both_ends, tol=self.tol, max_iter=self.max_iter
        )

    def _vectors_held(self, hessian: Hessian, k: int) -> int:
        return 2 + min(basis_size(hessian.length * hessian.dtype.itemsize, k), self.max_iter)

    def _solve(
        self, step: Step, hessian: Hessian, add_product: AddProduct, k: int, both_ends: bool
    ) -> tuple[Spectrum, dict[str, float], bool]:
        """The spectrum, each parameter's share of its top vector, and whether those are rough."""
        purpose = "finding how sharp the loss is"
        PROGRESS.plan(Task(purpose, leaving_out(self.name), self.max_iter, "product"))
        is_small = basis_fits(hessian.length * hessian.dtype.itemsize, k)
        has_basis = k > 1 or (is_small and hessian.has_room(self._vectors_held(hessian, k)))
        if has_basis:
            spectrum = self.solve(
                step, hessian, lambda v: add_product(hessian.zeros(), v), k, both_ends
            )
            parts = list(hessian.split(spectrum.top_vector).values())
        else:
            sizes = [min(p.numel(), FOLD) for p in hessian.parameters.values()]
            spectrum = ends_by_two_vectors(
                add_product,
                self._warmed(hessian.random(hessian.generator(step.number)), hessian),
                lambda v: torch.cat([folded(part.view(-1)) for part in hessian.split(v).values()]),
                both_ends=both_ends,
                tol=self.tol,
                max_iter=self.max_iter,
            )
            parts = list(spectrum.top_vector.split(sizes))
            is_finite = math.isfinite(spectrum.residual)
            self._last_top = dict(zip(hessian.parameters, parts, strict=True)) if is_finite else {}
        squares = floats(dict(zip(hessian.parameters, map(sq_norm, parts), strict=True)))
        total = sum(squares.values())
        spectrum.top_vector = torch.empty(0, device="cpu")
        return spectrum, {name: part / total for name, part in squares.items()}, not has_basis

    def _warmed(self, start: Tensor, hessian: Hessian) -> Tensor:
        """The random part stays, so that a new sharp direction is as easy to find as ever."""
        for name, part in hessian.split(start).items():
            last = self._last_top.get(name)
            if last is not None and len(last) == min(part.numel(), FOLD):
                add_unfolded(part.view(-1), last.to(part), math.sqrt(hessian.length))
        return start


@in_presets(
    standard={"every": 500, "tol": 1e-2, "max_iter": 20, "max_examples": 4},
    full={"every": 10, "tol": 1e-2, "max_iter": 40},
    auto={"every": 50, "tol": 5e-2, "max_iter": 8, "max_examples": 2},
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

    def examine(self, step: Step, hessian: Hessian) -> Any:
        return self._solve(step, hessian, hessian.add_product, self.k, both_ends=True)

    def report(self, step: Step, result: Any, scale: float) -> dict[str, Reading]:
        spectrum, shares, rough = result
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
            metrics.HESSIAN_TOP_SHARE: Reading(
                max(shares.values()), shares, estimate=loose or rough
            ),
        }


@in_presets(full={"every": 10, "tol": 1e-2, "max_iter": 40, "offset": 1})
class AdaptiveSharpness(_Lanczos):
    """The top eigenvalue of P⁻¹H, and its ratio to the stability limit (Cohen et al. 2022).

    P is the preconditioner that the optimizer holds, so there is none before its first step. The
    limit assumes that P holds still, which it does not for a row of an embedding table: a rare
    token's P⁻¹ is up to 1/ε, until its own gradient comes. So the ratio leaves such weights out.
    """

    absent_if = "the optimizer has no state yet"

    def examine(self, step: Step, hessian: Hessian) -> tuple[Spectrum, Spectrum | None] | None:
        if len(step.optimizers) > 1:
            raise Unavailable("several optimizers have no one preconditioner or stability limit")
        owners = optimizers.owners(step.optimizers)
        root = hessian.zeros()
        roots = {n: part for n, part in hessian.split(root).items() if step.parameters[n] in owners}
        for name, part in roots.items():
            optimizer, group = owners[step.parameters[name]]
            inverse = optimizers.inverse_preconditioner(optimizer, step.parameters[name], group)
            part += 0 if inverse is None else inverse**0.5

        def add_product(total: Tensor, vector: Tensor) -> Tensor:
            return total.addcmul_(hessian.product(vector * root), root)

        def top() -> Spectrum | None:
            return self._solve(step, hessian, add_product, 1, False)[0] if root.any() else None

        if (whole := top()) is None:
            return None
        kept = int(root.count_nonzero())
        _leave_out_unsteady(step, roots)
        return whole, whole if int(root.count_nonzero()) == kept else top()

    def report(self, step: Step, result: Any, scale: float) -> dict[str, Reading]:
        def reading(spectrum: Spectrum, unit: float) -> Reading:
            return Reading(
                spectrum.top[0] * scale / unit, estimate=not spectrum.residual <= self.tol
            )

        whole, steady = result
        limit = optimizers.stability_limit(step.optimizers[0])
        return {
            metrics.ADAPTIVE_SHARPNESS: reading(whole, 1),
            metrics.STABILITY_RATIO: reading(steady, limit) if steady and limit else Reading(),
        }


def _leave_out_unsteady(step: Step, roots: dict[str, Tensor]) -> None:
    """Under Adam: embedding tables, and any coordinate that has yet to get a gradient."""
    tables = {
        name
        for module, slots in step.model.slots.items()
        if isinstance(module, nn.Embedding | nn.EmbeddingBag)
        for name in slots.values()
    }
    owners = optimizers.owners(step.optimizers)
    for name, root in roots.items():
        optimizer, group = owners[step.parameters[name]]
        state = optimizer.state.get(step.parameters[name], {})
        if (adam := optimizers.adam_second_moment(group, state)) is not None:
            root.mul_(0 if name in tables else adam[0] > 0)
