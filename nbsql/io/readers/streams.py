"""Bytes from a file or a pipe: looked at without being used up, decompressed, and decoded."""

import codecs
import io
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO, Any

lazy import chardet

from nbsql.errors import SettingError, SourceError
from nbsql.io.compressions import compression_of, damage_errors
from nbsql.io.readers.chunks import DOCUMENT_BYTES, TOO_LARGE, Request
from nbsql.io.readers.paths import file_name

HEAD_BYTES = 1 << 20

# The encodings that people save text in. Left to choose among all, chardet takes cp1252 for ISO-8859-15 or DOS pages.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-32"),
    *(f"cp{page}" for page in (874, 932, 949, *range(1250, 1259))),
    *("gb18030", "big5hkscs", "euc_jis_2004", "koi8-r", "mac-roman"),
)
_LEAST_CONFIDENCE = 0.05
_CERTAIN = ("utf-8", "utf-8-sig", "utf-16", "utf-32")


class Stream:
    """A binary file whose head has been read and can be read again, even from a pipe."""

    def __init__(self, file: Any, name: str) -> None:
        self.name = name
        self._file = file
        self._start = file.tell() if isinstance(file, io.BufferedReader) and file.seekable() else None
        self.head = b""
        self.is_all_in_head = False
        while len(self.head) < HEAD_BYTES and not self.is_all_in_head:
            block = self._read_on(HEAD_BYTES - len(self.head))
            if isinstance(block, str):
                raise SourceError(f"{name} is open in text mode. Open it with 'rb', or give its path.")
            self.head += block
            self.is_all_in_head = not block
        self._unread = io.BytesIO(self.head)

    def read(self, size: int = HEAD_BYTES) -> bytes:
        return self._unread.read(size) or (b"" if self.is_all_in_head else self._read_on(size))

    def seekable_file(self, resources: ExitStack) -> IO[bytes]:
        """For formats whose index is at the end. A pipe is first copied to a temporary file."""
        file: IO[bytes] = self._file
        if self._start != 0:
            file = resources.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            shutil.copyfileobj(self, file)
        file.seek(0)
        return file

    def _read_on(self, size: int) -> bytes:
        try:
            block: bytes = self._file.read(size)
        except damage_errors() as error:
            raise SourceError(f"{self.name} is damaged, cut short or unreadable: {error}.") from None
        return block


def open_stream(source: Any, resources: ExitStack) -> Stream:
    """A path, a binary file or ``-`` for stdin, decompressed if need be."""
    name = file_name(source)
    if source == "-":
        source = sys.stdin.buffer
    elif not hasattr(source, "read"):
        try:
            source = resources.enter_context(open(source, "rb"))  # noqa: SIM115
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            hint = " A string is a path: give texts in a list, or on stdin." if " " in name and "/" not in name else ""
            raise SourceError(f"Cannot read {name!r:.200}: {reason}.{hint}") from None
    stream = Stream(source, name)
    compression = compression_of(stream.head)
    return Stream(resources.enter_context(compression.open(stream, "rb")), name) if compression else stream


class Text:
    """A stream decoded. `head` is its start, for working out the layout; `blocks` and `lines` give all of it, once."""

    def __init__(self, stream: Stream, request: Request) -> None:
        self.name = stream.name
        self.is_all_in_head = stream.is_all_in_head
        self._stream = stream
        self._encoding = request.encoding or _encoding_of(stream)
        try:
            "".encode(self._encoding)
            # This wrapper holds back a CR at the end of a block, so that no CRLF is split between two blocks.
            self._decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(self._encoding)(), False)
        except LookupError:
            raise SettingError(f"--encoding {self._encoding!r} is unknown. Try utf-8, cp1252 or utf-16.") from None
        if request.encoding is None and self._encoding.lower() not in _CERTAIN:
            request.notes.append(f"{self.name} is not UTF-8 and was read as {self._encoding}; --encoding overrides.")
        self._lines_decoded = 0
        self.head = self._decode(stream.read(HEAD_BYTES), final=self.is_all_in_head).removeprefix("\ufeff")
        if request.encoding is None and self.head.count("\0") > max(4, len(self.head) * 0.4):
            raise SourceError(f"{self.name} is full of NUL bytes. If it is text, try --encoding utf-16-le.")

    def blocks(self) -> Iterator[str]:
        yield self.head
        while block := self._stream.read(HEAD_BYTES):
            yield self._decode(block, final=False)
        yield self._decode(b"", final=True)

    def lines(self) -> Iterator[str]:
        """Lines with their ends, which are LF, CRLF or CR and nothing else."""
        pending: list[str] = []
        pending_size = 0
        for block in self.blocks():
            pending.append(block)
            pending_size += len(block)
            if "\n" in block or "\r" in block:
                lines = io.StringIO("".join(pending), newline="").readlines()
                # The last line may go on in the next block.
                pending = [lines.pop()]
                pending_size = len(pending[0])
                yield from lines
            elif pending_size > DOCUMENT_BYTES:
                raise SourceError(f"Line {self._lines_decoded + 1} {TOO_LARGE}.")
        yield from io.StringIO("".join(pending), newline="")

    def _decode(self, block: bytes, *, final: bool) -> str:
        try:
            text = self._decoder.decode(block, final)
        except UnicodeError as error:
            before = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
            line = self._lines_decoded + line_ends(before.decode(self._encoding, "ignore")) + 1
            raise SourceError(
                f"Line {line} of {self.name} is not valid {self._encoding}. "
                "Mend that line, or name the file's encoding with --encoding, such as --encoding cp1252."
            ) from None
        self._lines_decoded += line_ends(text)
        return text


def line_ends(text: str) -> int:
    return text.count("\n") + (text.count("\r") - text.count("\r\n") if "\r" in text else 0)


def _encoding_of(stream: Stream) -> str:
    """UTF-8, unless the head is mostly something else. Decoding as UTF-8 then reports the first line that is not."""
    # chardet takes UTF-8 with one damaged byte for a code page, so it is asked only if most characters are not UTF-8.
    text, _ = codecs.utf_8_decode(stream.head, "replace", stream.is_all_in_head)
    if 2 * text.count("\ufffd") <= len(text) - len(text.encode("ascii", "ignore")):
        return "utf-8"
    guess = chardet.detect(stream.head, max_bytes=HEAD_BYTES, include_encodings=_ENCODINGS, no_match_encoding="utf-8")
    encoding = guess["encoding"] or "utf-8"
    # A short file gives little to go on, so a weak guess counts only if it agrees with the commonest code page.
    is_usual = stream.head.decode(encoding, "replace") == stream.head.decode("cp1252", "replace")
    return encoding if is_usual or guess["confidence"] >= _LEAST_CONFIDENCE else "utf-8"
