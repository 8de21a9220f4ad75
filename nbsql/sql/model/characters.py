"""What the tokeniser knows of Unicode, whichever version of it the engine or Python has."""

import re
import unicodedata
from functools import cache
from importlib.resources import files

BARRIER = "\ufe00"
"""Normalisation neither reorders nor composes across it. Both foldings have dropped the text's own by then."""


@cache
def classes() -> dict[str, str]:
    """The classes of scripts/write_unicode_ranges.py, since ``\\w`` and ``[[:alnum:]]`` differ by engine and locale."""
    found = {"half_flag": "[\U0001f1e6-\U0001f1ff]"}
    for line in files("nbsql.sql.model").joinpath("unicode_ranges.txt").read_text().splitlines()[1:]:
        name, *spans = line.split()
        ends = (dict.fromkeys(chr(int(point, 16)) for point in span.split("-")) for span in spans)
        found[name] = "[" + "".join("-".join(pair) for pair in ends) + "]"
    return found


def spans(name: str) -> list[range]:
    """The code points of a class."""
    ends = re.findall("(.)(?:-(.))?", classes()[name][1:-1])
    return [range(ord(first), ord(last or first) + 1) for first, last in ends]


def word_pattern() -> str:
    """A word, a run of a script that has no spaces, a flag or an emoji, in a text that is folded."""
    return "{letter}{letter_or_mark}*|{unspaced}+|{half_flag}{{2}}|{emoji}".format_map(classes())


def compatible_form(character: str) -> str:
    """Decomposed and case-folded. Unicode promises that this never changes once a character is assigned."""
    return unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", character).casefold())


@cache
def folds() -> dict[str, str]:
    """What full folding makes of each character for which an engine's lower() and NFC are not enough."""
    ignored, recent = classes()["dropped_by_full"], classes()["recently_combining"]
    characters = [chr(point) for span in spans("folded") for point in span]
    forms = re.sub(ignored, "", "|".join(map(compatible_form, characters)))
    # Only some engines would reorder or compose a recent character, so none may.
    forms = unicodedata.normalize("NFC", re.sub(recent, rf"{BARRIER}\g<0>{BARRIER}", forms))
    return dict(zip(characters, forms.split("|"), strict=True))


@cache
def beyond_nfkc() -> dict[str, str]:
    """The few of those for which an engine's NFKC is not enough either."""
    recent = re.compile(classes()["recently_folded"])
    return {
        c: form for c, form in folds().items() if recent.match(c) or unicodedata.normalize("NFKC", c).lower() != form
    }
