"""A head that scores each label and never forms the logits, as TRL and Liger have.

With h a token's state, z = cap(scale · (W h + b)) / temperature, and the token's result is
log softmax(z) at the label.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from .torch.devices import chunk_size


def shaped(scores: Tensor, scale: float, cap: float | None, temperature: float) -> Tensor:
    scores = scores * scale if cap is None else cap * torch.tanh(scores * (scale / cap))
    return scores / temperature


@dataclass
class FusedHead:
    """One call, with only its labelled tokens."""

    states: Tensor
    weight: Tensor
    bias: Tensor | None
    labels: Tensor  # (rows, positions), with -100 where there is none
    shaping: tuple[float, float | None, float]
    dtype: torch.dtype  # of its matrix product
    token_gradients: Callable[
        [Tensor], Tensor
    ]  # by log-probability, from that of the node's result
    log_z: Tensor
    log_probs: Tensor

    @property
    def keep(self) -> Tensor:
        return self.labels != -100

    def laid_out(self, values: Tensor) -> Tensor:
        """One value for each token, as (rows, positions)."""
        return values.new_zeros(self.labels.shape).masked_scatter(self.keep, values)

    def logits(self, tokens: slice, classes: slice) -> Tensor:
        scores = self.states[tokens].to(self.dtype) @ self.weight[classes].to(self.dtype).T
        if self.bias is not None:
            scores += self.bias[classes].to(self.dtype)
        return shaped(scores.to(self.log_z.dtype), *self.shaping)

    def chunks(self) -> Iterator[Tensor]:
        step = max(1, chunk_size(self.states, 2**22) // max(1, len(self.states)))
        for start in range(0, len(self.weight), step):
            yield self.logits(slice(None), slice(start, start + step))

    def score(self) -> None:
        """Fills in `log_z` and `log_probs`, for a head that has not kept them."""
        targets, start, sums, chosen = self.labels[self.keep], 0, [], []
        for z in self.chunks():
            places = targets - start
            at_label = z.gather(1, places.clamp(0, z.shape[1] - 1)[:, None])[:, 0]
            chosen.append(at_label.where((places >= 0) & (places < z.shape[1]), 0))
            sums.append(z.logsumexp(1))
            start += z.shape[1]
        self.log_z = torch.stack(sums).logsumexp(0)
        self.log_probs = torch.stack(chosen).sum(0) - self.log_z

    def slopes(self, targets: Tensor, tokens: slice, classes: slice) -> Tensor:
        """The derivative of each token's result by W h + b. `targets` are the tokens' labels."""
        (scale, cap, temperature), z = self.shaping, self.logits(tokens, classes)
        numbers = torch.arange(classes.start, classes.stop, device=targets.device)
        is_label = numbers == targets[tokens, None]
        missed = -self.log_probs[tokens, None].expm1()  # 1 − p, which keeps its digits near p = 1
        slopes = missed.where(is_label, (z - self.log_z[tokens, None]).exp_().neg_())
        if cap is not None:
            slopes *= 1 - (z * (temperature / cap)).square_()
        return slopes.mul_(scale / temperature)
