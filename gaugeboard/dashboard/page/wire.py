"""Numbers as the page's script takes them. script/wire.js reads these."""

import base64
from typing import Any

import numpy as np
import orjson

from ...log.format import strict


def numbers(values: Any) -> dict[str, str]:
    """As float32, unless one is out of its range."""
    wide = np.ascontiguousarray(values, "<f8")
    with np.errstate(over="ignore"):
        narrow = wide.astype("<f4")
    fits = np.allclose(narrow, wide, 1e-7, 0, equal_nan=True)
    return {
        "$f4" if fits else "$f8": base64.b64encode((narrow if fits else wide).tobytes()).decode()
    }


def steps(values: Any) -> dict[str, list[int]]:
    """Each gap to the step before, and how many times in a row it comes.

    >>> steps([0, 10, 20, 30, 31])
    {'$gaps': [0, 1, 10, 3, 1, 1]}
    """
    gaps = np.diff(np.asarray(values, np.int64), prepend=0)
    starts = np.flatnonzero(np.diff(gaps, prepend=gaps[:1] - 1))
    counts = np.diff(starts, append=len(gaps))
    return {"$gaps": np.column_stack([gaps[starts], counts]).ravel().tolist()}


def encoded(contents: Any) -> bytes:
    return orjson.dumps(strict(contents), option=orjson.OPT_SERIALIZE_NUMPY)
