"""Whether our code is running, and how much of the training's time it has taken.

An accelerator runs behind the host. There, a stretch of our code costs the time between two events
in the device's queue. The host's time stands in for that until the device has passed both.
"""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from threading import get_ident
from time import perf_counter
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
Account = tuple[dict[str, float], str] | None  # a table of seconds, and the entry to add to
_BRIEF = 5e-4  # seconds. A shorter stretch shares the next one's events, which cost time too


class Stopwatch:
    """A context that may be nested."""

    def __init__(self) -> None:
        self.new_event: Callable[[], Any] | None = None  # queues one, or returns None if it may not
        self.put_off: dict[int, Callable[[], Any]] = {}  # calls to make once our code has ended
        self._depth, self._thread, self._since, self._total = 0, 0, 0.0, 0.0
        self._event: Any = None
        self._event_time = 0.0  # on the host
        self._account: Account = None
        self._queued: deque[tuple[Any, Any, float, float, Account]] = deque()

    def enter(self, uses_device: bool = True) -> None:
        self._depth += 1
        if self._depth == 1:
            self._thread, self._since = get_ident(), perf_counter()
            self._event_time = self._since
            self._event = self.new_event() if self.new_event and uses_device else None

    __enter__ = enter

    def __exit__(self, *_: Any) -> None:
        try:
            if self._depth == 1:
                self._end_stretch()
        finally:
            self._depth -= 1
        if self.put_off and not self._depth and self._thread == get_ident():
            self.catch_up()

    @property
    def runs_on_this_thread(self) -> bool:
        return self._depth > 0 and self._thread == get_ident()

    def catch_up(self) -> None:
        while self.put_off:
            self.put_off.pop(next(iter(self.put_off)))()

    def charge(self, account: Account) -> Account:
        """From here on the time is also added to `account`. Returns the one that it replaces."""
        self._end_stretch(goes_on=True)
        before, self._account = self._account, account
        return before

    def _end_stretch(self, goes_on: bool = False) -> None:
        now, start = perf_counter(), self._event
        seconds, self._since = now - self._since, now
        self._total += seconds
        _book(seconds, self._account)
        if start is None or self.new_event is None or (goes_on and seconds < _BRIEF):
            return
        self._event, on_host, self._event_time = self.new_event(), now - self._event_time, now
        if self._event is not None:
            self._queued.append((start, self._event, on_host, seconds, self._account))

    @property
    def seconds(self) -> float:
        """Reading this never waits for the device."""
        with suppress(RuntimeError):  # the device is lost
            while self._queued and self._queued[0][1].query():
                start, end, on_host, booked, account = self._queued.popleft()
                on_device = start.elapsed_time(end) / 1000
                self._total += on_device - on_host
                _book(on_device - booked, account)
        return self._total + (perf_counter() - self._since if self._depth else 0.0)

    def use_events(self, new_event: Callable[[], Any] | None) -> None:
        """Events of two devices cannot be compared, so the open stretch keeps the host's time."""
        self.new_event, self._event = new_event, None

    def timed(self, function: Callable[P, T]) -> Callable[P, T]:
        @wraps(function)
        def timed(*args: P.args, **kwargs: P.kwargs) -> T:
            with self:
                return function(*args, **kwargs)

        return timed


def _book(seconds: float, account: Account) -> None:
    if account is not None:
        account[0][account[1]] += seconds


class _OnHost:
    """For hooks that queue next to nothing, and are too many to get events of their own."""

    def __enter__(self) -> None:
        OURS.enter(uses_device=False)

    def __exit__(self, *_: Any) -> None:
        OURS.__exit__()


OURS = Stopwatch()
OURS_ON_HOST = _OnHost()
