from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from ..remedy import Remedy

if TYPE_CHECKING:
    from ...adapters.torch.steering import Batches, Steering
    from ...diagnosis import Finding
    from ..case import Case


_MOST_BATCHES = 100_000  # at a time, since a sampler may never end


class Shuffling(Remedy):
    """The training's `DataLoader` gives its rows in a random order."""

    answers = frozenset({"data_not_shuffled", "classes_not_learned"})

    @classmethod
    def values(cls, finding: Finding, case: Case) -> Iterable[str]:
        return [""] * case.has_loader

    def edit(self, case: Case) -> str:
        return "Give the training's DataLoader shuffle=True, or a sampler that shuffles."

    def apply(self, script: Steering, rate: float) -> None:
        from itertools import islice
        from random import Random

        import torch

        def shuffled(batches: Batches) -> Batches:
            self.has_acted = True
            random = Random(int(torch.randint(2**62, (), device="cpu")))
            while some := list(islice(batches, _MOST_BATCHES)):
                rows = [row for batch in some for row in batch]
                random.shuffle(rows)
                remaining = iter(rows)
                yield from (list(islice(remaining, len(batch))) for batch in some)

        script.on_batches.append(shuffled)
