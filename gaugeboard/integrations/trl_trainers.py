"""What TRL's trainers take for an example, and what they log. Nothing here imports TRL."""

import statistics
from collections.abc import Callable, Mapping
from typing import Any

import torch

from .. import metrics

# Each stacks the chosen rows, and then the rejected ones.
_OF_PAIRS = {"DPOTrainer", "RewardTrainer", "CPOTrainer", "ORPOTrainer"}
_OF_GROUPS = {"GRPOTrainer", "RLOOTrainer"}
_GROUP_KEY = "gaugeboard_group"
_KEPT = (
    *(metrics.REWARD, metrics.REWARD_STD, metrics.EQUAL_REWARDS, metrics.KL, metrics.ENTROPY),
    *(metrics.CLIP_FRACTION, metrics.TRUNCATED, metrics.COMPLETION_LENGTH),
    *(metrics.CHOSEN_REWARD, metrics.REJECTED_REWARD, metrics.REWARD_MARGIN, metrics.PAIR_ACCURACY),
)
_NAMES = {name: name for name in _KEPT} | {
    "margin": metrics.REWARD_MARGIN,  # a reward model's
    "accuracy": metrics.PAIR_ACCURACY,
}


class TrlTrainer:
    """For any other trainer it has nothing to say."""

    def __init__(self, trainer: Any, wrap: Callable[[Any, str, Callable[..., Any]], None]) -> None:
        kinds = {c.__name__ for c in type(trainer).__mro__ if c.__module__.startswith("trl.")}
        self.examples: Any = "pair" if kinds & _OF_PAIRS else None  # of the next backward pass
        self._trainer, self._is_trl = trainer, bool(kinds)
        self._groups_made = 0
        self._read: dict[str, tuple[list[float], int]] = {}
        if kinds & _OF_GROUPS:
            wrap(trainer, "_generate_and_score_completions", self._generate)
            wrap(trainer, "compute_loss", self._compute_loss)

    def _generate(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        """A prompt's completions are neighbours only here, before the trainer shuffles them."""
        batch, trainer = original(*args, **kwargs), self._trainer
        if not trainer.model.training:
            return batch
        own, accelerator = len(batch["completion_ids"]), trainer.accelerator
        places = torch.arange(own, device="cpu") + own * accelerator.process_index
        groups = self._groups_made + places // trainer.num_generations
        self._groups_made += own * accelerator.num_processes // trainer.num_generations
        return {**batch, _GROUP_KEY: groups}

    def _compute_loss(
        self, original: Any, model: Any, inputs: Any, *args: Any, **kwargs: Any
    ) -> Any:
        self.examples = None
        if isinstance(inputs, Mapping) and _GROUP_KEY in inputs:
            inputs = dict(inputs)
            self.examples = {"groups": inputs.pop(_GROUP_KEY)}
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
