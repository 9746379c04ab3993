"""Which observers are due on a step, and what the forward pass has to keep for them."""

import torch

from ..capture.hooks import Capture
from ..capture.ranks import Ranks
from ..capture.watchers import Activations
from ..step.needs import PER_EXAMPLE, WATCHERS, Need
from ..step.observer import Observer
from .dispatch import Dispatcher

# What the checks ask for on their first step, for a forward pass that comes before they are made.
FIRST_CHECKS = frozenset({Need.ENTRIES})


def due_on(step: int, dispatcher: Dispatcher) -> list[Observer]:
    due = []
    for observer in dispatcher.observers:
        try:
            due += [observer] if observer.due(step) else []
        except Exception as error:
            dispatcher.failure(f"The schedule of {observer.name}", error)
    return due


def agreed(due: list[Observer], dispatcher: Dispatcher, ranks: Ranks) -> list[Observer]:
    """Those that are due on every rank, since a schedule may fail or differ on one."""
    if ranks.size == 1:
        return due
    own = set(map(id, due))
    idle = [i for i, observer in enumerate(dispatcher.observers) if id(observer) not in own]
    anywhere = {i for rank in ranks.gather("idle", idle) for i in rank}
    return [observer for i, observer in enumerate(dispatcher.observers) if i not in anywhere]


def needs_of(observers: list[Observer]) -> frozenset[Need]:
    return frozenset(need for observer in observers for need in observer.needs)


def prepare(capture: Capture, needs: frozenset[Need]) -> None:
    watchers = {WATCHERS[need] for need in needs & WATCHERS.keys()}
    if torch.float16 in capture.model.dtypes:  # T5 clamps an overflow away, and the loss hides it
        watchers.add(Activations)
    capture.focus.calls = bool(needs & PER_EXAMPLE)
    capture.focus.results = Need.HESSIAN in needs
    capture.focus.watchers = watchers
