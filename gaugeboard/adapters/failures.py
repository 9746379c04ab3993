"""Code that has no log at hand reports its errors here. The next step turns them into events."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ..support.stopwatch import OURS_ON_HOST
from ..support.tracebacks import without_frames


class Failure(NamedTuple):
    error: Exception
    has_fallback: bool  # another way gives the result, so the user need not be warned


UNREPORTED: dict[str, Failure] = {}  # by what failed


@contextmanager
def reported(what: str, *, has_fallback: bool = False) -> Iterator[None]:
    """An error in the block ends the block, and never the training."""
    with OURS_ON_HOST:
        try:
            yield
        except Exception as error:
            UNREPORTED[what] = Failure(without_frames(error), has_fallback)
