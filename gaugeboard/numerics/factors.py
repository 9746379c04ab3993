"""The per-example gradients of one use of one parameter, in factored form."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from .runs import Runs

Regroup = Callable[[Tensor], Tensor]  # (rows, ...) to (B, rows per example, ...)


def working(tensor: Tensor) -> Tensor:
    """`tensor`, dense and in at least float32."""
    tensor = tensor.to_dense() if tensor.is_sparse else tensor
    return tensor.to(torch.promote_types(tensor.dtype, torch.float32))


def matrix_shape(shape: Sequence[int]) -> tuple[int, int]:
    """Statistics see every parameter as a matrix."""
    if len(shape) < 2:
        return math.prod(shape), 1
    return math.prod(shape[:-1]), shape[-1]


def _tokens(tensor: Tensor) -> Tensor:
    return tensor.reshape(len(tensor), -1, tensor.shape[-1])


@dataclass
class Outer:
    """A matrix whose gradient for example n is Σ_t left[n, t] ⊗ right[n, t].

    `left` is (B, ..., rows) and `right` is (B, ..., columns).
    """

    left: Tensor
    right: Tensor

    def regrouped(self, regroup: Regroup) -> "Outer":
        return Outer(working(_tokens(regroup(self.left))), working(_tokens(regroup(self.right))))

    def times(self, vector: Tensor) -> tuple[Tensor, Tensor]:
        """The summed gradient times `vector`, and the size of the terms that were added."""
        left, weights = self.left.flatten(0, 1), self.right.flatten(0, 1) @ vector
        return weights @ left, (torch.linalg.vector_norm(left, dim=1) * weights).norm()


@dataclass
class Rows:
    """A table whose gradient for example n has values[n, t] added to row indices[n, t].

    `indices` is (B, ...) and `values` is (B, ..., columns).
    """

    indices: Tensor
    values: Tensor
    height: int

    def regrouped(self, regroup: Regroup) -> "Rows":
        indices = regroup(self.indices).flatten(1).long()
        return Rows(indices, working(_tokens(regroup(self.values))), self.height)

    def times(self, vector: Tensor) -> tuple[Tensor, Tensor]:
        terms = self.values.flatten(0, 1) @ vector
        return terms.new_zeros(self.height).index_add_(
            0, self.indices.flatten(), terms
        ), terms.norm()


@dataclass
class Dense:
    """The gradients themselves, (B, *parameter.shape). For small parameters."""

    values: Tensor

    def regrouped(self, regroup: Regroup) -> "Dense":
        groups = working(regroup(self.values))
        return Dense(groups[:, 0] if groups.shape[1] == 1 else groups.sum(1))

    def matrices(self) -> Tensor:
        return self.values.reshape(len(self.values), *matrix_shape(self.values.shape[1:]))

    def times(self, vector: Tensor) -> tuple[Tensor, Tensor]:
        terms = self.matrices() @ vector
        return terms.sum(0), terms.norm()


Factors = Outer | Rows | Dense | Runs


def merged(uses: Sequence[Factors]) -> list[Factors]:
    """The same sum, with at most one term of each kind but `Runs`."""
    outers = [use for use in uses if isinstance(use, Outer)]
    rows = [use for use in uses if isinstance(use, Rows)]
    dense = [use for use in uses if isinstance(use, Dense)]
    if len(outers) > 1:
        left, right = [use.left for use in outers], [use.right for use in outers]
        outers = [Outer(torch.cat(left, 1), torch.cat(right, 1))]
    if len(rows) > 1:
        indices, values = [use.indices for use in rows], [use.values for use in rows]
        rows = [Rows(torch.cat(indices, 1), torch.cat(values, 1), rows[0].height)]
    if len(dense) > 1:
        dense = [Dense(sum((use.values for use in dense[1:]), dense[0].values))]
    return [*outers, *rows, *dense, *(use for use in uses if isinstance(use, Runs))]
