"""Finding a text's terms in the text, to colour them.

The database gives terms without their places, so they are looked for in the text. This decides only what is coloured:
a term that is not found, such as an n-gram across a stop word, is still in the explanation's table.
"""

import re
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby

from nbsql.sql.model import characters
lazy from nbsql.in_memory.tokeniser import folded

_LONGEST_NGRAM = 3
_PIECE_LENGTHS = range(2, 7)


def shares_by_character(text: str, terms: Mapping[str, float]) -> tuple[str, list[float]]:
    """The text in NFC, and for each character the share of its word, given that of one occurrence of each term."""
    text = unicodedata.normalize("NFC", text)
    # An explanation does not name its model's folding: it is the one under which more of its terms are found.
    found = max(
        ([each for each in _terms(text, folding) if each[0] in terms] for folding in ("full", "basic")),
        key=lambda places: len({term for term, _ in places}),
    )
    shares = [0.0] * len(text)
    for term, spans in found:
        for span in spans:
            for place in span:
                shares[place] += terms[term] / len(spans)
    return text, shares


def _terms(text: str, folding: str) -> Iterator[tuple[str, tuple[range, ...]]]:
    """Every term that any settings could make of the text, with the places of its words."""
    words = list(_words(text, folding))
    for first, (word, span) in enumerate(words):
        for length in range(1, min(_LONGEST_NGRAM, len(words) - first) + 1):
            run, spans = zip(*words[first : first + length], strict=True)
            yield " ".join(run), spans
        padded = f"_{word}_"
        for length in _PIECE_LENGTHS:
            yield from ((f"#{padded[at : at + length]}", (span,)) for at in range(len(padded) - length + 1))


def _words(text: str, folding: str) -> Iterator[tuple[str, range]]:
    letters = _folded(text, folding)
    for match in re.finditer(characters.word_pattern(), "".join(letter for letter, _, _ in letters)):
        word = letters[match.start() : match.end()]
        width = min(2, len(word)) if re.match(characters.classes()["unspaced"], match[0]) else len(word)
        for at in range(len(word) - width + 1):
            yield match[0][at : at + width], range(word[at][1], word[at + width - 1][2])


def _folded(text: str, folding: str) -> list[tuple[str, int, int]]:
    """Each character of the folded text, with the start and end of what it was made from."""
    letters: list[tuple[str, int, int]] = []
    for place, character in enumerate(text):
        # A character that is dropped or composed is coloured with the one before it.
        for letter in folded(character, folding) or [""]:
            last, start, _ = letters[-1] if letters else ("", place, place)
            joined = unicodedata.normalize("NFC", (last + letter).replace("i\N{COMBINING DOT ABOVE}", "i"))
            if letters and len(joined) == 1 and (folding == "full" or not letter):
                letters[-1] = joined, start, place + 1
            elif letter:
                letters.append((letter, place, place + 1))
    return letters


def marked(text: str, terms: Sequence[str], length: int) -> list[tuple[str, bool]]:
    """About `length` characters of a text, in runs that each say whether they are one of the terms.

    Of a longer text, it is the part that has the first term.
    """
    found = re.search(rf"\b{re.escape(terms[0])}\b", text, re.IGNORECASE) if terms else None
    start = max(0, min(found.start() - length // 3, len(text) - length)) if found else 0
    excerpt = "…" * (start > 0) + text[start : start + length] + "…" * (start + length < len(text))
    runs = groupby(zip(*shares_by_character(excerpt, dict.fromkeys(terms, 1)), strict=True), lambda pair: pair[1] > 0)
    return [("".join(character for character, _ in run), is_marked) for is_marked, run in runs]
