"""The step's own gradient, whatever `.grad` held before it."""

from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from math import inf, isclose

from torch import Tensor

from ..adapters.torch.autograd import gradient_hooks, memory_owner, write_count
from ..capture.model import WatchedModel
from ..capture.ranks import Ranks, local, world_rank
from ..errors import Unavailable
from ..numerics.factors import working
from ..numerics.sums import sq_norm, sq_norms_of
from ..numerics.transfers import floats
from ..support.stopwatch import OURS
from ..support.tracebacks import without_frames
from .norms import Norms

_CHANGED_IN_BLOCK = (
    "the gradients were changed inside the block. Keep only loss.backward() in it, and clip, "
    "unscale and step after it"
)
_CHANGED_BETWEEN = (
    "the gradients were changed between the step's blocks, by clipping or by a backward pass "
    "outside any block"
)
_CHANGED_BY_HOOK = "a hook changes or clears .grad during the backward pass"
_KEPT_ELSEWHERE = "a wrapper swaps the weights in and out, and keeps their gradients to itself"
_NO_ROOM = ".grad holds more than this step's gradient, and the device has no room for a second one"
_UNSYNCED = "the step ended with the ranks' gradients not yet synchronised. Pass final=False there"


class StepGradient:
    """Reads `.grad` where that is the step's gradient, and keeps its own sum where it is not."""

    def __init__(
        self, model: WatchedModel, ranks: Ranks, unit: float, has_room: Callable[[], bool]
    ) -> None:
        """`has_room()` tells whether a copy of the gradient may be kept."""
        self._model, self._parameters, self._ranks = model, model.trainable, ranks
        self._norms, self._unit = Norms(model, ranks), unit
        self.stale = [n for n, norm in self._held_sq_norms(self._parameters).items() if norm != 0]
        self._first_stamps = self._current_stamps()
        self._has_room = has_room
        self._error: Exception | None = None
        alone = ranks.size == 1
        unknown_wrapper = alone and world_rank() is not None and not model.sharded
        copied = list(self._parameters) if unknown_wrapper else self.stale
        if copied and not model.sharded and not has_room():
            copied, self._error = [], Unavailable(_NO_ROOM)
        # Ranks average `.grad` behind the hooks' back, so there the old value is subtracted.
        subtracts = not alone or model.sharded
        self._before = {n: working(self._held(n)).clone() for n in copied if subtracts}
        self._summed = set(() if subtracts else copied)
        self._sums: dict[str, Tensor] = {}
        # The user's hooks may step an optimizer and clear `.grad` as soon as it is there.
        hooked = not model.sharded and any(map(gradient_hooks, self._parameters.values()))
        self._arrivals: dict[str, list[Tensor]] | None = {} if hooked else None
        self._stamps: dict[str, tuple[int, int]] | None = None
        self._kept: tuple[dict[str, float], dict[str, Tensor] | None] | Exception | None = None
        self._kept_total: float | None = None
        self.consumed = False  # the backward pass itself used the gradient up

    def _held(self, name: str) -> Tensor:
        return local(self._parameters[name].grad)

    def _held_sq_norms(self, names: Iterable[str]) -> dict[str, float]:
        present = (name for name in names if self._parameters[name].grad is not None)
        return sq_norms_of({name: self._held(name) for name in present}).floats()

    def listen(self, hooks: ExitStack) -> None:
        self._kept = self._kept_total = None
        for name in self._summed if self._arrivals is None else self._parameters:
            hooks.enter_context(self._parameters[name].register_hook(partial(self._arrive, name)))

    def begin_backward(self) -> None:
        """Call as a backward pass starts, since `zero_grad` may have come inside its block."""
        if self._stamps is None and self.stale:
            now = self._current_stamps()
            cleared = {name for name in self.stale if now.get(name) != self._first_stamps[name]}
            self.stale = [name for name in self.stale if name not in cleared]
            self._before = {n: grad for n, grad in self._before.items() if n not in cleared}

    @OURS.timed
    def _arrive(self, name: str, grad: Tensor | None) -> None:
        try:
            if grad is not None and name in self._summed:
                self._sums[name] = working(grad.detach()) + self._sums.get(name, 0)
            if grad is not None and self._arrivals is not None:
                self._arrivals.setdefault(name, []).append(sq_norm(grad))
        except Exception as error:
            self._error = without_frames(error)

    def stamp(self) -> None:
        """Call as a backward pass ends, so that later changes to `.grad` can be noticed."""
        self._stamps = self._current_stamps()

    def _current_stamps(self) -> dict[str, tuple[int, int]]:
        grads = {name: p.grad for name, p in self._parameters.items()}
        return {
            name: (id(memory_owner(g)), write_count(g))
            for name, g in grads.items()
            if g is not None
        }

    def check_hooks(self) -> None:
        """Call after each backward pass: is what arrived at each parameter still there?"""
        if not self._arrivals:
            return
        arrived = floats({name: norms[-1] for name, norms in self._arrivals.items()})
        held = self._held_sq_norms(arrived)
        for name, norm in arrived.items():
            is_whole = self._ranks.size == 1 and len(self._arrivals[name]) == 1
            comparable = is_whole and name not in self._summed and 0 < norm < inf
            if norm > 0 and not held.get(name):
                self.consumed = True
            elif comparable and not isclose(norm, held[name], rel_tol=1e-4):
                self._error = Unavailable(_CHANGED_BY_HOOK)

    def was_dropped(self) -> bool:
        """Call before each later block: has `zero_grad` thrown the earlier ones away?"""
        now = self._current_stamps()
        if not self._stamps or now == self._stamps:
            return False
        if not any(self._held_sq_norms(self._stamps).values()):
            return True
        changed = {
            name for name in now.keys() | self._stamps if now.get(name) != self._stamps.get(name)
        }
        # DDP moves the gradients into new buckets once, and keeps their values.
        moved = self._model.ddp is not None and all(
            name in now and now[name][0] != self._stamps.get(name, now[name])[0] for name in changed
        )
        if changed - self._summed and not moved:
            self._error = Unavailable(_CHANGED_BETWEEN)
        return False

    def keep(self, whole: bool, along: list[Tensor]) -> None:
        """Call after a block that may turn out to be the last, before anything is clipped."""
        try:
            tensors, self._kept_total = self._read(), self._held_total()
            whole = whole and self._has_room()
            copies = {name: tensor.clone() for name, tensor in tensors.items()} if whole else None
            self._kept = self._norms.own_squared(tensors, along), copies
        except Exception as error:
            self._kept = without_frames(error)

    def fetch(self, along: list[Tensor]) -> None:
        """Call as the step ends. A failure is left for whoever reads the gradient."""
        if self._kept is None:
            with suppress(Unavailable):
                self._kept = self._norms.own_squared(self.tensors, along), None

    def release(self) -> None:
        vars(self).pop("tensors", None)
        self._before, self._sums, self._kept = {}, {}, None

    @property
    def is_measured(self) -> bool:
        """Whether `sq_norms` is known, so that reading it involves no other rank."""
        return "sq_norms" in vars(self)

    @cached_property
    def sq_norms(self) -> dict[str, float]:
        """‖g‖² by parameter."""
        kept = self._kept
        own = kept[0] if isinstance(kept, tuple) else self._norms.own_squared(self.tensors)
        return {n: v / self._unit**2 for n, v in self._norms.over_shards(own).items()}

    @property
    def held_sq_norm(self) -> float | None:
        """That of all of `.grad` before clipping, if it holds more than this step's gradient."""
        return self._held_total() if self._kept_total is None else self._kept_total

    def _held_total(self) -> float | None:
        # Only some shards may be stale, and so the ranks would not all ask for the others' sums.
        if not self.stale or self._model.sharded:
            return None
        return sum(self._held_sq_norms(self._parameters).values()) / self._unit**2

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        """This rank's part, still multiplied by the loss scale. Unused parameters are absent."""
        if isinstance(self._kept, Exception):
            raise self._kept
        if self._kept is not None and self._kept[1] is not None:
            return self._kept[1]
        return self._read()

    def _read(self) -> dict[str, Tensor]:
        if self.consumed:
            raise Unavailable(_CHANGED_BY_HOOK)
        if self._error is not None:
            raise self._error
        store = self._model.store
        store.require_gradients()
        if not store.engine_name and self._stamps not in (None, self._current_stamps()):
            raise Unavailable(_CHANGED_IN_BLOCK)
        if not self.is_synchronised():
            raise Unavailable(_UNSYNCED)
        grads = {}
        for name, parameter in self._parameters.items():
            grad = self._sums.get(name) if name in self._summed else parameter.grad
            if grad is not None:
                grad = local(grad)
                grads[name] = working(grad) - self._before[name] if name in self._before else grad
        if not grads and self._model.swaps.first_swapped():
            raise Unavailable(_KEPT_ELSEWHERE)
        return grads

    def is_synchronised(self) -> bool:
        if self._model.ddp is not None and self._ranks.size > 1:
            return self._model.ddp.require_backward_grad_sync
        members = self._model.module_names if self._model.sharded else ()
        return all(sharding.reduces for sharding in self._model.store.shardings(members))
