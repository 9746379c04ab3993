"""Reads per-example gradients off one backward pass, a parameter at a time."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from ...adapters.torch.graph import Graph
from ...capture.ambient import measuring
from ...numerics.factors import Dense, Factors, merged, working
from ...numerics.transfers import to_host
from ...support.stopwatch import OURS
from ...support.tracebacks import without_frames
from .broadcast import Gathered, spreads
from .guard import Guard, sketch
from .layout import Arrangement
from .sites import Site

# Takes a name, that parameter's uses, their sum by autograd, and the guard's verdict. After a
# bad verdict the same name may come again by another route.
Sink = Callable[[str, list[Factors], Tensor, Tensor], None]


@dataclass
class Extraction:
    """How each parameter of one backward pass has fared."""

    sink: Sink
    guard: Guard
    sketches: dict[str, Tensor]  # of the gradients in the user's own pass
    measured: set[str] = field(default_factory=set)
    reasons: dict[str, str] = field(default_factory=dict)  # why a parameter is left out
    wrong: set[str] = field(default_factory=set)  # their rule did not add up
    trusted: set[str] = field(default_factory=set)  # they go unchecked on this pass
    error: Exception | None = None
    is_telling: bool = True  # no verdict was of a gradient that any rule would get right
    _verdicts: dict[str, Tensor] = field(default_factory=dict)

    def offer(self, name: str, uses: list[Factors], grad: Tensor, own: Tensor) -> None:
        uses = merged(uses)
        try:
            if name in self.trusted:
                verdict = own.new_ones(3, dtype=torch.bool)
            else:
                verdict = self.guard.check(uses, own, self.sketches[name], grad.shape)
        except RuntimeError as error:
            if isinstance(error, torch.OutOfMemoryError):
                raise
            self.wrong.add(name)  # the factors do not have the parameter's shape
            return
        self._verdicts[name] = verdict
        self.sink(name, uses, grad, verdict[:2].all())

    def settle(self, unfaithful: str) -> None:
        if self.error is not None:
            raise self.error
        verdicts, self._verdicts = self._verdicts, {}
        for name, (adds_up, faithful, is_telling) in zip(
            verdicts, to_host(list(verdicts.values())).tolist(), strict=True
        ):
            self.is_telling &= bool(is_telling)
            if not faithful:
                self.reasons[name] = unfaithful
            elif not adds_up:
                self.wrong.add(name)
            elif name not in self.reasons:
                self.measured.add(name)

    def remaining(self) -> list[str]:
        return [
            name for name in self.sketches if name not in self.measured and name not in self.reasons
        ]


class GradientHooks:
    """Hooks that hand each parameter's factors over as soon as its last use has arrived."""

    def __init__(
        self, extraction: Extraction, size: int, live: bool, copies: bool, hooks: ExitStack
    ) -> None:
        self._extraction, self._size, self._live, self._hooks = extraction, size, live, hooks
        self._copies = copies
        self._sites: dict[str, list[Site]] = {}
        self._unserved: set[str] = set()
        self._waiting: dict[Site, tuple[Arrangement, Tensor]] = {}
        self._uses: dict[str, list[Factors]] = {}

    def watch_sites(self, graph: Graph, sites: Mapping[Site, Arrangement | None]) -> None:
        self._unserved = {n for site, found in sites.items() if found is None for n in site.names}
        for site, arrangement in sites.items():
            if arrangement is None or self._unserved.issuperset(site.names):
                continue
            for name in site.names:
                self._sites.setdefault(name, []).append(site)
            gathered = None
            if arrangement.layout.shared:
                gathered = Gathered(spreads(graph, site.edge, len(arrangement.span)), self._hooks)
            hook = partial(self._on_site, site, arrangement, gathered)
            self._hooks.enter_context(site.edge.on_gradient(hook))

    def watch_parameters(self, names: Mapping[Tensor, str]) -> None:
        for tensor, name in names.items():
            self._hooks.enter_context(tensor.register_hook(partial(self._on_parameter, name)))

    def _on_site(
        self, site: Site, arrangement: Arrangement, gathered: Gathered | None, grad: Tensor
    ) -> None:
        if self._extraction.error is not None:  # nothing would read these factors, or free them
            return
        try:
            if self._copies:
                grad = grad.detach().clone()
                site.copy_inputs()
            if gathered is None:
                rows = arrangement.rows(grad.detach().reshape(site.shape))
            elif (each := gathered.take()) is not None:
                rows = arrangement.split(each.reshape(-1, *site.shape[1:]))
            else:
                return
            self._waiting[site] = arrangement, rows
        except Exception:
            self._fail(site)
        if site.urgent:
            with measuring([grad.device]):
                self._read(site)

    def _read(self, site: Site) -> None:
        if site in self._waiting:
            arrangement, rows = self._waiting.pop(site)
            try:
                for name, use in zip(
                    site.names, site.read(arrangement, working(rows)), strict=True
                ):
                    self._uses.setdefault(name, []).append(use)
            except Exception:
                self._fail(site)

    def _fail(self, site: Site) -> None:
        """A rule that cannot cope leaves its parameters to the general route."""
        self._unserved.update(site.names)
        self._extraction.wrong.update(site.names)

    @OURS.timed
    def _on_parameter(self, name: str, grad: Tensor | None) -> None:
        extraction = self._extraction
        if grad is None or extraction.error is not None:
            return
        try:
            with measuring([grad.device]):
                grad = working(grad.detach())
                own = sketch(grad)
                if self._live:
                    if name in extraction.sketches:
                        extraction.reasons[name] = "its gradient arrived twice in one block"
                    extraction.sketches[name] = own
                for site in self._sites.get(name, []):
                    self._read(site)
                uses = self._uses.pop(name, [])
                if self._size == 1:
                    uses = [Dense(grad[None])]
                if uses and name not in self._unserved and name in extraction.sketches:
                    extraction.offer(name, uses, grad, own)
        except Exception as error:
            extraction.error = without_frames(error)
            self._waiting.clear()
            self._uses.clear()
