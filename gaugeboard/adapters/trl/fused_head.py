"""TRL's fused head, which gives each label's log-probability."""

import sys
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from ...errors import Unavailable
from ..fused_head import FusedHead, shaped
from ..patching import wrapped
from ..torch.autograd import saved_by_function
from ..torch.graph import Node, kind, operands, walk

KIND = "ChunkedLogProbFunction"
PLACING = {"MaskedFill", "MaskedScatter", "View"}  # they lay its results out as the batch is
_FOR_METRICS = ("log_sum_sq_probs", "mean_logits", "is_top1")


def head_behind(node: Node | None) -> Node | None:
    """The head's node, if this is the node of the log-probabilities that the model returns."""
    nodes = walk([node] if node else [], lambda n: operands(n) if kind(n) in PLACING else [])
    return next((each for each in nodes if kind(each) == KIND), None)


def _labels_of(forward: Any) -> Tensor | None:
    """(rows, positions): the label that each position predicts."""
    shifted, labels = map(forward.named_input, ("shift_labels", "labels"))
    return shifted if shifted is not None or labels is None else labels[:, 1:]


def read_head(node: Node, forward: Any) -> FusedHead:
    """`forward` is the recorded call of the model that made the node."""
    saved, labels = saved_by_function(node), _labels_of(forward)
    if saved is None or labels is None:
        raise Unavailable("the fused head's tensors are offloaded, or it has no labels")
    states, weight, bias, targets, log_z, _, log_probs, _, support, *_ = saved
    labels = labels.to(targets.device)
    kept = (labels != -100).flatten().nonzero()[:, 0]
    # On a GPU it is given only the labelled tokens.
    own = kept if len(targets) == labels.numel() else torch.arange(len(kept), device=kept.device)
    fits = len(targets) in (labels.numel(), len(kept))
    if support is not None or not fits or not targets[own].equal(labels.flatten()[kept]):
        raise Unavailable("the fused head does not score the labels over the whole vocabulary")
    given = states[own], weight, bias, labels, (node.logit_scale, node.softcap, node.temperature)
    return FusedHead(*given, node.compute_dtype, lambda grad: grad[own], log_z[own], log_probs[own])


def _plain_head(_: Any, __: Any, *arguments: Any) -> tuple[Tensor | None, ...]:
    states, weight, bias, targets, temperature, _, cap, scale, wanted, *restrictions = arguments
    if any(ids is not None for ids in restrictions):
        raise Unavailable("the fused head scores only a part of the vocabulary")
    z = shaped(F.linear(states, weight, bias), scale, cap, temperature).log_softmax(-1)
    log_probs = z.gather(1, targets[:, None])[:, 0]
    entropy = -(z.exp() * z).sum(-1) if "entropy" in wanted else None
    # These take no gradient, and only keep the model's other results in their places.
    unused = (torch.zeros_like(log_probs) if name in wanted else None for name in _FOR_METRICS)
    return log_probs, entropy, *unused, None


def twice_differentiable_head() -> AbstractContextManager[None]:
    """TRL's own head has no second derivative."""
    head = getattr(sys.modules.get("trl.trainer.utils"), f"_{KIND}", None)
    return wrapped(head, "apply", _plain_head, this_thread_only=True) if head else nullcontext()
