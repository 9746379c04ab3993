"""Checks that per-example gradients add up to autograd's own, by a random projection."""

from collections.abc import Mapping, Sequence
from functools import lru_cache

import torch
from torch import Tensor, nn

from ...adapters.torch.graph import Graph
from ...adapters.transformers import is_stock_model, is_transposed_linear
from ...numerics.factors import Factors, matrix_shape, working
from ...numerics.fused import rows_times
from .sites import Site

TRUSTED_AFTER, CHECKED_EVERY = 3, 10  # passes


@lru_cache(maxsize=256)
def _direction(length: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    generator = torch.Generator().manual_seed(length)
    return torch.randn(length, generator=generator, device="cpu").to(device, dtype)


def sketch(grad: Tensor) -> Tensor:
    matrix = working(grad).reshape(matrix_shape(grad.shape))
    return rows_times(matrix, _direction(matrix.shape[1], matrix.dtype, matrix.device))


def _is_plain_linear(site: Site) -> bool:
    layer = None if site.call is None else site.call.module
    if layer is None or "forward" in vars(layer):
        return False
    return type(layer) is nn.Linear or (is_stock_model(layer) and is_transposed_linear(layer))


class Trust:
    """Once the rules have added up on a graph, most later passes of that graph go unchecked."""

    def __init__(self) -> None:
        self._form: object = None
        self._passes = 0  # in a row, with that form and no parameter in doubt

    def trusted(self, graph: Graph, sites: Mapping[Site, object]) -> set[str]:
        """Only plain linear layers: another rule may be right on some values and not on others.

        A weight that is also used in some other way makes another graph.
        """
        own = [(site.key, site.names, found is None) for site, found in sites.items()]
        form = list(map(type, graph.nodes)), list(map(len, graph.users.values())), own
        self._passes, self._form = self._passes + 1 if form == self._form else 1, form
        if self._passes <= TRUSTED_AFTER or not self._passes % CHECKED_EVERY:
            return set()
        names = {name for site in sites for name in site.names}
        return names - {name for site in sites if not _is_plain_linear(site) for name in site.names}

    def withdraw(self) -> None:
        self._form = None


class Guard:
    """Verdicts are tensors, so that one transfer at the end of a pass fetches them all."""

    def __init__(self, rounding: float) -> None:
        self._rounding = rounding
        self._largest: Tensor | None = None

    def check(
        self, uses: Sequence[Factors], own: Tensor, live: Tensor, shape: torch.Size
    ) -> Tensor:
        """Whether the per-example parts add up to the sketch `own`, whether `own` equals `live`,
        and whether that tells anything: zero and NaN add up under any rule."""
        direction = _direction(matrix_shape(shape)[1], own.dtype, own.device)
        total, scale = torch.zeros_like(own), own.norm()
        self._largest = (
            scale if self._largest is None else torch.fmax(self._largest.to(scale), scale)
        )
        for use in uses:
            product, terms = use.times(direction)
            total, scale = total + product, scale + terms
        # Accelerators may multiply float32 matrices with a 10-bit mantissa.
        tolerance = max(3 * self._rounding, 1e-4 if own.device.type == "cpu" else 5e-3)
        # A gradient that is zero in theory, such as a key bias's, is nothing but rounding.
        allowed = tolerance * (scale + 1e-3 * self._largest)
        # Written so that NaN passes: it is a true reading, and no other route would mend it.
        are_off = torch.stack([(total - own).norm(), (own - live).norm()]) > allowed
        return torch.cat([~are_off, (scale > 0)[None]])
