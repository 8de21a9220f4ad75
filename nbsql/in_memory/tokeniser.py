"""The tokeniser of `sql.model.tokeniser` in Python, for one text. It makes the same terms, character for character."""

import json
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Mapping
from functools import cache
from itertools import pairwise
from typing import Any

from nbsql.errors import SourceError
from nbsql.settings import features_in
from nbsql.sql.model import characters, features
from nbsql.sql.model.characters import BARRIER
from nbsql.sql.model.tokeniser import LONGEST_RUN_OF_MARKS, LONGEST_WORD

ASCII_SPACED = bytes(b if b > 127 else ord(chr(b).lower() if chr(b).isalnum() else " ") for b in range(256))
"""For `bytes.translate`: ASCII letters in lower case, and a space for every other ASCII character but a digit."""


class _Translation(dict[int, str]):
    """For `str.translate`. Each character's replacement is worked out when it is first met."""

    def __init__(self, replacement: Callable[[str], str]) -> None:
        self._replacement = replacement

    def __missing__(self, point: int) -> str:
        return self.setdefault(point, self._replacement(chr(point)))


@cache
def _class(name: str) -> re.Pattern[str]:
    return re.compile(characters.classes()[name])


def _lower(text: str) -> str:
    return text.replace("İ", "i").lower().replace("ς", "σ")


def _kept(character: str, folding: str) -> str:
    return " " if _class("unassigned").match(character) else _class(f"dropped_by_{folding}").sub("", character)


_FULL = _Translation(lambda c: _lower(characters.folds().get(kept := _kept(c, "full"), kept)))
_BASIC = _Translation(lambda c: _class("unknown_to_basic").sub(" ", _kept(c, "basic")))


def _normalized(text: str) -> str:
    if len(text) > LONGEST_RUN_OF_MARKS and not unicodedata.is_normalized("NFC", text):
        text = re.sub(f"{_class('reordered').pattern}{{{LONGEST_RUN_OF_MARKS}}}", rf"\g<0>{BARRIER}", text)
    return unicodedata.normalize("NFC", text).replace(BARRIER, "")


def folded(text: str, folding: str) -> str:
    if folding == "basic":
        return _lower(_normalized(text.translate(_BASIC)))
    return _normalized(text.translate(_FULL).replace("i\N{COMBINING DOT ABOVE}", "i"))


@cache
def _word() -> re.Pattern[str]:
    # Taking the spaces along spares them a slow search through every class.
    return re.compile(f" *({characters.word_pattern()})| +")


class Tokeniser:
    def __init__(self, settings: Mapping[str, Any]) -> None:
        self.folding: str = settings["folding"]
        self.ngrams: int = settings["ngrams"]
        self.stop_words = frozenset(settings["stop_words"])
        sizes = settings["char_ngrams"]
        self.piece_sizes = range(0) if sizes == "0" else range(int(sizes[0]), int(sizes[-1]) + 1)
        self._single_words = self.ngrams == 1 and not self.piece_sizes and not self.stop_words

    def terms(self, text: str) -> list[str]:
        """With a term once for each time that it occurs."""
        if text.isascii():
            words = text.encode().translate(ASCII_SPACED).decode().split()
            if self._single_words and len(text) <= LONGEST_WORD:
                return words
        else:
            words, is_unspaced = [], _class("unspaced").match
            for word in filter(None, _word().findall(folded(text, self.folding))):
                words += map("".join, pairwise(word)) if len(word) > 2 and is_unspaced(word) else (word,)
        words = [word for word in words if len(word) <= LONGEST_WORD and word not in self.stop_words]
        if self._single_words:
            return words
        runs = [" ".join(words[at : at + n]) for n in range(1, self.ngrams + 1) for at in range(len(words) - n + 1)]
        return runs + [piece for word in words for piece in self.pieces(word)]

    def pieces(self, word: str) -> list[str]:
        padded = f"_{word}_"
        return [f"#{padded[at : at + n]}" for n in self.piece_sizes for at in range(len(padded) - n + 1)]


_BOUNDS = [*map(float, features.BOUNDS)]
_NUMBERS_AS_WRITTEN = json.JSONDecoder(parse_int=str, parse_float=str)


class RowTokeniser(Tokeniser):
    """For a model with features: see `sql.model.features`."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        super().__init__(settings)
        self._features, self._kinds = settings["features"], features_in(settings["features"])

    def terms(self, text: str) -> list[str]:
        if not text:
            return []
        try:
            row = _NUMBERS_AS_WRITTEN.decode(text)
        except ValueError, RecursionError:
            row = None
        terms: list[str] = []
        for name, kind in self._kinds.items():
            if not isinstance(row, dict) or name not in row:
                raise SourceError(features.lacking(name, self._features))
            value = "" if row[name] is None else row[name] if isinstance(row[name], str) else json.dumps(row[name])
            if kind == "text":
                words = super().terms(value)
                terms += words if name == "text" else [f"{name}: {word}" for word in words]
            elif value := value.strip(" ")[: features.LONGEST_CATEGORY]:
                terms.append(f"{name} = {_single_term(value, kind)}")
        return terms


def _single_term(value: str, kind: str) -> str:
    if kind == "number" and re.fullmatch(features.NUMBER, value):
        place = bisect_right(_BOUNDS, abs(number := float(value)))
        low, high = features.BOUNDS[place - 1 : place + 1]
        return f"{low} to {high}" if number > 0 else f"-{high} to -{low}" if number < 0 else "0"
    return value.partition(".")[0] if re.fullmatch(features.WHOLE_NUMBER, value) else value


def tokeniser_of(model: Mapping[str, Any]) -> Tokeniser:
    return Tokeniser(model) if model["features"] == "none" else RowTokeniser(model)
