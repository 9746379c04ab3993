"""Where a board's records and events go: the log, warnings, listeners and the live diagnosis."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from .diagnosis import Finding
from .diagnosis.monitor import Monitor
from .errors import Unavailable, warn
from .log.format import NAME_TABLES, Record, record_line, strict
from .log.writer import Writer
from .team import Team

Listener = Callable[[int, dict[str, float]], None]


class Journal:
    """Rank 0 has the writer. The other ranks' events reach it as each step ends."""

    def __init__(self, writer: Writer | None, team: Team, strict: bool, step: int) -> None:
        self.writer, self.team, self.strict = writer, team, strict
        self.step = step
        self.listeners: list[Listener] = []
        self.findings: list[Finding] = []
        self._monitor = Monitor(writer.header) if writer else None
        self._outbox: list[list[Any]] = []
        self._counts: Counter[tuple[str, str]] = Counter()

    @contextmanager
    def attempt(self, where: str) -> Iterator[None]:
        """What fails in here leaves an event, and on other ranks leaves nobody waiting."""
        try:
            with self.team.section():
                yield
        except Exception as error:
            self.failure(where, error)

    def failure(self, where: str, error: Exception) -> None:
        if self.strict:
            raise error
        if isinstance(error, Unavailable):
            self.once("unavailable", where, f"{where} is unavailable: {error}.")
        else:
            self.event(
                "gauge_failed",
                where,
                f"{where} failed, and training goes on. {type(error).__name__}: {error}",
                loud=True,
            )

    def once(self, kind: str, where: str, message: str, *, loud: bool = True) -> bool:
        """Say it unless it has been said, and tell which."""
        first = not self._counts[kind, where]
        if first:
            self.event(kind, where, message, loud=loud)
        return first

    def event(
        self,
        kind: str,
        where: str,
        message: str,
        *,
        loud: bool = False,
        data: dict[str, Any] | None = None,
    ) -> None:
        """A `loud` event is also a warning, the first time."""
        self._counts[kind, where] += 1
        if self.writer is None:
            self._outbox.append([kind, where, message, loud, data])
            return
        line = {
            "type": "event",
            "step": self.step,
            "kind": kind,
            "where": where,
            "message": message,
        }
        self._write(strict({**line, "data": data} if data else line))
        if loud and self._counts[kind, where] == 1:
            warn(message)

    def collect_from_ranks(self) -> None:
        outbox, self._outbox = self._outbox, []
        for rank, events in enumerate(self.team.gather("events", outbox)):
            for kind, where, message, loud, data in events if self.writer else []:
                if kind == "gauge_failed" or not self._counts[kind, where]:
                    self.event(kind, where, f"On rank {rank}: {message}", loud=loud, data=data)

    def record(self, record: Record, kind: str = "more") -> None:
        if self.writer is None or not (record or kind == "step"):
            return
        self._write(record_line(record, kind, {t: self.writer.header[t] for t in NAME_TABLES}))
        for listener in self.listeners if record.scalars else []:
            try:
                listener(record.step, dict(record.scalars))
            except Exception as error:
                self.failure("A listener", error)

    def diagnose(self, *, now: bool) -> None:
        """Warn once of each new finding."""
        try:
            findings = self._monitor.review(now) if self._monitor else []
        except Exception as error:
            findings = []
            self.failure("The live diagnosis", error)
        for finding in findings:
            self.findings.append(finding)
            self.event("finding", finding.cause, str(finding), loud=finding.severity != "note")

    def _write(self, line: dict[str, Any]) -> None:
        assert self.writer is not None and self._monitor is not None
        self.writer.write(line)
        self._monitor.add(line)
