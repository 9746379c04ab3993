"""What TRL's trainers take for an example, and what they log. Nothing here imports TRL."""

import statistics
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import torch

from .. import metrics
from ..capture.deliveries import LEDGER, marks_of

# Each stacks the chosen rows, and then the rejected ones.
_OF_PAIRS = {"DPOTrainer", "RewardTrainer", "CPOTrainer", "ORPOTrainer"}
_OF_GROUPS = {"GRPOTrainer", "RLOOTrainer"}
_GROUP_KEY, _INDEX_KEY = "gaugeboard_group", "gaugeboard_index"
_KEPT = (
    *(metrics.REWARD, metrics.REWARD_STD, metrics.EQUAL_REWARDS, metrics.KL, metrics.ENTROPY),
    *(metrics.CLIP_FRACTION, metrics.TRUNCATED, metrics.COMPLETION_LENGTH),
    *(metrics.CHOSEN_REWARD, metrics.REJECTED_REWARD, metrics.REWARD_MARGIN, metrics.PAIR_ACCURACY),
)
_NAMES = {name: name for name in _KEPT} | {
    "margin": metrics.REWARD_MARGIN,  # a reward model's
    "accuracy": metrics.PAIR_ACCURACY,
}


def _indices_of(prompts: Any) -> torch.Tensor | None:
    with suppress(Exception):
        delivery = LEDGER.with_input(min(marks_of(prompts)), None, LEDGER.count)
        if delivery is not None:
            return torch.tensor(delivery.indices, device="cpu")
    return None


class TrlTrainer:
    """For any other trainer it has nothing to say."""

    def __init__(self, trainer: Any, wrap: Callable[[Any, str, Callable[..., Any]], None]) -> None:
        kinds = {c.__name__ for c in type(trainer).__mro__ if c.__module__.startswith("trl.")}
        # Of the next backward pass.
        self.block_options: dict[str, Any] = {"examples": "pair"} if kinds & _OF_PAIRS else {}
        self._trainer, self._is_trl = trainer, bool(kinds)
        self._groups_made = 0
        self._read: dict[str, tuple[list[float], int]] = {}
        if kinds & _OF_GROUPS:
            wrap(trainer, "_generate_and_score_completions", self._generate)
            wrap(trainer, "compute_loss", self._compute_loss)

    def _generate(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        """A prompt's completions are neighbours only here, before the trainer shuffles them."""
        indices = _indices_of(args[:1])
        batch, trainer = original(*args, **kwargs), self._trainer
        if not trainer.model.training:
            return batch
        own, accelerator = len(batch["completion_ids"]), trainer.accelerator
        places = torch.arange(own, device="cpu") + own * accelerator.process_index
        groups = self._groups_made + places // trainer.num_generations
        self._groups_made += own * accelerator.num_processes // trainer.num_generations
        named = {_INDEX_KEY: indices} if indices is not None and len(indices) == own else {}
        return {**batch, _GROUP_KEY: groups, **named}

    def _compute_loss(
        self, original: Any, model: Any, inputs: Any, *args: Any, **kwargs: Any
    ) -> Any:
        self.block_options = {}
        if isinstance(inputs, Mapping) and _GROUP_KEY in inputs:
            inputs = dict(inputs)
            groups, ids = inputs.pop(_GROUP_KEY), inputs.pop(_INDEX_KEY, None)
            self.block_options = {"examples": {"groups": groups}, "ids": ids}
        return original(model, inputs, *args, **kwargs)

    def new_metrics(self) -> dict[str, float]:
        """The means of what it has noted since the last call. It only logs them now and then."""
        noted = vars(self._trainer).get("_metrics", {}).get("train", {}) if self._is_trl else {}
        found = {}
        for name in _NAMES.keys() & noted.keys():
            values = noted[name]
            earlier, count = self._read.get(name, (None, 0))
            self._read[name] = values, len(values)
            if new := [v for v in values[count if earlier is values else 0 :] if v is not None]:
                found[_NAMES[name]] = statistics.fmean(new)
        return dict(sorted(found.items()))
