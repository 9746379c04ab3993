"""The models that a launched script may be training, as they come and go."""

import gc
import weakref
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

from torch import Tensor, nn

from ..capture.ambient import undisturbed_randomness
from ..capture.model import wrappers
from ..capture.ranks import world_rank
from ..errors import Unavailable
from ..watching.presence import Ending
from . import roll_call
from .manners import Manners
from .passes import Pass
from .survey import Survey, members_of, parameters_of

if TYPE_CHECKING:
    from .trainee import Trainee

MOST_SURVEYS = 24  # since an optimizer was made. A loop may copy its model on every step
MOST_MODELS = 256
_IDLE_UPDATES = 8  # of other models, after which one with no optimizer is left alone


class Statement(NamedTuple):
    """What a framework has said of the training that it begins."""

    model: "weakref.ref[nn.Module]"
    step: int
    tokenizer: Any


class Roster:
    def __init__(self, make: Callable[[nn.Module], "Trainee"], manners: Manners) -> None:
        self.known: weakref.WeakSet[nn.Module] = weakref.WeakSet()  # a call of these is no news
        self.ddp_owners: dict[int, weakref.ref[Trainee]] = {}  # by the wrapper's id
        self.statement: Statement | None = None
        self.finished_steps = 0  # of the models that have been let go
        self._make, self._manners = make, manners
        self._unreferenced: list[Trainee] = []
        self._trainees: list[weakref.ref[Trainee]] = []
        self._pinned: list[Trainee] = []
        self._frozen: list[weakref.ref[nn.Module]] = []
        self._optimizers: list[weakref.ref[Any]] = []  # newest first
        self._strangers: set[int] = set()  # parameters of no model that we follow
        self._surveys = self._made = self._updates = 0

    @property
    def trainees(self) -> list["Trainee"]:
        """Oldest first."""
        return [trainee for ref in self._trainees if (trainee := ref()) is not None]

    def within(self, module: nn.Module) -> list["Trainee"]:
        parameters = parameters_of(module)
        return [t for t in self.trainees if not parameters.isdisjoint(parameters_of(t.module))]

    def steps_up_to(self, trainee: "Trainee") -> int:
        """Its own, and those of the models that were trained before it."""
        before = [other for other in self.trainees if other.span.stop <= trainee.span.start]
        return self.finished_steps + sum(each.steps for each in (*before, trainee))

    def brief(self, trainee: "Trainee") -> None:
        """Call before its log is opened."""
        said = self.statement if trainee.log is None else None
        if said and (model := said.model()) is not None and trainee in self.within(model):
            trainee.stated_step = said.step
            trainee.tokenizer = trainee.tokenizer if said.tokenizer is None else said.tokenizer

    # Letting go

    def remove(self, trainee: "Trainee", ending: Ending = Ending.TIDY) -> None:
        self._trainees = [ref for ref in self._trainees if ref() not in (None, trainee)]
        self._pinned = [other for other in self._pinned if other is not trainee]
        if not trainee.is_bystander:
            self.known -= members_of(trainee.module)
        with self._manners.working():
            trainee.let_go(ending)
        self.finished_steps += trainee.steps

    def collected(self, trainee: "Trainee") -> None:
        """The collector may run at any time, so no step is measured from inside it."""
        if self._manners.is_on and self._manners.in_own_process:
            self._unreferenced.append(trainee)
            if self._manners.listens and not (trainee.cycle and trainee.cycle.is_open):
                self._remove_unreferenced()

    def _remove_unreferenced(self) -> None:
        while self._unreferenced:
            self.remove(self._unreferenced.pop(), Ending.COLLECTED)

    def clear(self, ending: Ending) -> None:
        trainees = self.trainees
        self._remove_unreferenced()
        for trainee in trainees:
            self.remove(trainee, ending)

    # What brings a model to light

    def called(self, module: nn.Module) -> "Trainee | None":
        """A module that is not `known` is about to run. Returns its trainee, if that is new."""
        trainable = {p for p in parameters_of(module) if p.requires_grad}
        if not all(isinstance(parameter, nn.Parameter) for parameter in trainable):
            return None  # a functional call has swapped them
        if not trainable:
            self._frozen += map(weakref.ref, members_of(module))
        is_ddp = any(isinstance(w, nn.parallel.DistributedDataParallel) for w in wrappers(module))
        is_covered = any(
            t.is_training and trainable <= t.model.parameter_set and (t.model.ddp or not is_ddp)
            for t in self.trainees
        )
        if not trainable or is_covered:
            self.known |= members_of(module)
            return None
        self.known.add(module)  # even if the survey fails
        survey = self._survey()
        if hasattr(module, "training_step") and survey.holds_several_models(module):
            return None  # Lightning's module for a GAN, whose parts will be called next
        earlier = self.trainees
        trainee = self._enrol(survey.model_of(module), survey)
        self.known |= members_of(trainee.module)
        return None if trainee in earlier else trainee

    def optimizer_made(self, optimizer: Any, parameters: list[Tensor]) -> None:
        self._optimizers = [weakref.ref(optimizer), *(r for r in self._optimizers if r())]
        self._surveys, self._updates = 0, 0
        self._strangers.clear()
        owners = [t for t in self.trainees if not t.model.parameter_set.isdisjoint(parameters)]
        for trainee in owners:
            trainee.has_new_optimizer = trainee.is_training
            trainee.expect_first_step()
        # What was concluded of the models that are not training yet may now be wrong.
        self.known = weakref.WeakSet(
            member for t in self.trainees if t.is_training for member in members_of(t.module)
        )
        for trainee in owners:
            if trainee.log is None:
                trainee.adopt(optimizer)
        if not owners:
            self._find_by(parameters)

    def _find_by(self, parameters: Iterable[Tensor]) -> None:
        survey, waiting = None, [p for p in parameters if isinstance(p, nn.Parameter)]
        while waiting:
            survey = survey or self._survey()
            model = survey.model_holding(waiting[0])
            if model is not None:
                self._enrol(model, survey)
            own = {waiting[0]} if model is None else parameters_of(model)
            self._strangers.update(map(id, own) if model is None else ())
            waiting = [parameter for parameter in waiting[1:] if parameter not in own]

    def _survey(self) -> Survey:
        self._surveys += 1
        if self._surveys > MOST_SURVEYS or self._made >= MOST_MODELS:
            raise Unavailable("the script keeps making models, and further ones are not watched")
        roll_call.answer()
        if self._trainees:  # so that a finished fold's memory is free for the next
            self._pinned.clear()
            gc.collect()
            if self._unreferenced:
                self._remove_unreferenced()
                gc.collect()
            self._pin()
        return Survey(optimizer for ref in self._optimizers if (optimizer := ref()) is not None)

    def _pin(self) -> None:
        """Ranks have to close a log together, and not whenever each one's collector runs."""
        self._pinned = self.trainees if world_rank() is not None else []

    def _enrol(self, model: nn.Module, survey: Survey) -> "Trainee":
        parameters = parameters_of(model)
        trainee = next((t for t in self.trainees if t.module is model), None)
        for other in self.within(model):
            is_wrapped_now = parameters_of(other.module) == parameters
            if other is not trainee and (is_wrapped_now or not other.is_training):
                self.remove(other)
        if trainee is None:
            with undisturbed_randomness():  # the first one imports much
                trainee = self._make(model)
            self._trainees.append(weakref.ref(trainee))
            self._made += 1
            if trainee.model.ddp is not None:
                self.ddp_owners[id(trainee.model.ddp)] = weakref.ref(trainee)
            self._pin()
        if trainee.log is None:
            trainee.model.refresh()
            trainee.capture.attach()
            trainee.optimizers = survey.optimizers_of(parameters)
            trainee.tokenizer = survey.tokenizer_of(model)
        return trainee

    # Backward passes

    def reached_by(self, backward: Pass) -> list["Trainee"]:
        self._remove_unreferenced()
        frozen, self._frozen = self._frozen, []
        self.known -= {module for ref in frozen if (module := ref()) is not None}
        trainees = self.trainees
        if len(trainees) == 1 and (backward.lines, 1) in trainees[0].training_places:
            return trainees  # the usual case, which needs no walk through the graph
        if not any(trainee.model.sharded for trainee in trainees):
            ours = set[Tensor]().union(*(trainee.model.parameter_set for trainee in trainees))
            self._find_by([p for p in backward.leaves - ours if id(p) not in self._strangers])
        shares = {t: backward.leaves & t.model.parameter_set for t in self.trainees}
        reached = [t for t, share in shares.items() if share or _is_hidden_in(backward, t)]
        # A model that was trained alone may since have become a part of another.
        reached.sort(key=lambda t: (len(shares[t]), (backward.lines, 1) in t.training_places))
        return [
            trainee
            for position, trainee in enumerate(reached, 1)
            if not shares[trainee]
            or not any(shares[trainee] <= shares[t] for t in reached[position:])
        ]

    def after_update(self) -> None:
        self._updates += 1
        for trainee in self.trainees:
            idle = self._updates >= _IDLE_UPDATES and trainee.log is None
            trainee.is_bystander |= idle and not trainee.optimizers
            if trainee.is_bystander:
                self._strangers.update(map(id, trainee.model.parameter_set))
                self.remove(trainee)


def _is_hidden_in(backward: Pass, trainee: "Trainee") -> bool:
    """Sharding and reentrant checkpoints keep a model's own parameters out of the graph."""
    if backward.inputs is not None or not (trainee.model.sharded or backward.graph.is_opaque()):
        return False
    trains = any(parameter.requires_grad for parameter in trainee.model.parameter_set)
    trainee.capture.adopt_traced()
    return trains and any(map(trainee.capture.outputs.on, backward.graph.nodes))
