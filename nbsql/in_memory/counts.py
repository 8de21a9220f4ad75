"""The tokeniser for many texts at once, in array operations: from documents to a sparse matrix of their counts."""

import sys
from collections.abc import Mapping
from functools import cache
from itertools import chain, repeat
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse

from nbsql.errors import SourceError
from nbsql.in_memory.tokeniser import ASCII_SPACED, Tokeniser, folded
from nbsql.sql.model import characters
from nbsql.sql.model.tokeniser import LONGEST_WORD

type Array = np.ndarray[Any, Any]
type Vocabulary = Mapping[str, int]
"""Each known term's column."""

_CLASSES = ("letter", "letter_or_mark", "unspaced", "half_flag", "emoji")


@cache
def _class_bits() -> Array:
    """For each code point, a bit for each of `_CLASSES`."""
    bits = np.zeros(sys.maxunicode + 1, np.uint8)
    for bit, name in enumerate(_CLASSES):
        for span in characters.spans(name):
            bits[span.start : span.stop] |= 1 << bit
    return bits


def _unicode_spaced(texts: list[str], folding: str) -> list[bytes]:
    """Each text as its words with spaces between. This is `characters.word_pattern`, with pairs made of its runs."""
    lines = "".join([folded(text, folding).replace("\n", " ") + "\n" for text in texts])
    points = np.frombuffer(lines.encode("utf-32-le"), "<u4")
    bits, places = _class_bits().take(points), np.arange(1, len(points) + 1, dtype=np.int32)
    letter, letter_or_mark, unspaced, half_flag, emoji = (bits & 1 << bit > 0 for bit in range(len(_CLASSES)))

    def last(where: Array) -> Array:
        return np.maximum.accumulate(places * where)

    in_word = last(letter) > last(~letter_or_mark)
    starts_pair = unspaced & np.roll(unspaced, -1)
    starts_pair |= half_flag & np.roll(half_flag, -1) & ((places - last(~half_flag)) & 1 > 0)
    is_short_word = starts_pair | unspaced & ~np.roll(unspaced, 1) | emoji
    ends_word = is_short_word | in_word & ~np.roll(in_word, -1)
    # Each character leaves up to three: itself, the next one, and a space.
    kept = in_word | is_short_word | (points == ord("\n"))
    left = np.stack([points * kept, np.roll(points, -1) * starts_pair, ends_word * np.uint32(ord(" "))], 1).ravel()
    return left.compress(left > 0).astype("<u4").tobytes().decode("utf-32-le").encode().split(b"\n")[:-1]


def _words(texts: pa.Array, folding: str) -> pa.Array:
    """A list for each text. Empty, overlong and stop words are still in it."""
    texts = texts.fill_null("").cast(pa.large_string())
    if (others := pc.invert(pc.string_is_ascii(texts))).true_count:
        spaced = pa.array(_unicode_spaced(texts.filter(others).to_pylist(), folding), pa.large_binary())
        texts = pc.replace_with_mask(texts, others, spaced.view(pa.large_string()))
    _, starts, data = texts.buffers()
    offsets = np.frombuffer(starts, np.int64)[texts.offset : texts.offset + len(texts) + 1]
    own = data[offsets[0] : offsets[-1]].to_pybytes().translate(ASCII_SPACED)
    buffers = [None, pa.py_buffer(offsets - offsets[0]), pa.py_buffer(own)]
    return pc.ascii_split_whitespace(pa.Array.from_buffers(pa.large_string(), len(texts), buffers))


def _columns(terms: list[str], vocabulary: Vocabulary) -> Array:
    """-1 for an unknown term."""
    return np.fromiter(map(vocabulary.get, terms, repeat(-1)), np.int32, len(terms))


def _matrix(rows: Array, columns: Array, shape: tuple[int, int], counts: Array | None = None) -> sparse.csc_array:
    """Of the entries whose column is known. The rows are in order, so gathering by column sorts them in linear time."""
    known = columns >= 0
    rows, columns = rows.compress(known), columns.compress(known)
    return sparse.csc_array((np.ones(len(rows)) if counts is None else counts.compress(known), (rows, columns)), shape)


def _parents(lengths: Any) -> Array:
    return np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)


def of_texts(texts: pa.Array, tokeniser: Tokeniser, vocabulary: Vocabulary) -> sparse.csc_array:
    lists, shape = _words(texts, tokeniser.folding), (len(texts), len(vocabulary))
    encoded = lists.values.dictionary_encode()
    rows, numbers, distinct = (
        _parents(np.diff(lists.offsets.to_numpy())),
        encoded.indices.to_numpy(),
        encoded.dictionary,
    )
    lengths = pc.utf8_length(distinct).to_numpy()
    is_stop_word = pc.is_in(distinct, pa.array(tokeniser.stop_words, distinct.type)).to_numpy(zero_copy_only=False)
    wanted, words = (lengths > 0) & (lengths <= LONGEST_WORD) & ~is_stop_word, distinct.to_pylist()
    columns = np.where(wanted & (tokeniser.ngrams > 0), _columns(words, vocabulary), -1)
    counts = _matrix(rows, columns.take(numbers), shape)
    if tokeniser.ngrams > 1 or tokeniser.piece_sizes:
        rows, numbers = rows[kept := wanted.take(numbers)], numbers[kept]
    for size in range(2, tokeniser.ngrams + 1):
        firsts = np.flatnonzero(rows[size - 1 :] == rows[: 1 - size])
        parts = [distinct.take(numbers[firsts + place]) for place in range(size)]
        runs = pc.binary_join_element_wise(*parts, pa.scalar(" ", distinct.type)).dictionary_encode()
        counts += _matrix(rows[firsts], _columns(runs.dictionary.to_pylist(), vocabulary)[runs.indices], shape)
    if tokeniser.piece_sizes:
        pieces = [tokeniser.pieces(word) if is_wanted else [] for word, is_wanted in zip(words, wanted, strict=True)]
        columns = _columns([*chain.from_iterable(pieces)], vocabulary)
        of_words = _matrix(_parents([*map(len, pieces)]), columns, (len(words), len(vocabulary)))
        counts += _matrix(rows, numbers, (len(texts), len(words))) @ of_words
    return counts


def of_terms(terms: pa.Array, counts: pa.Array, vocabulary: Vocabulary) -> sparse.csc_array:
    """For documents that come with their own terms."""
    given = counts.flatten().fill_null(0).to_numpy().astype(float)
    if (given < 0).any():
        raise SourceError(f"a term's count cannot be negative, as {given.min():.0f} is")
    columns = np.where(given > 0, _columns(terms.flatten().to_pylist(), vocabulary), -1)
    return _matrix(_parents(terms.value_lengths().fill_null(0)), columns, (len(terms), len(vocabulary)), given)
