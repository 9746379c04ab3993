"""One optimizer step, as observers see it."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

from torch import Tensor

from ..capture.model import WatchedModel
from ..capture.ranks import Ranks
from ..support.tracebacks import without_frames
from .batch import Batch
from .events import EventLog
from .examples import Examples
from .gradient import StepGradient
from .needs import Need
from .norms import Norms
from .readings import RecordBuilder
from .sample import Sample
from .update import Update

T = TypeVar("T")


@dataclass(eq=False)
class Step:
    """Each statistic is computed once, when first read. docs/extending.md lists the public ones.

    Nothing here opens, ends or frees a step. That is the business of `watching/`.
    """

    number: int
    group_rates: dict[str, float | None]  # each parameter group's, as the step opened
    loss_scale: float | None
    needs: frozenset[Need]
    due: Sequence[Any]  # the observers, for those that share work
    model: WatchedModel
    parameters: dict[str, Tensor]  # the trainable ones
    optimizers: Sequence[Any]
    ranks: Ranks
    batch: Batch
    gradient: StepGradient
    update: Update
    events: EventLog
    readings: RecordBuilder  # what has been measured and not yet logged
    find_examples: Callable[[bool], Examples]  # True takes a replay, if none were due
    find_groups: Callable[[], Sample]
    looks_wrong: bool = False  # to the flight recorder
    loss_spiked: bool = False
    is_doubted: bool = False  # the live diagnosis has a new finding that it has not proved
    is_over_budget: bool = False  # on this rank, over the whole run so far
    withheld: set[Need] = field(default_factory=set)  # cannot be met, and an event has said why
    heard_from: set[str] = field(default_factory=set)  # observers with a reading or a failure
    for_this_phase: dict[Hashable, Any] = field(default_factory=dict)
    for_this_step: dict[Hashable, Any] = field(default_factory=dict)

    def shared(self, key: Hashable, compute: Callable[[], T], *, this_phase: bool = False) -> T:
        """`compute()`, unless another observer has already asked for `key` on this step."""
        known = self.for_this_phase if this_phase else self.for_this_step
        if key not in known:
            known[key] = compute()
        return known[key]

    def forget(self, key: Hashable) -> None:
        self.for_this_step.pop(key, None)

    @property
    def lr(self) -> float | None:
        """That of the first parameter group."""
        return next(iter(self.group_rates.values()), None)

    @property
    def unit(self) -> float:
        """What gradients have to be divided by."""
        return self.loss_scale or 1.0

    @property
    def loss(self) -> float:
        """L."""
        return self.batch.totals.loss

    @property
    def grad_sq_norms(self) -> dict[str, float]:
        """‖g‖² by parameter."""
        return self.gradient.sq_norms

    @property
    def grad_sq_norm(self) -> float:
        return sum(self.grad_sq_norms.values())

    @cached_property
    def examples(self) -> Examples:
        return self.find_examples(False)

    @property
    def sample(self) -> Sample:
        """The independent units of the batch: its examples, or else their groups."""
        if self.batch.groups is None:
            return self.examples
        found = self.shared("groups", self._try_groups, this_phase=True)
        if isinstance(found, Exception):
            raise found
        return found

    def _try_groups(self) -> Sample | Exception:
        """So that each gauge does not try again."""
        try:
            return self.find_groups()
        except Exception as error:
            return without_frames(error)

    @property
    def example_sq_norms(self) -> Tensor:
        return self.examples.sq_norms

    def sq_norms(self, tensors: Mapping[str, Tensor]) -> dict[str, float]:
        """Squared norms of parameter-shaped tensors, of which each rank may hold a shard."""
        return Norms(self.model, self.ranks).squared(tensors)

    def over_shards(self, values: dict[str, float]) -> dict[str, float]:
        return Norms(self.model, self.ranks).over_shards(values)
