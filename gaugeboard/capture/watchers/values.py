"""What a watcher is, and those that read activations, their gradients and the logits."""

import math
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from ...adapters.torch.devices import chunk_size
from ...adapters.torch.graph import Node, edge_of
from ...adapters.torch.modules import has_children
from ...adapters.torch.trees import first_float
from ...adapters.trl.fused_head import head_behind, read_head
from ...errors import Unavailable
from ..forward import Forward
from ..model import WatchedModel, multiplies_matrices

FP16_MAX = 65504.0
FP16_FLUSH = 2.0**-25  # half the smallest subnormal: this and less rounds to zero


def magnitude(tensor: Tensor) -> Tensor:
    """The largest absolute value, without a temporary of the tensor's size."""
    dtype = torch.promote_types(tensor.dtype, torch.float32)
    if tensor.is_cuda:  # one kernel, which on the CPU is the slower way
        return torch.linalg.vector_norm(tensor.detach(), math.inf, dtype=dtype)
    low, high = torch.aminmax(tensor.detach())
    return torch.maximum(-low, high).to(dtype)


def headroom_bits(largest: float) -> float:
    with np.errstate(divide="ignore"):
        return float(np.log2(FP16_MAX) - np.log2(largest))


def runs_in_fp16(model: WatchedModel, forward: Forward) -> bool:
    return torch.float16 in (*forward.autocast_dtypes, *model.dtypes)


class Watcher:
    """One is made for each outermost call."""

    reads_gradients: ClassVar[bool] = False

    def __init__(self, forward: Forward) -> None:
        self._autocast_dtypes = forward.autocast_dtypes

    @property
    def fp16_autocast(self) -> bool:
        return torch.float16 in self._autocast_dtypes

    @classmethod
    def can_watch_live(cls, model: WatchedModel, forward: Forward) -> bool:
        """Whether it can watch the user's own pass. If not, it watches a replay."""
        return not model.compiled

    def context(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def enter(self, name: str) -> None:
        """A module is about to run."""

    def leave(self, name: str, module: nn.Module, inputs: Any, output: Any) -> None:
        """A module has run."""

    def results(self) -> Iterable[Tensor]:
        """Those of its tensors that the host is going to read."""
        return ()


class Activations(Watcher):
    """Each module's largest output, and which of those outputs fp16 has to hold."""

    def __init__(self, forward: Forward) -> None:
        super().__init__(forward)
        self.largest: dict[str, Tensor] = {}
        self.in_fp16: set[str] = set()

    def leave(self, name: str, module: nn.Module, inputs: Any, output: Any) -> None:
        result = first_float(output)
        if result is None or (not result.ndim and has_children(module)):  # a model's own loss
            return
        value = magnitude(result)
        self.largest[name] = value.maximum(self.largest[name]) if name in self.largest else value
        would = multiplies_matrices(module) and not self.fp16_autocast
        would &= not vars(module).get("kept_in_float32", False)
        if would or result.dtype == torch.float16:
            self.in_fp16.add(name)

    def results(self) -> Iterable[Tensor]:
        return self.largest.values()


class Underflow(Watcher):
    """By module, how many output gradients fp16 would flush, how many are not zero, and how many
    chunks of them hold NaN."""

    reads_gradients = True

    def __init__(self, forward: Forward) -> None:
        super().__init__(forward)
        self.counts: dict[str, Tensor] = {}

    @classmethod
    def can_watch_live(cls, model: WatchedModel, forward: Forward) -> bool:
        # What fp16 has already flushed looks like a true zero.
        return not model.compiled and not runs_in_fp16(model, forward)

    def leave(self, name: str, module: nn.Module, inputs: Any, output: Any) -> None:
        result = first_float(output) if multiplies_matrices(module) else None
        edge = None if result is None else edge_of(result)
        if edge is not None:
            edge.on_gradient(partial(self._count, name))

    def results(self) -> Iterable[Tensor]:
        return self.counts.values()

    def _count(self, name: str, grad: Tensor) -> None:
        counts = self.counts.get(name, 0)
        for chunk in grad.detach().reshape(-1).split(chunk_size(grad)):
            # Ones and zeros as floats: on the CPU, kernels on booleans are several times slower.
            sizes = chunk.to(torch.promote_types(chunk.dtype, torch.float32)).abs()
            zeros = torch.eq(sizes, 0, out=torch.empty_like(sizes)).sum().long()
            spoiled = sizes.sum().isnan().long()
            small = sizes.le_(FP16_FLUSH).sum().long()
            counts = counts + torch.stack([small - zeros, len(sizes) - zeros, spoiled])
            self.counts[name] = counts


class Logits(Watcher):
    """For each position of the model's logits, their logsumexp, largest magnitude and mean."""

    def __init__(self, forward: Forward) -> None:
        super().__init__(forward)
        self.outermost = forward.module
        self.rows: list[Tensor] | None = None
        self.labelled: Tensor | None = None  # the positions that a fused head has scored
        self._forward = forward

    def leave(self, name: str, module: nn.Module, inputs: Any, output: Any) -> None:
        if module is not self.outermost:
            return
        logits = output.get("logits") if isinstance(output, dict) else None
        if isinstance(output, dict) and isinstance(scored := output.get("log_probs"), Tensor):
            self._read_fused_head(head_behind(scored.grad_fn))
        if logits is None:
            items = output if isinstance(output, tuple | list) else [output]
            logits = first_float([t for t in items if isinstance(t, Tensor) and t.ndim > 1])
        if logits is None:
            return
        dtype = torch.promote_types(logits.dtype, torch.float32)
        positions = max(1, chunk_size(logits) // logits.shape[-1])
        chunks = logits.detach().flatten(0, -2).split(positions)
        log_z = torch.cat([chunk.to(dtype).logsumexp(-1) for chunk in chunks])
        largest = torch.cat([chunk.abs().amax(-1).to(dtype) for chunk in chunks])
        mean = torch.cat([chunk.mean(-1, dtype=dtype) for chunk in chunks])
        self.rows = [column.view(logits.shape[:-1]) for column in (log_z, largest, mean)]

    def _read_fused_head(self, node: Node | None) -> None:
        if node is not None:
            with suppress(Unavailable):
                head = read_head(node, self._forward)
                parts = [torch.stack([z.abs().amax(1), z.sum(1)]) for z in head.chunks()]
                largest, sums = torch.stack(parts, 2)
                columns = head.log_z, largest.amax(1), sums.sum(1) / len(head.weight)
                self.rows, self.labelled = list(map(head.laid_out, columns)), head.keep
