"""The trace and the diagonal of curvature matrices."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.autograd.graph import GradientEdge

from ..adapters.torch.autograd import saved_integer, saved_tensor
from ..adapters.torch.graph import Edge, Node, kind, operands, walk
from ..capture.backward import is_linear
from ..capture.losses.criteria import MEAN
from ..errors import Unavailable
from ..numerics.sums import dots, sq_norm
from ..numerics.transfers import floats
from .hessian import Hessian

MAX_EXACT = 100_000
DEFLATED = 3
_ALSO_LINEAR = {"NllLoss", "NllLoss2D", "Gather", "MaskedFill", "Index", "Select", "Slice"}


@dataclass
class Trace:
    layers: dict[str, float]
    stderr: float


def exact_diagonal(hessian: Hessian) -> Tensor:
    if hessian.length > MAX_EXACT:
        raise Unavailable(
            f"exact=True takes one product for each of {hessian.length:,} parameters, and is for "
            f"models of up to {MAX_EXACT:,}"
        )
    diagonal, unit = hessian.zeros(), hessian.zeros()
    for j in range(hessian.length):
        unit[j] = 1
        diagonal[j] = hessian.product(unit)[j]
        unit[j] = 0
    return diagonal


def _by_layer(hessian: Hessian, a: Tensor, b: Tensor) -> Tensor:
    pairs = zip(hessian.split(a).items(), hessian.split(b).values(), strict=True)
    values = floats({name: dots(x.flatten(), y.flatten()) for (name, x), y in pairs})
    return torch.tensor(list(values.values()), dtype=torch.float64, device="cpu")


def estimated_trace(hessian: Hessian, samples: int, seed: int) -> Trace:
    """Hutchinson's estimate, with the sharpest directions taken exactly (Meyer et al. 2021).

    With Π the projector on those, H = HΠ + ΠH(1−Π) + (1−Π)H(1−Π). Only the last is sampled.
    """
    generator = hessian.generator(seed)

    def signs() -> Tensor:
        return hessian.random(generator, signs=True)

    basis: list[Tensor] = []

    def deflate(vector: Tensor) -> Tensor:
        for direction in basis:
            vector.addcmul_(direction, dots(direction, vector).to(vector), value=-1)
        return vector

    for _ in range(min(DEFLATED, hessian.length - 1)):
        image = hessian.product(signs())
        before = float(sq_norm(image))
        after = float(sq_norm(deflate(deflate(image))))
        if after > 1e-8 * before:
            basis.append(image.div_(math.sqrt(after)))
    known = torch.zeros(len(hessian.parameters), dtype=torch.float64, device="cpu")
    for direction in basis:
        image = hessian.product(direction)
        known += _by_layer(hessian, direction, image)
        known += _by_layer(hessian, direction, deflate(image))
    draws = []
    for _ in range(samples):
        probe = signs()
        draws.append(_by_layer(hessian, probe, deflate(hessian.product(deflate(probe.clone())))))
    table = torch.stack(draws)
    layers = dict(zip(hessian.parameters, (known + table.mean(0)).tolist(), strict=True))
    return Trace(layers, float(table.sum(1).std()) / math.sqrt(samples))


def gauss_newton_diagonal(hessian: Hessian, samples: int, seed: int) -> Tensor:
    """The mean of (Jᵀs)², with s Gaussian and the loss's output Hessian for its covariance.

    Each entry is the true one times χ²(samples) / samples.
    """
    generator = hessian.generator(seed * hessian.ranks.size + hessian.ranks.rank)
    diagonal = hessian.zeros()
    for _ in range(samples):
        draw = hessian.zeros()
        with hessian.context(), hessian.within_memory():
            for loss in hessian.losses():
                heads = _heads(loss)
                edges = [GradientEdge(node, 0) for node in heads]
                weights = torch.autograd.grad(loss, edges, retain_graph=True)
                noise = [_noise(node, w, generator) for node, w in zip(heads, weights, strict=True)]
                hessian.add_gradient(
                    draw, [GradientEdge(*node.next_functions[0]) for node in heads], noise
                )
        hessian.ranks.add("gauss-newton", draw)
        diagonal.addcmul_(draw, draw, value=1 / (samples * hessian.ranks.size))
    return diagonal


def _heads(loss: Tensor) -> list[Node]:
    def linear(node: Node) -> bool:
        return is_linear(node) or kind(node) in _ALSO_LINEAR

    nodes = walk([loss.grad_fn], lambda node: operands(node) if linear(node) else [])
    heads = [node for node in nodes if not linear(node)]
    if not heads or any(kind(node) not in ("LogSoftmax", "MseLoss") for node in heads):
        raise Unavailable(
            "the Gauss-Newton diagonal needs a cross-entropy or squared-error loss. "
            "On a small model, pass exact=True"
        )
    return heads


@torch.no_grad()
def _noise(node: Node, weight: Tensor, generator: torch.Generator) -> Tensor:
    shape = Edge(*node.next_functions[0]).shape
    normal = torch.randn(shape, generator=generator, device=generator.device).to(weight)
    if kind(node) == "MseLoss":
        count = shape.numel() if saved_integer(node, "reduction") == MEAN else 1
        return normal * (2 * weight / count).sqrt()
    axis = saved_integer(node, "dim")
    root = (saved_tensor(node, "result") / 2).exp()
    normal *= root
    # The covariance of this is diag(p) − ppᵀ.
    normal -= root.square_() * normal.sum(axis, keepdim=True)
    return normal * (-weight.sum(axis, keepdim=True)).clamp(min=0).sqrt()
