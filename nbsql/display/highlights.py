"""Where in a text its terms stand.

The database gives terms without their places, so they are looked for in the text. This decides only what is coloured:
a term that is not found, such as an n-gram across a stop word, is still in the explanation's table.
"""

import unicodedata
from collections.abc import Iterator, Mapping
from itertools import groupby

_UNSPACED = ("CJK", "IDEOGRAPHIC", "HIRAGANA", "KATAKANA", "HALFWIDTH KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR")
_LONGEST_NGRAM = 3
_PIECE_LENGTHS = range(2, 7)


def shares_by_character(text: str, terms: Mapping[str, float]) -> tuple[str, list[float]]:
    """The text in NFC, and for each character the share of its word, given that of one occurrence of each term."""
    text = unicodedata.normalize("NFC", text)
    folded = text.replace("İ", "i").lower().replace("ς", "σ")
    spans = list(_word_spans(folded))
    words = [folded[span.start : span.stop] for span in spans]
    shares = [0.0] * len(text)
    for first, word in enumerate(words):
        for length in range(1, min(_LONGEST_NGRAM, len(words) - first) + 1):
            share = terms.get(" ".join(words[first : first + length]), 0) / length
            if length == 1:
                share += sum(terms.get(piece, 0) for piece in _pieces(word))
            for span in spans[first : first + length]:
                for place in span:
                    shares[place] += share
    return text, shares


def _word_spans(text: str) -> Iterator[range]:
    start = 0
    for kind, run in groupby(text, key=_kind):
        end = start + len(list(run))
        if kind == "word":
            yield range(start, end)
        elif kind:
            width = min(2 if kind in ("unspaced", "flag") else 1, end - start)
            yield from (range(at, at + width) for at in range(start, end - width + 1, 2 if kind == "flag" else 1))
        start = end


def _kind(character: str) -> str | None:
    category, name = unicodedata.category(character), unicodedata.name(character, "")
    if category[0] in "LMN" and not name.startswith("VARIATION"):
        return "unspaced" if name.startswith(_UNSPACED) else "word"
    if category == "So":
        return "flag" if name.startswith("REGIONAL") else "emoji"
    return None


def _pieces(word: str) -> Iterator[str]:
    padded = f"_{word}_"
    return (f"#{padded[at : at + length]}" for length in _PIECE_LENGTHS for at in range(len(padded) - length + 1))
