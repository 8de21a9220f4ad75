"""The compressions that a file may have, going in or out."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple
lazy import zlib
lazy from compression import bz2, gzip, lzma, zstd


class Compression(NamedTuple):
    signature: bytes
    """A regular expression for the first bytes of such a file."""
    open: Callable[[Any, Any], Any]
    """Takes a binary file and a mode."""


COMPRESSIONS = frozendict(
    {
        ".gz": Compression(rb"\x1f\x8b", lambda file, mode: gzip.GzipFile("", mode, compresslevel=6, fileobj=file)),
        ".bz2": Compression(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)", lambda file, mode: bz2.open(file, mode)),
        ".xz": Compression(rb"\xfd7zXZ\x00", lambda file, mode: lzma.open(file, mode)),
        # The second form is a frame of metadata, which parallel compressors write first.
        ".zst": Compression(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18", lambda file, mode: zstd.open(file, mode)),
    }
)


def compression_of(first_bytes: bytes) -> Compression | None:
    return next((each for each in COMPRESSIONS.values() if re.match(each.signature, first_bytes)), None)


def split_compression(name: str) -> tuple[str, Compression | None]:
    """A file's name in lower case and without an ending such as ``.gz``, and the compression that this stands for."""
    stem, dot, ending = name.lower().rpartition(".")
    return (stem, COMPRESSIONS[dot + ending]) if dot + ending in COMPRESSIONS else (name.lower(), None)


def damage_errors() -> tuple[type[Exception], ...]:
    """What reading a damaged or truncated file may raise."""
    return OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError
