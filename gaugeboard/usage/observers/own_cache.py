"""A script that decodes in a loop of its own gets the same with its cache as without."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ...adapters.transformers import is_causal_model
from ...adapters.transformers.generation import cached_values
from ...capture.forward import Forward
from ...log.use_facts import Consistency
from ..answers import Question, ask, gap, probabilities
from ..observer import UseObserver
from ..occasion import Occasion
from ..weights import core_of

CHECKED_CALLS = (1, 4, 16)  # after the one that begins a cache
MOST_CHECKS, MOST_TOKENS = 6, 512
_BESIDE_THE_TOKENS = ("attention_mask", "position_ids", "cache_position")


@dataclass
class _Row:
    """What one row of a cache has been fed."""

    instance: int
    index: Tensor  # it stays on the device
    rows: int
    tokens: Tensor
    is_real: Tensor
    values: Tensor  # a few for each token, by which the cache is known again
    calls: int = 0

    def of(self, batch: Tensor) -> Tensor:
        return _row_at(self.index, batch)


class OwnCaches(UseObserver):
    """A cache that is reordered or cut, as in a beam search, no longer stands for the tokens that
    we know, and is left alone. The checks begin anew when the run is four times as long."""

    needs_training = False

    def __init__(self, use: Any) -> None:
        super().__init__(use)
        self._row: _Row | None = None
        self._checks, self._checked_at = 0, 0

    def after_step(self) -> None:
        self._row = None
        if self.use.step >= 4 * (self._checked_at + 1):
            self._checks = 0

    def after_pass(self, occasion: Occasion, forward: Forward, result: Any) -> None:
        row, self._row = self._row, None
        if self._checks >= MOST_CHECKS or (values := cached_values(result)) is None:
            return
        if (ids := _tokens_alone(forward)) is None or values.shape[1] > MOST_TOKENS:
            return
        mask = forward.named_input("attention_mask")
        is_real = torch.ones_like(ids, dtype=torch.bool)
        if mask is not None and mask.shape[1] >= ids.shape[1]:
            is_real = mask[:, -ids.shape[1] :].to(ids.device) != 0
        if values.shape[:2] == ids.shape:
            index = is_real.sum(1).argmin()[None]  # most goes wrong for a padded row
            tokens, is_real, values = (_row_at(index, each) for each in (ids, is_real, values))
            self._row = _Row(occasion.instance, index, len(ids), tokens, is_real, values)
        elif row is not None and (row.instance, row.rows) == (occasion.instance, len(ids)):
            if values.shape[:2] != (row.rows, len(row.tokens) + ids.shape[1]):
                return
            row.tokens = torch.cat([row.tokens, row.of(ids)])
            row.is_real = torch.cat([row.is_real, row.of(is_real)])
            row.values = torch.cat([row.values, row.of(values[:, -ids.shape[1] :])])
            row.calls += 1
            self._row = row if row.calls < CHECKED_CALLS[-1] else None
            if row.calls in CHECKED_CALLS and self.use.may_ask(occasion.instance):
                self._checks, self._checked_at = self._checks + 1, occasion.step
                if row.is_real[-1] and torch.equal(row.values, row.of(values)):
                    self._compare(occasion, forward, row, row.of(result["logits"][:, -1]))

    def _compare(self, occasion: Occasion, forward: Forward, row: _Row, scores: Tensor) -> None:
        tokens = row.tokens[row.is_real][None].cpu()
        last = torch.arange(tokens.shape[1], device="cpu")[None] == tokens.shape[1] - 1
        plain = ask(forward.module, Question((), {"input_ids": tokens}, None, last)).values
        if (moved := gap(plain, probabilities(scores[None]).cpu())) is None:
            return
        # In half precision, large scores are rounded coarsely enough to move the probabilities.
        rounding = torch.finfo(row.values.dtype).eps * float(scores.nan_to_num(0, 0, 0).abs().max())
        mask = forward.named_input("attention_mask")
        fact = Consistency(
            line=occasion.place.line,
            instance=occasion.instance,
            way="cache",
            gap=moved * (moved > rounding),
            has_mask=mask is not None and mask.shape[1] == len(row.tokens),
        )
        self.use.fact(fact)


def _row_at(index: Tensor, batch: Tensor) -> Tensor:
    """A copy, taken without a host sync."""
    return batch.index_select(0, index.to(batch.device))[0]


def _tokens_alone(forward: Forward) -> Tensor | None:
    """Those of a causal model in eval mode, if it gets nothing else that a replay would need."""
    core, ids = core_of(forward.module), forward.main_input
    if core.training or not is_causal_model(core) or ids is None or ids.ndim != 2:
        return None
    known = [ids, *map(forward.kwargs.get, _BESIDE_THE_TOKENS)]
    if not all(any(tensor is each for each in known) for tensor in forward.inputs()):
        return None
    mask = forward.kwargs.get("attention_mask")
    is_plain = mask is None or (isinstance(mask, Tensor) and mask.shape[:-1] == ids.shape[:1])
    return ids if is_plain else None
