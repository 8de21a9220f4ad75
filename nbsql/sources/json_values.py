"""The values of a JSON array or a JSON Lines file, one at a time, each with the line on which it starts."""

import json
import re
from collections.abc import Iterator
from typing import Any

from nbsql.errors import SourceError
from nbsql.sources.chunks import DOCUMENT_BYTES, TOO_LARGE
from nbsql.sources.streams import Text

_CONTENT = re.compile(r"[^ \t\r\n]")
_LONGEST_TOKEN = 32
_DECODER = json.JSONDecoder(strict=False)


def json_values(text: Text, *, one_per_line: bool) -> Iterator[tuple[int, Any]]:
    cursor = _Cursor(text)
    is_array_of_objects = re.match(r"\s*\[\s*[{\]]", text.head) is not None
    if cursor.peek() != "[" or (one_per_line and not is_array_of_objects):
        while cursor.peek():
            yield cursor.line, cursor.value()
        return
    cursor.step()
    while cursor.peek() != "]":
        yield cursor.line, cursor.value()
        if cursor.peek() == ",":
            cursor.step()
        elif cursor.peek() != "]":
            raise SourceError(f"Line {cursor.line} is not valid JSON: expecting ',' or the array's closing ']'.")
    cursor.step()
    if cursor.peek():
        raise SourceError(
            f"Line {cursor.line}: more follows the JSON array. For JSON Lines, pass --input-format jsonl."
        )


class _Cursor:
    """A window on the text that holds at least the value being parsed."""

    def __init__(self, text: Text) -> None:
        self.line = 1
        self._blocks = text.blocks()
        self._window = ""
        self._at = 0

    def peek(self) -> str:
        """Move to the next character that is not white space, and give it; at the end, give nothing."""
        while not (found := _CONTENT.search(self._window, self._at)):
            self._move_to(len(self._window))
            if not self._widen():
                return ""
        self._move_to(found.start())
        return found[0]

    def step(self) -> None:
        self._at += 1

    def value(self) -> Any:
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
        self.line += self._window.count("\n", self._at, index)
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
