"""The tokeniser for many texts at once, in array operations."""

import sys
from collections.abc import Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nbsql.in_memory.tokeniser import ASCII_SPACED, RowTokeniser, Tokeniser, folded
from nbsql.sql.model import characters
from nbsql.sql.model.tokeniser import LONGEST_WORD

type Array = np.ndarray[Any, Any]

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


def parents(lengths: Any) -> Array:
    """For lists of these lengths, the list that each element is in."""
    return np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)


class Found(NamedTuple):
    """Each time that a term occurs: the row of its text, in ascending order, and its number among the `terms`."""

    rows: Array
    numbers: Array
    terms: pa.Array


def found_in(texts: pa.Array, tokeniser: Tokeniser) -> Iterator[Found]:
    """The words, the runs of each length, and the pieces of words. No term is in two of these."""
    if isinstance(tokeniser, RowTokeniser):
        listed = [tokeniser.terms(row or "") for row in texts.to_pylist()]
        terms = pa.array(listed, pa.large_list(pa.large_string())).values.dictionary_encode()
        yield Found(parents([*map(len, listed)]), terms.indices.to_numpy(), terms.dictionary)
        return
    lists = _words(texts, tokeniser.folding)
    encoded = lists.values.dictionary_encode()
    rows, numbers, words = parents(np.diff(lists.offsets.to_numpy())), encoded.indices.to_numpy(), encoded.dictionary
    lengths = pc.utf8_length(words).to_numpy()
    is_stop_word = pc.is_in(words, pa.array(tokeniser.stop_words, words.type)).to_numpy(zero_copy_only=False)
    kept = ((lengths > 0) & (lengths <= LONGEST_WORD) & ~is_stop_word).take(numbers)
    rows, numbers = rows.compress(kept), numbers.compress(kept)
    if tokeniser.ngrams > 0:
        yield Found(rows, numbers, words)
    for size in range(2, tokeniser.ngrams + 1):
        firsts = np.flatnonzero(rows[size - 1 :] == rows[: 1 - size])
        parts = [words.take(numbers[firsts + place]) for place in range(size)]
        runs = pc.binary_join_element_wise(*parts, pa.scalar(" ", words.type)).dictionary_encode()
        yield Found(rows[firsts], runs.indices.to_numpy(), runs.dictionary)
    if tokeniser.piece_sizes:
        listed = [tokeniser.pieces(word) if len(word) <= LONGEST_WORD else [] for word in words.to_pylist()]
        of_words = pa.array(listed, pa.large_list(words.type))
        pieces = of_words.values.dictionary_encode()
        occurring = pa.LargeListArray.from_arrays(of_words.offsets, pieces.indices).take(numbers)
        yield Found(rows.repeat(occurring.value_lengths()), occurring.values.to_numpy(), pieces.dictionary)


def occurrences(documents: pa.RecordBatch, tokeniser: Tokeniser) -> list[pa.RecordBatch]:
    """(position, term, count) for documents with a `position` and a `text`."""
    batches = []
    for rows, numbers, terms in found_in(documents["text"], tokeniser):
        # A row and a number make one integer. Those of 32 bits sort twice as fast.
        bits = len(terms).bit_length()
        keys = rows.astype(np.uint32 if len(documents) << bits <= 2**32 else np.uint64) << bits | numbers.view("u4")
        cells, counts = np.unique(keys, return_counts=True)
        columns = {
            "position": documents["position"].to_numpy().take(cells >> bits),
            "term": pa.DictionaryArray.from_arrays((cells & 2**bits - 1).astype(np.int32), terms, safe=False),
            "count": counts.astype(np.int32),
        }
        batches.append(pa.record_batch(columns))
    return batches
