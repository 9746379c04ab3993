"""Changes an attribute for a while."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from types import TracebackType
from typing import Any

_ABSENT = object()


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Afterwards `owner` has its own value back, or again inherits it if it had none."""
    own = vars(owner).get(name, _ABSENT)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if own is _ABSENT:
            delattr(owner, name)
        else:
            setattr(owner, name, own)


@contextmanager
def wrapped(owner: Any, name: str, around: Callable[..., Any]) -> Iterator[None]:
    """Calls go to `around(original, ...)`. An error in the original has its usual traceback.

    If someone else wraps ours meanwhile, theirs stays, and ours only passes the call on.
    """
    original, active = getattr(owner, name), True

    @wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            return around(original, *args, **kwargs) if active else original(*args, **kwargs)
        except BaseException as error:
            error.__traceback__ = _from_call_of(original, error.__traceback__)
            raise

    setattr(owner, name, wrapper)
    try:
        yield
    finally:
        active = False
        if getattr(owner, name) is wrapper:
            setattr(owner, name, original)


def hidden_from_tracebacks(function: Callable[..., Any]) -> Callable[..., Any]:
    """An error in what `function` calls looks as if that had been called directly."""

    @wraps(function)
    def hidden(*args: Any) -> Any:
        try:
            return function(*args)
        except BaseException as error:
            own = _from_call_of(function, error.__traceback__)
            error.__traceback__ = own and own.tb_next
            raise

    return hidden


def _from_call_of(function: Any, traceback: TracebackType | None) -> TracebackType | None:
    entry, code = traceback, getattr(function, "__code__", None)
    while entry is not None and entry.tb_frame.f_code is not code:
        entry = entry.tb_next
    return entry or traceback
