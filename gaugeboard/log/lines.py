"""The lines of a log's file: all at once, or as they are added."""

import codecs
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import orjson

from ..errors import LogError
from .format import MAX_LINE_BYTES

_MARK_BYTES = 256


def refuse_utf16(start: bytes, path: Path) -> None:
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise LogError(f"{path} was saved as UTF-16. Save it as UTF-8.")


def lines_of(path: Path) -> Iterator[bytes]:
    if not path.exists():
        return
    with open(path, "rb") as file:
        refuse_utf16(file.peek(2), path)
        yield from _lines(file)


def _lines(file: BinaryIO) -> Iterator[bytes]:
    while text := file.readline(MAX_LINE_BYTES + 1):
        if len(text) > MAX_LINE_BYTES and not text.endswith(b"\n"):
            while (rest := file.readline(2**20)) and not rest.endswith(b"\n"):
                pass
        yield text.removeprefix(codecs.BOM_UTF8) or b"\n"


class Tail:
    """Remembers how far a file has been read."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.rewind()

    def rewind(self) -> None:
        self._offset, self._inode = 0, 0
        self._mark = b""  # the last bytes read, since a new file may get the old one's inode

    @contextmanager
    def new_lines(self) -> Iterator[tuple[bool, Iterator[bytes]]]:
        """Whether the file has to be taken from its start, and the lines from there on."""
        if not self.path.exists():
            self.rewind()
            yield True, iter(())
            return
        with open(self.path, "rb") as file:
            refuse_utf16(file.peek(2), self.path)
            inode = os.fstat(file.fileno()).st_ino
            if inode != self._inode or self._bytes_before(file) != self._mark:
                self.rewind()
            self._inode = inode
            file.seek(self._offset)
            yield self._offset == 0, self._finished_lines(file)
            self._mark = self._bytes_before(file)

    def _bytes_before(self, file: io.BufferedReader) -> bytes:
        start = file.seek(max(0, self._offset - _MARK_BYTES))
        return file.read(self._offset - start)

    def _finished_lines(self, file: BinaryIO) -> Iterator[bytes]:
        for text in _lines(file):
            if not text.endswith(b"\n") and len(text) <= MAX_LINE_BYTES:
                try:
                    orjson.loads(text)
                except ValueError:
                    return  # the rest of it may yet come
            self._offset = file.tell()
            yield text
