"""Lets the gradient of chosen examples alone into a replayed forward pass."""

from functools import partial

import torch
from torch import Tensor

from ...adapters.torch.graph import Edge, Graph, Node, operands, walk
from ...capture.forward import Call
from ...capture.hooks import Capture
from ...capture.replay.passes import Replayed
from ...errors import Unavailable
from .broadcast import spreads
from .layout import Layout, candidates, tokens_in


class ExampleMask:
    """Masks the gradient at the model's results or, behind a scalar loss, at its last layers.

    Masking twice on one path does no harm, so results may be made from one another.
    """

    def __init__(self, run: Replayed, graph: Graph, capture: Capture, size: int, axis: int) -> None:
        self.keep = torch.ones(size, device="cpu").bool()  # by row, or else by row and position
        # Not an attribute: the graph's hooks hold this object, which must not hold the graph.
        places: dict[Edge, tuple[torch.Size, Layout]] = {}

        def add(edge: Edge, shape: torch.Size, of_layer: bool = False) -> bool:
            ndim = max(1, len(shape) - 1) if of_layer and shape else len(shape)  # less the features
            layouts = candidates(shape, [a for a in (axis, 1 - axis) if a < ndim], size)
            if (
                axis and len(shape) == 2 and size not in shape
            ):  # (T·B, classes), flattened in the model
                layouts = [Layout(0, interleaved=True)] if shape[0] % size == 0 else []
            if layouts:
                places[edge] = shape, layouts[0]
            return bool(layouts)

        scalars = [edge.node for edge, shape in run.seed_shapes.items() if not add(edge, shape)]

        def onward(node: Node) -> list[Node]:
            for mark in (*capture.outputs.on(node), *capture.calls.on(node)):
                edge = Edge(node, mark.slot)
                if not spreads(graph, edge, size) and add(edge, mark.shape, isinstance(mark, Call)):
                    return []
            return operands(node)

        list(walk(scalars, onward))
        for edge, (shape, layout) in places.items():
            edge.on_gradient(partial(self._mask, shape, layout))

    def _mask(self, shape: torch.Size, layout: Layout, grad: Tensor) -> Tensor:
        if self.keep.ndim == 2:
            return self._mask_tokens(shape, layout, grad.reshape(shape)).reshape(grad.shape)
        keep = self.keep[layout.owners(shape[layout.axis], len(self.keep))].to(grad.device)
        keep = keep.view(-1, *[1] * (len(shape) - layout.axis - 1))
        return grad.reshape(shape).where(keep, 0).reshape(grad.shape)

    def _mask_tokens(self, shape: torch.Size, layout: Layout, grad: Tensor) -> Tensor:
        tokens = tokens_in(shape, layout, self.keep.shape)
        if tokens is None:
            raise Unavailable("the model's results do not line up with its tokens")
        keep, rows = (
            self.keep.flatten()[tokens.places].to(grad.device),
            grad.movedim(layout.axis, 0),
        )
        sizes = [len(rows)] + [1] * (rows.ndim - 1)
        if tokens.axis is not None:
            sizes[tokens.axis] = -1
        return rows.where(keep.view(sizes), 0).movedim(0, layout.axis)
