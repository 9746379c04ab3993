"""The one way in which we change another library. docs/architecture.md lists every use."""

import inspect
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from types import ClassMethodDescriptorType
from typing import Any

from ..support.tracebacks import start_traceback_at

_INHERITED = object()
_LOCK = threading.RLock()


@contextmanager
def wrapped(
    target: Any, name: str, around: Callable[..., Any], *, this_thread_only: bool = False
) -> Iterator[None]:
    """Until the block ends, calls of `target.name` go to `around(original, *args, **kwargs)`.

    Blocks may end in any order. A wrapper that outlives its block, because someone else has
    wrapped it or kept a reference to it, only passes the call on.
    """
    with _LOCK:
        patch = _Patch(target, name, around, threading.get_ident() if this_thread_only else None)
    is_exiting = sys.is_finalizing  # by then, this module's names may be gone
    try:
        yield
    finally:
        if not is_exiting():
            with _LOCK:
                patch.undo(target, name)


class _Patch:
    def __init__(self, target: Any, name: str, around: Any, thread: int | None) -> None:
        found = inspect.getattr_static(target, name, None)
        is_classmethod = isinstance(found, classmethod | ClassMethodDescriptorType)
        unbound = getattr(found, "__func__", found)
        self.original: Any = unbound if is_classmethod else getattr(target, name)
        self.replaced, self.around = vars(target).get(name, _INHERITED), around
        # Patches that lie directly on one another are linked, so that any of them can leave.
        below = getattr(self.original, "gaugeboard_patch", None)
        self.below: Any = below if below and below.installed is self.replaced else None
        self.above: Any = None
        self.code: Any = self.below.code if self.below else getattr(self.original, "__code__", None)

        @wraps(self.original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            try:
                if self.around is None or (thread and thread != threading.get_ident()):
                    return self.original(*args, **kwargs)
                return self.around(self.original, *args, **kwargs)
            except BaseException as error:
                start_traceback_at(self.code, error)
                raise

        self.installed: Any = classmethod(wrapper) if is_classmethod else wrapper
        # TorchScript compiles the functions that a model calls, and has to get the original.
        vars(wrapper).update(gaugeboard_patch=self, __prepare_scriptable__=self._for_torchscript)
        setattr(target, name, self.installed)
        if self.below:
            self.below.above = self

    def _for_torchscript(self) -> Any:
        return self.below._for_torchscript() if self.below else self.original

    def undo(self, target: Any, name: str) -> None:
        is_outermost = vars(target).get(name) is self.installed
        if is_outermost and self.replaced is _INHERITED:
            delattr(target, name)
        elif is_outermost:
            setattr(target, name, self.replaced)
        if self.below:
            self.below.above = self.above
        if above := self.above:
            above.below, above.replaced, above.original = self.below, self.replaced, self.original
        self.around = self.installed = self.below = self.above = None  # so that no cycle is left
