"""Short names for layers."""

import re
from collections.abc import Sequence

_SHORTENINGS = (
    (r"^(base_model\.model\.|transformer\.|model\.)+", ""),
    (r"\.(default\.)?weight$", ""),
    (r"\blayer\.\d\.(?=SelfAttention|EncDecAttention|DenseReluDense)", ""),
    (r"\b(block|blocks|layers|h)\.(?=\d)", "block."),
    (r"(?<=coder\.)(block|layer)\.(?=\d)", ""),
    (r"SelfAttention", "attention"),
    (r"EncDecAttention", "cross-attention"),
    (r"DenseReluDense", "feed-forward"),
    (r"relative_attention_bias", "position bias"),
    (r"^shared$", "embedding"),
    (r"\.", " "),
)
_MAX_LENGTH = 44


def readable(name: str) -> str:
    """
    >>> readable("encoder.block.7.layer.1.DenseReluDense.wo.weight")
    'encoder 7 feed-forward wo'
    """
    for pattern, replacement in _SHORTENINGS:
        name = re.sub(pattern, replacement, name)
    return clipped(name, _MAX_LENGTH)


def clipped(text: str, length: int) -> str:
    text = "".join(c if c.isprintable() else " " for c in text)
    return text if len(text) <= length else f"…{text[1 - length :]}"


def row_labels(names: Sequence[str], room: int) -> dict[int, str]:
    """A label for each row if they fit, and otherwise for the first row of each block."""
    labels = [readable(name) for name in names]
    if len(labels) <= room:
        return {row: clipped(label, 26) for row, label in enumerate(labels)}
    blocks = [found[0] if (found := re.match(r".*?\b\d+\b", label)) else "" for label in labels]
    chosen: dict[int, str] = {}
    for row, (label, block) in enumerate(zip(labels, blocks, strict=True)):
        starts = block != blocks[row - 1] if block else not any(blocks)
        apart = not chosen or row - max(chosen) >= len(labels) / room
        if apart and (starts or row == len(labels) - 1):
            chosen[row] = clipped(block or label, 26)
    return chosen
