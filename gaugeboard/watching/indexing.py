"""`gaugeboard.indexed`, by which a plain loop's examples get their indices in the dataset."""

import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from typing import Any, Generic, TypeVar

from ..capture.deliveries import LEDGER
from ..errors import UsageError

T = TypeVar("T")


def indexed(loader: Iterable[T]) -> "Indexed[T]":
    """The same batches in the same order. A board then knows each example by its index in the
    `DataLoader`'s dataset, or by a fingerprint of its contents if there is no index."""
    if not isinstance(loader, Iterable):
        raise UsageError(f"loader is a {type(loader).__name__}. Pass your DataLoader.")
    return Indexed(loader)


class Indexed(Generic[T]):
    def __init__(self, loader: Iterable[T]) -> None:
        self._loader = loader
        following = ExitStack()
        following.enter_context(LEDGER.opened())
        weakref.finalize(self, following.close)

    def __iter__(self) -> Iterator[T]:
        return self._passed_on(iter(self._loader))

    def _passed_on(self, batches: Iterator[T]) -> Iterator[T]:
        """A method, so that this object lives as long as the epoch."""
        yield from batches

    def __len__(self) -> int:
        return len(self._loader)  # type: ignore[arg-type]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return indexed, (self._loader,)
