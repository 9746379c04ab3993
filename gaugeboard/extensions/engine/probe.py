"""Finds out by experiment where each layer has its batch axis.

Sizes cannot tell: the batch may be as large as the sequence is long. So a replay
backpropagates some examples and not others. Under the right layout, the rows of the silenced
examples get a gradient of exactly zero. For any two examples, some pass has the first
without the second.
"""

import math
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import combinations, count, islice
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.graph import Node

from ...adapters.torch.autograd import saved_integer, saved_integers
from ...adapters.torch.graph import Edge, Graph, edge_of, kind
from ...capture.forward import Forward
from ...capture.hooks import Capture
from ...capture.replay.passes import Replay, Replayed
from ...capture.watchers.values import runs_in_fp16
from ...errors import Unavailable
from ...support.progress import PROGRESS, Task, leaving_out
from .broadcast import Gathered, spreads
from .example_mask import ExampleMask
from .layout import SHARED, Layout, candidates
from .sites import Site, find_sites


@dataclass
class Probed:
    batch_axis: int
    coupled: bool = False  # one example's gradient reaches another's input
    reorders: bool = False  # its rows may be in another order in each batch
    layouts: list[tuple[Site, Layout | None]] = field(default_factory=list)
    silent: list[Site] = field(default_factory=list)  # too little gradient came by to tell


class _Trial:
    """The layouts of one tensor that no pass has yet refuted."""

    def __init__(
        self, edge: Edge, shape: torch.Size, axes: list[int], mask: ExampleMask, hooks: ExitStack
    ) -> None:
        self.layouts = candidates(shape, axes, len(mask.keep))
        self.passes_heard = 0
        self.finite = True
        self.gathered: Gathered | None = None
        self._shape, self._mask = shape, mask
        hooks.enter_context(edge.on_gradient(self._see))

    def _see(self, grad: Tensor) -> None:
        self.finite &= bool(grad.sum().isfinite())
        reached = grad.reshape(self._shape) != 0
        self.passes_heard += bool(reached.any())
        shared = None if self.gathered is None else self.gathered.take()
        self.layouts = [
            layout
            for layout in self.layouts
            if self._holds(layout, shared if layout.shared else reached)
        ]

    def _holds(self, layout: Layout, grad: Tensor | None) -> bool:
        if grad is None:
            return False
        rows = grad.movedim(layout.axis, 0).reshape(grad.shape[layout.axis], -1).any(1).cpu()
        return bool(self._mask.keep[layout.owners(len(rows), len(self._mask.keep))][rows].all())


def probe(
    capture: Capture,
    forward: Forward,
    results: Collection[int],
    size: int,
    demoted: Collection[str],
) -> Probed:
    first = _probe(capture, forward, results, size, demoted, forward.batch_axis)
    main = forward.main_input
    if first.coupled and main is not None and main.shape[:2] == (size, size):
        second = _probe(capture, forward, results, size, demoted, 1 - forward.batch_axis)
        return first if second.coupled else second
    return first


class Seeded(NamedTuple):
    backpropagate: Callable[[], None]  # what `mask` lets in
    run: Replayed
    graph: Graph
    mask: ExampleMask
    sites: list[Site]
    hooks: ExitStack


@contextmanager
def seeded_replay(
    capture: Capture,
    forward: Forward,
    results: Collection[int],
    size: int,
    demoted: Collection[str],
    axis: int,
) -> Iterator[Seeded]:
    """A replay whose results have random gradients."""
    model = capture.model
    replay = Replay(capture, float32=runs_in_fp16(model, forward))
    names = {tensor: name for name, tensor in replay.trainable.items()}
    # Coupling shows at the token embedding, so that needs a gradient even when it is frozen.
    tables = [
        slots["weight"]
        for m, slots in model.slots.items()
        if isinstance(m, nn.Embedding) and "weight" in slots
    ]
    extra = [replay.parameters[n].requires_grad_() for n in set(tables) - replay.trainable.keys()]
    drawn = partial(torch.randn, generator=torch.Generator().manual_seed(0), device="cpu")
    with replay.active(calls=True), ExitStack() as hooks:
        run = replay.run(forward, input_gradient=True)
        run.seed({i: drawn(run.results[i].shape) for i in results})
        graph = Graph(edge.node for edge in run.seeds)
        mask = ExampleMask(run, graph, capture, size, axis)
        sites = find_sites(graph, capture, [run.forward], names, demoted)
        sites = [site for site in sites if site.needs_layout]
        backpropagate = partial(replay.backward, [run], extra + run.leaves, keep=True)
        yield Seeded(backpropagate, run, graph, mask, sites, hooks)


def _probe(
    capture: Capture,
    forward: Forward,
    results: Collection[int],
    size: int,
    demoted: Collection[str],
    axis: int,
) -> Probed:
    with seeded_replay(capture, forward, results, size, demoted, axis) as seeded:
        backpropagate, run, graph, mask, sites, hooks = seeded
        trials = [_Trial(site.edge, site.shape, site.axes, mask, hooks) for site in sites]
        for site, trial in zip(sites, trials, strict=True):
            if found := spreads(graph, site.edge, size):
                trial.gathered = Gathered(found, hooks)
                trial.layouts.append(SHARED)
        entries = [
            _Trial(edge, edge.shape, list(range(min(2, len(edge.shape)))), mask, hooks)
            for edge in entries_of(run, forward, graph)
        ]
        passes, purpose = telling_apart(size), "finding each layer's batch axis"
        PROGRESS.plan(Task(purpose, leaving_out("the noise gauges"), len(passes)))
        for keep in passes:
            PROGRESS.tick()
            mask.keep = keep
            backpropagate()
    if not all(trial.finite for trial in trials):
        raise Unavailable("its gradients were not finite")
    heard = [entry for entry in entries if entry.passes_heard]
    probed = Probed(axis, coupled=bool(heard) and not any(entry.layouts for entry in heard))
    probed.reorders = any(may_reorder(node, size) for node in graph.nodes)
    for site, trial in zip(sites, trials, strict=True):
        if trial.layouts and trial.passes_heard < 2:
            probed.silent.append(site)
        else:
            probed.layouts.append((site, next(iter(trial.layouts), None)))
    return probed


def telling_apart(size: int) -> Tensor:
    """(passes, examples). Each example is in equally many, so that none's are a part of another's.

    >>> telling_apart(3).int().tolist(), len(telling_apart(64))
    ([[1, 0, 0], [0, 1, 0], [0, 0, 1]], 8)
    """
    passes = next(n for n in count(2) if math.comb(n, n // 2) >= size)
    each = islice(combinations(range(passes), passes // 2), size)
    return torch.tensor([[n in own for n in range(passes)] for own in each], device="cpu").T


def may_reorder(node: Node, size: int) -> bool:
    """Whether it returns its rows in another order, as a sort by length or a mixup does."""
    if kind(node) not in ("Index", "IndexSelect", "Gather", "Flip", "Roll"):
        return False
    shape, (source, slot) = Edge(node, 0).shape, node.next_functions[0]
    if kind(node) in ("Flip", "Roll"):
        moved = {dim % max(1, len(shape)) for dim in saved_integers(node, "dims")} or {0}
        return any(n == size and axis in moved for axis, n in enumerate(shape[:2]))
    dim = saved_integer(node, "dim")
    axes = shape[:2] if dim is None else shape[dim:][:1]
    return source is not None and Edge(source, slot).shape == shape and size in axes


def entries_of(run: Replayed, forward: Forward, graph: Graph) -> list[Edge]:
    """Where the batch enters: the main input itself, or the lookups of as many tokens."""
    main = forward.main_input
    if main is None:
        return []
    if main.is_floating_point():
        fed = next(b for a, b in zip(forward.inputs(), run.fed, strict=True) if a is main)
        return [edge] if (edge := edge_of(fed)) else []
    lookups = [Edge(node, 0) for node in graph.nodes if kind(node) == "Embedding"]
    return [edge for edge in lookups if edge.shape[:-1].numel() == main.numel()]
