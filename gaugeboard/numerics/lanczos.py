"""Both ends of a symmetric operator's spectrum, by Lanczos.

Power iteration finds the eigenvalue of largest magnitude, which on pretrained T5 is negative.
SciPy's `eigsh` would move every vector to the host, and gives no answer within a set budget.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from .sums import dots, sq_norm

BASIS_BYTES = 16 * 2**20
MAX_BASIS = 64


@dataclass
class Spectrum:
    top: list[float]  # descending
    bottom: float
    residual: float  # the largest ‖Hv − λv‖ / |λ| among the values asked for
    products: int
    top_vector: Tensor


def basis_fits(vector_bytes: int, k: int) -> bool:
    """Whether a basis is too small to matter."""
    return basis_size(vector_bytes, k) * vector_bytes <= BASIS_BYTES


def basis_size(vector_bytes: int, k: int) -> int:
    """As many vectors as fit the budget, and never too few to restart."""
    return max(2 * k + 6, min(MAX_BASIS, BASIS_BYTES // vector_bytes))


def extreme_eigenvalues(
    product: Callable[[Tensor], Tensor],
    start: Tensor,
    *,
    k: int,
    both_ends: bool,
    tol: float,
    max_iter: int,
) -> Spectrum:
    """With a basis, and thick restarts when that is full (Wu and Simon 2000)."""
    capacity = min(basis_size(start.nbytes, k), max_iter, len(start))
    basis = start.new_empty(capacity, len(start))
    projected = torch.zeros(capacity, capacity, dtype=torch.float64, device="cpu")
    count, vector, length = 0, start, float(sq_norm(start).sqrt())
    del start
    for products in range(1, max_iter + 1):
        torch.div(vector, length, out=basis[count])
        del vector
        vector = product(basis[count])
        count += 1
        column = _orthogonalise(vector, basis[:count])
        length = float(sq_norm(vector).sqrt())
        if not (column.isfinite().all() and math.isfinite(length)):
            return Spectrum([math.nan] * k, math.nan, math.nan, products, vector.fill_(math.nan))
        projected[count - 1, :count] = projected[:count, count - 1] = column
        values, ritz = torch.linalg.eigh(projected[:count, :count])
        residual = _residual(values, length * ritz[-1], k, both_ends)
        exhausted = count == len(vector) or length == 0
        if (residual <= tol and count >= k) or exhausted or products == max_iter:
            break
        if count == capacity:
            spare = (capacity - k - 1) // 3
            kept = [*range(1 + spare // 2), *range(count - k - spare + spare // 2, count)]
            for block in basis.split(2**18, dim=1):
                block[: len(kept)] = ritz[:, kept].T.to(basis) @ block
            count = len(kept)
            projected.zero_()[:count, :count] = values[kept].diag()
    top_vector = torch.mv(basis[:count].T, ritz[:, -1].to(basis), out=vector)
    return Spectrum(values.flip(0)[:k].tolist(), float(values[0]), residual, products, top_vector)


def ends_by_two_vectors(
    add_product: Callable[[Tensor, Tensor], object],
    vector: Tensor,
    summarise: Callable[[Tensor], Tensor],
    *,
    both_ends: bool,
    tol: float,
    max_iter: int,
) -> Spectrum:
    """With no basis. `add_product(total, v)` adds Hv to `total`, and `vector` is overwritten.

    Orthogonality is then lost, which repeats values that have converged but does not move the
    ends (Paige 1980). Of the top vector there is only `summarise` of it, which must be linear.
    """
    vector /= float(sq_norm(vector).sqrt())
    other, summaries = torch.zeros_like(vector), []
    projected = torch.zeros(max_iter + 1, max_iter + 1, dtype=torch.float64, device="cpu")
    for last in range(max_iter):
        summaries.append(summarise(vector))
        add_product(other, vector)
        projected[last, last] = along = float(dots(vector, other))
        length = float(sq_norm(other.add_(vector, alpha=-along)).sqrt())
        if not math.isfinite(length):
            return Spectrum([math.nan], math.nan, math.nan, last + 1, summaries[0] * math.nan)
        values, ritz = torch.linalg.eigh(projected[: last + 1, : last + 1])
        residual = _residual(values, length * ritz[-1], 1, both_ends)
        if residual <= tol:
            break
        projected[last + 1, last] = projected[last, last + 1] = length
        vector, other = other.div_(length), vector.mul_(-length)
    top = torch.zeros_like(summaries[0])
    for summary, weight in zip(summaries, ritz[:, -1].tolist(), strict=True):
        top.add_(summary, alpha=weight)
    return Spectrum([float(values[-1])], float(values[0]), residual, len(summaries), top)


def _residual(values: Tensor, errors: Tensor, k: int, both_ends: bool) -> float:
    wanted = [*range(max(0, len(values) - k), len(values)), *([0] if both_ends else [])]
    # A random start lies almost wholly in the flat directions, so zero soon looks like an
    # end. It is held to the rounding error of the other end, and to nothing looser.
    scales = values[wanted].abs().clamp(min=1e-6 * float(values.abs().max()) + 1e-300)
    return float((errors[wanted].abs() / scales).max())


def _orthogonalise(vector: Tensor, basis: Tensor) -> Tensor:
    """Take the basis out of `vector`, twice for rounding's sake, and return the coefficients."""
    total = torch.zeros(len(basis), dtype=torch.float64, device="cpu")
    for _ in range(2):
        coefficients = dots(basis, vector)
        vector.addmv_(basis.T, coefficients.to(vector), alpha=-1)
        total += coefficients.cpu()
    return total
