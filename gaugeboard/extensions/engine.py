"""Gets every parameter's per-example gradients by the cheapest route that is exact.

1. Rules, on the user's own backward pass; or on a replay, if that pass is opaque.
2. The general route: a replay with one backward pass for each example.
3. Otherwise the parameter is left out, with a reason.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial

import torch
from torch import Tensor

from ..capture.backward import Backward, in_half_precision
from ..capture.forward import Forward
from ..capture.graph import Graph
from ..capture.recorder import Recorder
from ..capture.replay import Replay, Replayed, roots_and_seeds
from ..capture.state import measuring
from ..errors import Unavailable
from ..statistics.factors import Dense, working
from .cut import Cut
from .guard import Guard, sketch
from .layout import Arrangement
from .plan import Plan
from .sites import find_sites
from .tap import Harvest, Sink, Tap

GENERAL_ROUTE_ELEMENTS = 2**25  # per-example gradients held at once, or one parameter's

_UNFAITHFUL = (
    "a replay of the step gives it another gradient: it is used outside the model's forward "
    "pass, or the pass cannot be repeated. For dropout under torch.compile, set "
    "torch._inductor.config.fallback_random = True"
)


class Engine:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._model = recorder.model
        self.plan = Plan(recorder)

    def start(self, loss: Tensor, backward: Backward, sink: Sink, hooks: ExitStack) -> Harvest:
        """Before the user's backward pass."""
        if backward.size is None or not backward.forwards:
            raise Unavailable(
                "no call of the model lies behind this loss. Create the board before the forward "
                "pass, and give it the module that you call (the compiled one, if you compile)"
            )
        harvest = self._harvest(backward, sink)
        graph = Graph([loss.grad_fn])
        names = {tensor: name for name, tensor in self._model.trainable.items()}
        if self._model.sharded:
            names = {
                t: n for f in backward.forwards for t, n in f.unsharded.items() if t.requires_grad
            }
        backward.opaque = graph.is_opaque()
        if backward.opaque:
            self.keep_sketches(backward, names, hooks)
        else:
            self._tap(
                harvest, graph, backward, {f: f for f in backward.forwards}, names, hooks, live=True
            )
        return harvest

    def keep_sketches(
        self, backward: Backward, names: Mapping[Tensor, str], hooks: ExitStack
    ) -> None:
        """Note what autograd finds, for a replay to be held against."""

        def keep(name: str, grad: Tensor | None) -> None:
            if grad is not None:
                with measuring([grad.device]):
                    backward.sketches[name] = sketch(grad) + backward.sketches.get(name, 0)

        for tensor, name in names.items():
            hooks.enter_context(tensor.register_hook(partial(keep, name)))

    def finish(self, harvest: Harvest, backward: Backward) -> Harvest:
        """After the user's backward pass: take the slower routes for whatever is still missing."""
        with _leaving_out(harvest):
            if backward.opaque:
                self._tap_replay(harvest, backward, None)
            self._general_route(harvest, backward, None)
        return harvest

    def sweep(
        self, backward: Backward, sink: Sink, weights: Mapping[str, Tensor] | None = None
    ) -> Harvest:
        """Go through a finished pass again, perhaps at the weights that it had."""
        harvest = self._harvest(backward, sink)
        self._tap_replay(harvest, backward, weights, fill_sketches=not backward.sketches)
        with _leaving_out(harvest):
            self._general_route(harvest, backward, weights)
        return harvest

    def _harvest(self, backward: Backward, sink: Sink) -> Harvest:
        return Harvest(
            sink, Guard(in_half_precision(self._model, backward.forwards)), backward.sketches
        )

    def _tap(
        self,
        harvest: Harvest,
        graph: Graph,
        backward: Backward,
        origins: dict[Forward, Forward],
        names: Mapping[Tensor, str],
        hooks: ExitStack,
        live: bool,
    ) -> None:
        size = backward.size or 0
        tap = Tap(harvest, size, live, hooks)
        sites = find_sites(graph, self._recorder, list(origins), names, self.plan.demoted)
        if size > 1:
            layouts = self.plan.layouts(sites, graph, backward, origins)
            tap.watch_sites(
                graph,
                {
                    site: Arrangement(layout, backward.spans[origins[site.forward]], size)
                    if layout
                    else None
                    for site, layout in layouts.items()
                },
            )
        tap.watch_parameters(names)

    @contextmanager
    def _replayed(
        self, backward: Backward, weights: Mapping[str, Tensor] | None
    ) -> Iterator[tuple[Replay, dict[Forward, Replayed]]]:
        replay = Replay(self._recorder, weights=weights)
        with replay.active(calls=True):
            yield replay, replay.run_seeded(backward)

    def _tap_replay(
        self,
        harvest: Harvest,
        backward: Backward,
        weights: Mapping[str, Tensor] | None,
        fill_sketches: bool = False,
    ) -> None:
        with self._replayed(backward, weights) as (replay, runs), ExitStack() as hooks:
            graph = Graph(edge.node for run in runs.values() for edge in run.seeds)
            origins = {run.forward: forward for forward, run in runs.items()}
            names = {tensor: name for name, tensor in replay.trainable.items()}
            self._tap(harvest, graph, backward, origins, names, hooks, live=fill_sketches)
            replay.backward(list(runs.values()))

    def _general_route(
        self, harvest: Harvest, backward: Backward, weights: Mapping[str, Tensor] | None
    ) -> None:
        harvest.settle(_UNFAITHFUL)
        self.plan.demoted |= harvest.wrong
        if not harvest.remaining():
            return
        self._require_independent_examples(backward)
        size = backward.size or 0
        with self._replayed(backward, weights) as (replay, runs):
            cuts = {}
            for forward, run in runs.items():
                graph = Graph(edge.node for edge in run.seeds)
                axis = self.plan.knowledge(forward).cut_axis
                cuts[forward] = Cut(run, graph, self._recorder, len(backward.spans[forward]), axis)
            roots, seeds = roots_and_seeds(list(runs.values()))
            if not roots:
                raise Unavailable("it is used outside the model's forward pass")
            for group in _groups(
                {name: replay.trainable[name] for name in harvest.remaining()}, size
            ):
                each = {n: working(p.new_zeros(size, *p.shape)) for n, p in group.items()}
                for example in range(size):
                    for forward, cut in cuts.items():
                        cut.keep = torch.tensor([n == example for n in backward.spans[forward]])
                    grads = torch.autograd.grad(
                        roots, list(group.values()), seeds, retain_graph=True, allow_unused=True
                    )
                    for name, grad in zip(group, grads, strict=True):
                        if grad is not None:
                            each[name][example] = working(grad)
                with measuring(self._model.devices):
                    for name, values in each.items():
                        total = values.sum(0)
                        harvest.offer(name, [Dense(values)], total, sketch(total))
        harvest.settle(_UNFAITHFUL)

    def _require_independent_examples(self, backward: Backward) -> None:
        for forward in backward.forwards:
            known = self.plan.knowledge(forward)
            if known.batch_norms:
                raise Unavailable(
                    f"BatchNorm in training mode ({', '.join(known.batch_norms[:3])}) makes each "
                    "example depend on the others. Put it in eval mode, or use GroupNorm"
                )
            if known.coupled:
                raise Unavailable(
                    "the model mixes the rows of its batch. If the first axis of its input is not "
                    "the batch, pass batch_size="
                )
            if known.trouble and not known.probed:
                raise Unavailable(
                    f"no rule covers it, and the general route cannot run: {known.trouble}"
                )


@contextmanager
def _leaving_out(harvest: Harvest) -> Iterator[None]:
    try:
        yield
    except Unavailable as error:
        harvest.reasons.update(dict.fromkeys(harvest.remaining(), str(error)))


def _groups(parameters: dict[str, Tensor], size: int) -> Iterator[dict[str, Tensor]]:
    group: dict[str, Tensor] = {}
    for name, parameter in parameters.items():
        held = sum(member.numel() for member in group.values())
        if group and size * (held + parameter.numel()) > GENERAL_ROUTE_ELEMENTS:
            yield group
            group = {}
        group[name] = parameter
    yield group
