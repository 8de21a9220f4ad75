"""JSON: an array of records, records one after another, or one object that wraps the array."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from nbsql.errors import SourceError
from nbsql.io.readers.chunks import DOCUMENT_BYTES, TOO_LARGE, Reader, Request
from nbsql.io.readers.records import read_records
from nbsql.io.readers.streams import Text, line_ends

# Strict enough that a line such as "[urgent] card failed" is not taken for JSON.
JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"(\\.|[^"\\])*"\s*:|\s*\[\s*("(\\.|[^"\\])*"\s*(,|\]\s*$)|\]\s*$)')
_CONTENT = re.compile(r"[^ \t\r\n]")
_LONGEST_TOKEN = 32
_DECODER = json.JSONDecoder(strict=False)


def read_json(text: Text, request: Request, *, one_per_line: bool) -> Reader:
    request.allow_only("--encoding", source="JSON")
    cursor = _Cursor(text)
    # In JSON Lines, an array of anything but objects is one row.
    if cursor.peek() == "[" and (not one_per_line or re.match(r"\s*\[\s*[{\]]", text.head)):
        return read_records(enumerate(cursor.items(), 1), request, "record")
    values = cursor.values()
    first = list(islice(values, 2))
    if len(first) == 2 and first[0][0] == first[1][0]:
        return read_records(enumerate((value for _, value in chain(first, values)), 1), request, "record")
    if len(first) == 1 and len(arrays := list(_record_arrays(first[0][1]))) == 1:
        # The object may be a lone record that has a list among its fields.
        with suppress(SourceError):
            return read_records(iter(first), request, "line")
        return read_records(enumerate(arrays[0], 1), request, "record")
    return read_records(chain(first, values), request, "line")


def _record_arrays(wrapper: Any) -> Iterator[list[Any]]:
    for value in wrapper.values() if isinstance(wrapper, dict) else ():
        if isinstance(value, list) and value and isinstance(value[0], dict):
            yield value
        yield from _record_arrays(value)


class _Cursor:
    """A window on the text that holds at least the value being parsed."""

    def __init__(self, text: Text) -> None:
        self.line = 1
        self._blocks = text.blocks()
        self._window = ""
        self._at = 0

    def values(self) -> Iterator[tuple[int, Any]]:
        """The values from here to the end, each with the line on which it starts."""
        while self.peek():
            yield self.line, self._value()

    def items(self) -> Iterator[Any]:
        """The items of the array that starts here and fills the rest of the file."""
        self._at += 1
        while self.peek() != "]":
            yield self._value()
            if self.peek() == ",":
                self._at += 1
            elif self.peek() != "]":
                raise SourceError(f"Line {self.line} is not valid JSON: expecting ',' or the array's closing ']'.")
        self._at += 1
        if self.peek():
            raise SourceError(f"Line {self.line}: more follows the array. For JSON Lines, pass --input-format jsonl.")

    def peek(self) -> str:
        """Move to the next character that is not white space, and give it; at the end, give nothing."""
        while not (found := _CONTENT.search(self._window, self._at)):
            self._move_to(len(self._window))
            if not self._widen():
                return ""
        self._move_to(found.start())
        return found[0]

    def _value(self) -> Any:
        while True:
            try:
                value, end = _DECODER.raw_decode(self._window, self._at)
            except json.JSONDecodeError as error:
                may_be_cut = error.msg.startswith("Unterminated") or len(self._window) - error.pos < _LONGEST_TOKEN
                if may_be_cut and self._widen():
                    continue
                problem = error.msg.removesuffix(" at").removesuffix(" starting")
                raise SourceError(f"The record at line {self.line} is not valid JSON: {problem}.") from None
            except (ValueError, RecursionError) as error:
                raise SourceError(f"The record at line {self.line} cannot be read: {error}.") from None
            # A number at the window's edge may have more digits.
            if len(self._window) - end >= _LONGEST_TOKEN or not self._widen():
                self._move_to(end)
                return value

    def _move_to(self, index: int) -> None:
        self.line += line_ends(self._window[self._at : index])
        self._at = index

    def _widen(self) -> bool:
        """Double what is left of the window, so that a long value is parsed only a few times."""
        left = len(self._window) - self._at
        if left > DOCUMENT_BYTES:
            raise SourceError(f"The record at line {self.line} {TOO_LARGE}.")
        blocks, added = [], 0
        for block in self._blocks:
            blocks.append(block)
            added += len(block)
            if added > left:
                break
        if added:
            self._window, self._at = "".join([self._window[self._at :], *blocks]), 0
        return added > 0
