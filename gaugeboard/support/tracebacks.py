"""Keeps our frames out of the tracebacks of the user's errors, and out of those that we keep."""

import traceback
from collections.abc import Callable
from functools import wraps
from types import TracebackType
from typing import Any

from ..errors import GaugeboardError

_PACKAGE = __name__.partition(".")[0]


def hidden_from_tracebacks(function: Callable[..., Any]) -> Callable[..., Any]:
    """An error in what `function` calls looks as if that had been called directly."""

    @wraps(function)
    def hidden(*args: Any) -> Any:
        try:
            return function(*args)
        except BaseException as error:
            start_traceback_at(function.__code__, error, after=True)
            raise

    return hidden


def start_traceback_at(code: Any, error: BaseException, after: bool = False) -> None:
    """This is a function of its own, since a frame that held its own traceback would be a
    reference cycle. That would keep a loader's workers alive until the next collection."""
    entry = error.__traceback__
    while entry is not None and entry.tb_frame.f_code is not code:
        entry = entry.tb_next
    if entry is not None:
        error.__traceback__ = entry.tb_next if after else entry


def drop_our_frames(error: BaseException) -> None:
    """Leave its traceback, and those of the errors behind it, as `python` would have shown them."""
    waiting: list[BaseException | None] = [error]
    seen: set[int] = set()
    while waiting:
        if (each := waiting.pop()) is not None and id(each) not in seen:
            seen.add(id(each))
            each.__traceback__ = _without_ours(each.__traceback__)
            waiting += [each.__cause__, each.__context__]


def _without_ours(entry: TracebackType | None) -> TracebackType | None:
    entries = []
    while entry is not None:
        entries.append(entry)
        entry = entry.tb_next
    first = None
    for each in reversed(entries):
        if str(each.tb_frame.f_globals.get("__name__")).partition(".")[0] != _PACKAGE:
            first = TracebackType(first, each.tb_frame, each.tb_lasti, each.tb_lineno)
    return first


def without_frames(error: Exception) -> Exception:
    """For an error that we keep for later. Its frames would keep our tensors alive, and the
    training's next allocation could then fail. A note still tells where it came from."""
    if not isinstance(error, GaugeboardError):
        vars(error)["__notes__"] = ["".join(traceback.format_tb(error.__traceback__))]
    error.__context__ = error.__cause__ = None
    return error.with_traceback(None)
