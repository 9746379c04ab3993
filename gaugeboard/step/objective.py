"""Where the Hessian's objective comes from: a replay, or else the user's own graph."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor

from ..capture.ambient import autocast_as, autocast_now
from ..capture.backward import Backward
from ..capture.forward import Forward
from ..capture.graph import kind, walk
from ..capture.hooks import Capture
from ..capture.isolation import Isolation
from ..capture.model import WatchedModel
from ..capture.ranks import Ranks
from ..capture.replay import Replay
from ..capture.rounding import rounding
from ..capture.torch_private.autograd import is_python_function
from ..errors import Unavailable
from .hessian import NEEDS_CLOSURE, Hessian, Term
from .parts import Part, first_examples

_SAME_LOSS = 1e-4  # attention's math kernel rounds differently from the fused one


def can_replay(backward: Backward) -> bool:
    return backward.closure is not None or backward.returns_loss


def live_hessian(loss: Tensor, backward: Backward, model: WatchedModel, ranks: Ranks) -> Hessian:
    """On the user's own graph, before their backward pass frees it."""
    if (obstacle := _live_obstacle(loss, backward)) is not None:
        raise Unavailable(f"it would have to go through {obstacle}. {NEEDS_CLOSURE}")
    isolation = Isolation(model)

    @contextmanager
    def context() -> Iterator[None]:
        with isolation.active(), torch.enable_grad():
            yield

    terms: list[Term] = [lambda: (loss, True)]
    return Hessian(model.trainable, terms, context, ranks, None, isolation)


def _live_obstacle(loss: Tensor, backward: Backward) -> str | None:
    """What is in the graph that cannot be kept from seeing an extra backward pass."""
    if any(forward.hooks_before != backward.hooks_before for forward in backward.forwards):
        return "gradient hooks that were added during this step"
    results = [loss, *(ref() for forward in backward.forwards for ref in forward.results)]
    if any(result is not None and result.retains_grad for result in results):
        return "a tensor that retains its gradient"
    for node in walk([loss.grad_fn]):
        if is_python_function(node) and kind(node) != "_DDPSink":
            return f"{kind(node)}, whose backward pass may not be safe to repeat"
    return None


def replayed_hessian(
    capture: Capture, backwards: list[Backward], unit: float, ranks: Ranks, max_examples: int | None
) -> Hessian:
    """On a replay in float32, with the dropout of the step and attention's math kernel."""
    replay = Replay(capture, float32=True, twice_differentiable=True)
    total = sum(backward.count or 1 for backward in backwards)
    chosen: list[Backward] = []
    for backward in filter(can_replay, backwards):
        if not chosen or sum(b.count or 1 for b in (*chosen, backward)) <= (max_examples or total):
            chosen.append(backward)
    used = sum(backward.count or 1 for backward in chosen)
    weight = total / used / unit
    terms: list[Term] = []
    for backward in chosen:
        if not backward.returns_loss:
            terms.append(partial(_closure_loss, replay, backward, weight))
            continue
        for forward, seeds in (backward.cotangents or {}).items():
            part = first_examples(backward, forward, max_examples)
            used = used if part is None else part.count
            if backward.has_fused_head:
                slope = torch.cat([seeds[i].flatten() * weight for i in sorted(seeds)])
                terms.append(
                    partial(through_results, replay, backward, part, forward, partial(_dot, slope))
                )
                continue
            share = 1.0 if part is None else _share_of_loss(replay, part, next(iter(seeds)))
            own = forward if part is None else part.forward
            terms.append(partial(_returned_loss, replay, own, seeds, weight * share))
    return Hessian(
        replay.trainable,
        terms,
        replay.active,
        ranks,
        used if used < total else None,
        replay.isolation,
    )


def _dot(slope: Tensor, results: Tensor) -> Tensor:
    return results @ slope.to(results)


def _returned_loss(
    replay: Replay, forward: Forward, seeds: dict[int, Tensor], weight: float
) -> tuple[Tensor, bool]:
    results = replay.run(forward).results
    parts = [results[i].sum() * (float(seed) * weight) for i, seed in seeds.items()]
    same = all(_is_near(results[i], forward.scalars.get(i), replay, [forward]) for i in seeds)
    return torch.stack(parts).sum(), same


def _is_near(again: Tensor, first: Tensor | None, replay: Replay, forwards: list[Forward]) -> bool:
    """Not so if the forward pass has since moved its own state, as a momentum teacher does."""
    if first is None:
        return True
    tolerance = max(_SAME_LOSS, 5 * rounding(replay.capture.model, forwards))
    return math.isclose(again.item(), first.item(), rel_tol=tolerance, abs_tol=tolerance / 100)


def _closure_loss(replay: Replay, backward: Backward, weight: float) -> tuple[Tensor, bool]:
    assert backward.closure is not None and backward.factor is not None
    for forward in reversed(backward.forwards):
        replay.rewind(forward)
    off = dict.fromkeys(autocast_now(replay.capture.model.devices))
    with replay.isolation.model_code(), autocast_as(off):
        loss = backward.closure()
    again = [forward.main_input for forward, _ in replay.recorded]
    replay.recorded.clear()
    first = backward.forwards[0].main_input if backward.forwards else None
    if first is not None and not any(_same(first, other) for other in again):
        raise Unavailable(
            "the closure ran on another batch. In a loop over micro-batches, bind each one: "
            "closure=lambda batch=batch: ..."
        )
    same = _is_near(loss.sum(), backward.loss, replay, backward.forwards)
    return loss.sum() * (float(backward.factor) * weight), same


def _same(a: Tensor, b: Tensor | None) -> bool:
    return b is not None and a.shape == b.shape and torch.allclose(a, b.to(a), 0, 0, equal_nan=True)


def _share_of_loss(replay: Replay, part: Part, position: int) -> float:
    """What makes the loss of a part stand for the whole's. The model may return a sum or a mean."""
    doubled = part.forward.on_rows(2 * list(range(part.forward.rows or 0)))
    with replay.active(), torch.no_grad():
        once, twice = (float(replay.run(f).results[position]) for f in (part.forward, doubled))
    return part.share if abs(twice) > 1.5 * abs(once) else 1.0


def through_results(
    replay: Replay,
    backward: Backward,
    part: Part | None,
    forward: Forward,
    objective: Callable[[Tensor], Tensor],
) -> tuple[Tensor, bool]:
    """`objective` takes the results that the loss is made of, as one vector."""
    results, shapes = (
        replay.run(forward if part is None else part.forward).results,
        backward.result_shapes[forward],
    )
    if part is not None:
        whole = [part.as_of_the_whole(results[i], shapes[i]) for i in sorted(shapes)]
        return objective(torch.cat([t.flatten() for t in whole])) * part.share, True
    same = all(
        _is_near(results[i], first, replay, [forward]) for i, first in forward.scalars.items()
    )
    return objective(torch.cat([results[i].flatten() for i in sorted(shapes)])), same
