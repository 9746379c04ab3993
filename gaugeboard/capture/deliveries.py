"""The batches that data loaders have delivered lately, and the dataset's index of each row.

Frameworks fetch ahead, skip batches and evaluate in between. So a batch is known again by its
contents, and never just by its turn.
"""

import threading
import weakref
from collections import deque
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.data import DataLoader, Subset

from .collation import CheckedCollator, keeps_order
from .torch_private.loaders import Receiver, tapping_new_iterators
from .trees import tensors_in

_SAMPLE = 512  # elements of a tensor that stand for it
_MOST_FEEDS, _MOST_BATCHES, _MOST_ROWS = 16, 1024, 2**15

# Takes a batch's indices and its number of examples, and may know better ids for those.
Renaming = Callable[[list[Any], int], list[Any] | None]


def sample_of(tensor: Tensor) -> Tensor:
    """The same on any device and in any shape. Its first element is the tensor's size."""
    flat = tensor.detach().reshape(-1)
    values = flat[:: (len(flat) // _SAMPLE) | 1].real.float()
    return torch.cat([values.new_full([1], len(flat)), values])


def mark_of(sample: Tensor) -> int:
    return hash(sample.numpy().tobytes())


def marks_of(batch: Any) -> frozenset[int]:
    tensors = [t for t in tensors_in(batch) if t.ndim and t.layout == torch.strided]
    # A language model's loop cuts its input out of the batch.
    tensors += [t[:, :-1] for t in tensors if t.ndim == 2 and t.dtype == torch.long]
    marks = [mark_of(sample_of(tensor).cpu()) for tensor in tensors]
    return frozenset(marks or [hash(tuple(_texts_in(batch)))])


def _texts_in(tree: Any) -> Iterator[str]:
    if isinstance(tree, str):
        yield tree
    elif isinstance(tree, Mapping | list | tuple):
        for part in tree.values() if isinstance(tree, Mapping) else tree:
            yield from _texts_in(part)


class Source:
    """A dataset, which is not kept alive."""

    def __init__(self, dataset: Any) -> None:
        self._looks = type(dataset), len(dataset) if hasattr(dataset, "__len__") else None
        self._dataset: Callable[[], Any] = lambda: None
        with suppress(TypeError):
            self._dataset = weakref.ref(dataset)

    def __eq__(self, other: object) -> bool:
        """A loop may make its dataset anew for each epoch."""
        if not isinstance(other, Source) or self._looks != other._looks:
            return False
        ours, theirs = self._dataset(), other._dataset()
        return ours is theirs or ours is None or theirs is None


@dataclass(eq=False)
class Delivery:
    source: Source
    indices: list[Any] | None  # None if it is not known which row is which
    marks: frozenset[int]
    has_tensors: bool
    number: int


class _Feed:
    """One iterator over a loader."""

    def __init__(self, ledger: "Ledger", loader: DataLoader) -> None:
        self.deliveries: deque[Delivery] = deque()
        self.used = -1  # the number of the latest that was trained on
        self._ledger, self._subsets = ledger, list[Any]()
        dataset = loader.dataset
        while type(dataset) is Subset:  # a split's own numbering means nothing to its user
            self._subsets.append(dataset.indices)
            dataset = dataset.dataset
        self._source = Source(dataset)
        self.is_checked = loader.batch_sampler is not None and not keeps_order(loader.collate_fn)

    def receive(self, indices: Any, data: Any) -> Any:
        batch, order = data if self.is_checked else (data, [])
        if self._ledger.is_open:
            with suppress(Exception):  # then its examples are known by their contents
                self._note(indices, order, batch)
        return batch

    def _note(self, asked: Any, order: list[int] | None, batch: Any) -> None:
        indices = [getattr(index, "item", lambda i=index: i)() for index in asked]
        for subset in self._subsets:
            indices = [int(subset[index]) for index in indices]
        rows = None if order is None else [indices[item] for item in order] or indices
        has_tensors = next(tensors_in(batch), None) is not None
        self._ledger.count += 1
        self.deliveries.append(
            Delivery(self._source, rows, marks_of(batch), has_tensors, self._ledger.count)
        )
        if len(self.deliveries) > min(_MOST_BATCHES, max(8, _MOST_ROWS // len(indices))):
            self.deliveries.popleft()
        self._ledger.bring_forward(self)

    def waiting(self, until: int) -> list[Delivery]:
        return [each for each in list(self.deliveries) if self.used < each.number <= until]


@dataclass(eq=False)
class Reader:
    """Someone who wants indices, for one model or else for any."""

    model: nn.Module | None
    renaming: Renaming | None


class Ledger:
    def __init__(self) -> None:
        self.count = 0  # of all deliveries so far
        self._readers: list[Reader] = []  # the newest comes first
        self._feeds: list[_Feed] = []  # the latest to be active comes first
        self._tap, self._lock = ExitStack(), threading.RLock()

    @property
    def is_open(self) -> bool:
        return bool(self._readers)

    @contextmanager
    def opened(
        self, model: nn.Module | None = None, renaming: Renaming | None = None
    ) -> Iterator[None]:
        """Loaders that begin an epoch in here are followed."""
        reader = Reader(model, renaming)
        with self._lock:
            if not self._readers:
                self._tap.enter_context(tapping_new_iterators(self._follow))
            self._readers = [reader, *self._readers]
        try:
            yield
        finally:
            with self._lock:
                self._readers = [other for other in self._readers if other is not reader]
                if not self._readers:
                    self._tap.close()
                    self._feeds = []

    def reader_for(self, modules: Container[nn.Module]) -> Reader | None:
        for reader in self._readers:
            if reader.model is None or any(part in modules for part in reader.model.modules()):
                return reader
        return None

    def _follow(self, loader: DataLoader) -> tuple[Callable[[Any], Any], Receiver]:
        feed = _Feed(self, loader)
        collate = CheckedCollator(loader.collate_fn) if feed.is_checked else loader.collate_fn
        return collate, feed.receive

    def bring_forward(self, feed: _Feed) -> None:
        self._feeds = [feed, *(other for other in self._feeds if other is not feed)][:_MOST_FEEDS]

    def with_input(self, main: int | None, labels: int | None, until: int) -> Delivery | None:
        """The batch that held the tensor with the mark `main`. The labels settle a tie.

        A batch with a number above `until` came too late to be the one.
        """
        feeds = self._feeds
        for is_new in (True, False):
            for feed in feeds:
                recent = feed.waiting(until) if is_new else list(feed.deliveries)[::-1]
                if found := [each for each in recent if main in each.marks]:
                    return self._use(feed, max(found, key=lambda each: labels in each.marks))
        return None

    def in_turn(self, labels: int | None, until: int) -> Delivery | None:
        """For a batch whose input the loop has changed. It is the one that waits with these
        labels, or else the only one that waits, if that is still text."""
        trained_on = [feed for feed in self._feeds if feed.used >= 0]
        for feed in dict.fromkeys([*trained_on, *self._feeds[:1]]):
            waiting = feed.waiting(until)
            found = [each for each in waiting if labels in each.marks]
            if len(found) == 1 or (found and found[0] is waiting[0] and feed.used >= 0):
                return self._use(feed, found[0])
            if len(waiting) == 1 and not waiting[0].has_tensors:
                return self._use(feed, waiting[0])
        anywhere = [(f, d) for f in self._feeds for d in f.waiting(until) if labels in d.marks]
        return self._use(*anywhere[0]) if len(anywhere) == 1 else None

    def _use(self, feed: _Feed, delivery: Delivery) -> Delivery:
        feed.used = max(feed.used, delivery.number)
        self.bring_forward(feed)
        return delivery


LEDGER = Ledger()  # a process has one, since a loader does not know which model it feeds
