"""Holds gaugeboard's per-example gradients against a loop over the examples."""

import copy
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from typing import Any

import pandas as pd
import torch
from torch import Tensor, nn

from ..adapters.torch.trees import map_tensors
from ..capture.ambient import RandomState
from ..capture.backward import Backward
from ..capture.hooks import Capture
from ..capture.losses.criteria import found_losses
from ..capture.model import WatchedModel, wrappers
from ..errors import UsageError
from ..numerics.factors import Factors, matrix_shape, working
from ..numerics.tiles import tiles
from .engine.routes import Engine

LossFunction = Callable[[nn.Module, Any], Tensor]
_PROJECTIONS = 4


def _own_loss(model: nn.Module, batch: Any) -> Tensor:
    loss = getattr(model(**batch), "loss", None) if isinstance(batch, Mapping) else None
    if loss is None:
        raise UsageError(
            "The model returned no loss. Put labels in the batch, or pass loss_fn=lambda model, "
            "batch: ..."
        )
    return loss


def verify(
    model: nn.Module,
    batch: Any,
    loss_fn: LossFunction | None = None,
    *,
    weights: Tensor | None = None,
    tolerance: float = 1e-3,
    show: bool = True,
) -> pd.DataFrame:
    """Compare each parameter's per-example gradients with plain autograd, one example at a time.

    Works on a copy in eval mode, since dropout would differ between the two. Returns, and with
    `show` prints, a table by parameter: `status` ("ok", "WRONG", "left out" or "unused"), the
    relative `error`, and the `reason` for leaving it out.

    Args:
        batch: Tensors, perhaps nested, with the examples along the first axis.
        loss_fn: `loss_fn(model, batch)`. By default `model(**batch).loss`.
        weights: Each example's weight in the batch's loss. By default its share of the labels
            under a standard criterion, and otherwise 1/B; or 1 if the loss is a sum.
    """
    loss_fn = loss_fn or _own_loss
    twin = copy.deepcopy(wrappers(model)[-1]).eval()
    watched = WatchedModel(twin)
    random = RandomState.now(watched)
    try:
        with torch.enable_grad():
            ours, reasons, loss, shares, axis = _ours(watched, batch, loss_fn)
            losses, theirs = _loop(watched, batch, loss_fn, len(shares), axis)
    finally:
        random.restore()
    if weights is None:
        options = [shares, torch.full_like(shares, 1 / len(shares)), torch.ones_like(shares)]
        weights = min(options, key=lambda option: abs(float(option @ losses.nan_to_num()) - loss))
    theirs = {
        n: (found * weights.double()[:, None, None]).nan_to_num() for n, found in theirs.items()
    }
    # Some gradients are zero in theory, and nothing but rounding in practice.
    floor = 1e-4 * max((float(found.norm()) for found in theirs.values()), default=0.0) + 1e-300
    rows = {}
    for name in watched.trainable:
        if name in reasons or name not in ours:
            status = "left out" if name in reasons else "unused"
            rows[name] = status, float("nan"), reasons.get(name, "")
        else:
            expected = theirs.get(name, torch.zeros_like(ours[name]))
            error = float((ours[name] - expected).norm()) / max(float(expected.norm()), floor)
            rows[name] = ("ok" if error <= tolerance else "WRONG", error, "")
    table = pd.DataFrame.from_dict(rows, orient="index", columns=["status", "error", "reason"])
    if show:
        print(table.to_string(float_format="{:.1e}".format, na_rep=""))
        counts = table["status"].value_counts()
        print(", ".join(f"{count} {status}" for status, count in counts.items()))
    return table.rename_axis("parameter")


def _projected(matrices: Tensor) -> Tensor:
    """A few random combinations of the columns stand for a gradient, to spare memory."""
    generator = torch.Generator().manual_seed(0)
    directions = torch.randn(matrices.shape[-1], _PROJECTIONS, generator=generator, device="cpu")
    return (matrices @ directions.to(matrices)).cpu().double()


def _ours(
    model: WatchedModel, batch: Any, loss_fn: LossFunction
) -> tuple[dict[str, Tensor], dict[str, str], float, Tensor, int]:
    found: dict[str, Tensor] = {}

    def sink(name: str, uses: list[Factors], grad: Tensor, ok: Tensor) -> None:
        found[name] = torch.cat([_projected(tile) for _, tile in tiles(uses, grad.shape)], 1)

    capture, backward = Capture(model), Backward()
    capture.attach()
    capture.recording.calls = True
    engine = Engine(capture)
    loss = loss_fn(model.root, batch)
    with ExitStack() as hooks:
        backward.listen(loss, capture, hooks)
        backward.count_examples(None)
        with torch.no_grad():
            tokens = found_losses(loss, backward)
        extraction = engine.start(loss, backward, sink, hooks)
        loss.backward()
    engine.finish(extraction, backward)
    capture.detach()
    reasons = {
        n: extraction.reasons.get(n, "it does not add up")
        for n in extraction.sketches.keys() - extraction.measured
    }
    counts = (
        torch.ones(backward.size or 0, device="cpu") if tokens is None else tokens.keep.sum(1).cpu()
    )
    shares = counts.double() / counts.sum()
    return found, reasons, loss.item(), shares, backward.forwards[0].batch_axis


def _loop(
    model: WatchedModel, batch: Any, loss_fn: LossFunction, size: int, axis: int
) -> tuple[Tensor, dict[str, Tensor]]:
    losses = []
    found: dict[str, Tensor] = {}
    for n in range(size):

        def pick(t: Tensor, n: int = n) -> Tensor:
            batched = [a for a in (axis, 0) if t.ndim > a and t.shape[a] == size]
            return t.narrow(batched[0], n, 1).contiguous() if batched else t

        model.root.zero_grad()
        loss = loss_fn(model.root, map_tensors(pick, batch))
        loss.backward()
        losses.append(loss.item())
        for name, parameter in model.trainable.items():
            if parameter.grad is not None:
                own = _projected(working(parameter.grad).reshape(matrix_shape(parameter.shape)))
                found.setdefault(name, own.new_zeros(size, *own.shape))[n] = own
    return torch.tensor(losses, dtype=torch.float64, device="cpu"), found
