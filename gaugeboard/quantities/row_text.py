"""One example's tokens with the loss of each, and those as text."""

import math
from typing import Any

import numpy as np

from ..log.format import strict
from ..log.visits import Task
from ..log.worst_rows import MOST_TOKENS, WorstRow
from ..step.contents import Contents

Tokens = tuple[list[int], list[int], list[float | None]]  # the source, the rest, and its losses


def tokens_of(contents: Contents, example: int, task: Task) -> Tokens:
    assert contents.tokens is not None
    ids, real = (table[example] for table in contents.tokens)
    source = ids[real][:MOST_TOKENS].tolist()
    if task not in ("generation", "tagging") or not (contents.labels and contents.losses):
        return source, [], []
    labels, keep = (table[example] for table in contents.labels)
    values, counts = (table[example] for table in contents.losses)
    if len(keep) != len(values):
        return source, [], []
    keep = keep & counts  # the user's own mask may leave more out
    places = keep.nonzero()[0]
    if task == "generation" and not contents.predicts_next_tokens:
        return source, labels[keep][:MOST_TOKENS].tolist(), values[keep][:MOST_TOKENS].tolist()
    if task == "tagging" and len(keep) != len(ids):
        return source, [], []
    aligned = np.full(len(ids), np.nan)
    aligned[places + (task == "generation")] = values[keep]
    real = real | ~np.isnan(aligned)  # a labelled token is no padding, whatever it looks like
    ids, aligned = ids[real], aligned[real]
    first = int(np.isfinite(aligned).argmax())
    # A prompt is the source. A text that is labelled from its second token on has none.
    start = first if first > 1 and task == "generation" else 0
    rest = slice(start, start + MOST_TOKENS)
    return ids[:start][-MOST_TOKENS:].tolist(), ids[rest].tolist(), aligned[rest].tolist()


class RowText:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._pieces: dict[int, str] = {}
        self._anchor: int | None = None

    def _piece(self, token: int) -> str:
        """With the space that leads it, which most tokenizers drop at the start of a text."""
        if token not in self._pieces:
            self._anchor = token if self._anchor is None else self._anchor
            before, both = (self._decode([self._anchor, *more]) for more in ([], [token]))
            piece = both[len(before) :] if both.startswith(before) else self._decode([token])
            self._pieces[token] = piece
        return self._pieces[token]

    def _decode(self, tokens: list[int]) -> str:
        return strict(str(self._tokenizer.decode(tokens))) if tokens else ""

    def row(
        self,
        name: Any,
        step: int,
        badness: float,
        source: list[int],
        tokens: list[int],
        losses: list[float],
    ) -> WorstRow:
        given = self._decode(source)
        return WorstRow(
            name,
            step,
            badness,
            text=" → ".join(filter(None, [given, self._decode(tokens)])),
            source=given,
            tokens=list(map(self._piece, tokens)),
            losses=[round(loss, 2) if math.isfinite(loss) else None for loss in losses],
        )
