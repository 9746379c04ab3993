"""Per-example gradients: BackPACK extensions, and the routes for what has no rule."""

from ..statistics.factors import Dense, Outer, Rows
from . import convolution, embedding, linear, norm  # noqa: F401  (they register their rules)
from .backpack import BatchGrad, BatchL2Grad, SumGradSquared, Variance, extend
from .rule import Rule, register

__all__ = [
    "BatchGrad",
    "BatchL2Grad",
    "Dense",
    "Outer",
    "Rows",
    "Rule",
    "SumGradSquared",
    "Variance",
    "extend",
    "register",
]
