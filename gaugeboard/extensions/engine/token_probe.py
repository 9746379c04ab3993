"""Tests by experiment that the examples within a row are apart, and where their tokens are.

Every other example is silenced in turn. Its tokens must then get a gradient of exactly zero.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor

from ...capture.forward import Forward
from ...capture.hooks import Capture
from ...capture.units import NOBODY, Units
from .layout import Arrangement, Layout, tokens_in
from .probe import entries_of, seeded_replay
from .sites import Key


@dataclass
class TokenAxes:
    coupled: bool = False  # one example's gradient reaches another's tokens
    probed: bool = False
    refuted: set[Key] = field(default_factory=set)
    tested: set[Key] = field(default_factory=set)


def arrangement_of_tokens(shape: torch.Size, layout: Layout, units: Units) -> Arrangement | None:
    """The last axis holds the features, and so not the positions."""
    rows = len(units.owners)
    tokens = tokens_in(shape[: max(layout.axis + 1, len(shape) - 1)], layout, units.owners.shape)
    return None if tokens is None else Arrangement(layout, range(rows), rows, units, tokens)


def probe_tokens(
    capture: Capture,
    forward: Forward,
    results: Collection[int],
    units: Units,
    layouts: Mapping[Key, Layout],
    demoted: Collection[str],
) -> TokenAxes:
    found, rows = TokenAxes(tested=set(layouts)), len(units.owners)
    silenced = torch.zeros(units.size + 1, dtype=torch.bool, device="cpu")  # the last is NOBODY

    def see(key: Key | None, shape: torch.Size, arrangement: Arrangement, grad: Tensor) -> None:
        reached = (arrangement.rows(grad.reshape(shape)).nan_to_num() != 0).flatten(1).any(1).cpu()
        if silenced[arrangement.owners(len(reached))][reached].any():
            found.coupled |= key is None
            found.refuted.update([key] if key else [])

    with seeded_replay(capture, forward, results, rows, demoted, 0) as seeded:
        places = [
            (None, e, e.shape, Layout()) for e in entries_of(seeded.run, forward, seeded.graph)
        ]
        known = [site for site in seeded.sites if site.key in layouts]
        for key, edge, shape, layout in [
            *places,
            *((s.key, s.edge, s.shape, layouts[s.key]) for s in known),
        ]:
            arrangement = None if layout.shared else arrangement_of_tokens(shape, layout, units)
            if arrangement is not None:
                seeded.hooks.enter_context(edge.on_gradient(partial(see, key, shape, arrangement)))
        for parity in (0, 1):
            silenced[:-1] = torch.arange(units.size, device="cpu") % 2 == parity
            seeded.mask.keep = ~silenced[units.owners] & (units.owners != NOBODY)
            seeded.backpropagate()
    return found
