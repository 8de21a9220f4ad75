"""Regenerate the tokeniser's character classes.

Run: python scripts/write_unicode_ranges.py > nbsql/sql/model/unicode_ranges.txt

The characters are those of unicode_ages.txt, however many more this Python knows. Other classes give other terms, so
they need a new value of the setting `folding`.
"""

import sys
import unicodedata
from itertools import groupby
from pathlib import Path

import regex

from nbsql.sql.model.characters import compatible_form


def _read_ages() -> dict[str, set[str]]:
    ages = {}
    for line in Path(__file__).with_name("unicode_ages.txt").read_text().splitlines()[1:]:
        version, *spans = line.split()
        ends = ([int(point, 16) for point in span.split("-")] for span in spans)
        ages[version] = {chr(point) for first, last in ends for point in range(first, last + 1)}
    return ages


AGES = _read_ages()
# The oldest engine, Trino on Java 17, has Unicode 13.
RECENT = AGES["14"] | AGES["17"]
ASSIGNED = AGES["13"] | RECENT
CHARACTERS = "".join(c for c in ASSIGNED if unicodedata.category(c) not in ("Cs", "Co"))


def matching(pattern: str) -> set[str]:
    return set(regex.findall(pattern, CHARACTERS))


def in_categories(initials: str) -> set[str]:
    return {c for c in CHARACTERS if unicodedata.category(c)[0] in initials}


def ranges(characters: set[str], places: dict[str, int] | None = None) -> str:
    """A range goes on for as long as its characters have consecutive places, by default their code points."""
    place = places.__getitem__ if places else ord
    runs = groupby(enumerate(sorted(characters)), key=lambda pair: place(pair[1]) - pair[0])
    return " ".join(f"{points[0]:X}-{points[-1]:X}" for points in ([ord(c) for _, c in run] for _, run in runs))


def word_classes() -> dict[str, set[str]]:
    selectors = matching(r"\p{Variation_Selector}")
    # The circled M would be lower-cased into a character that is no emoji.
    emoji = matching(r"\p{Emoji}") - matching(r"[\x00-\x7f\p{Emoji_Modifier}\p{Regional_Indicator}Ⓜ]")
    scripts = matching(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")
    shared_by_kana = set("〆〱〲〳〴〵〼\u3099\u309aーｰﾞﾟ")
    unspaced = (scripts | shared_by_kana) & in_categories("LNM")
    letters = in_categories("LN") - unspaced - emoji
    return {
        "letter": letters,
        "letter_or_mark": (letters | in_categories("M")) - unspaced - selectors,
        "unspaced": unspaced,
        "emoji": emoji,
    }


def basic_classes() -> dict[str, set[str]]:
    """Basic folding knows Unicode 14."""
    # Capitals added since for small letters that it had: only some engines would fold them.
    late_capitals = {c for c in AGES["17"] if c.lower() not in AGES["17"]}
    return {"dropped_by_basic": matching(r"\p{Variation_Selector}") | late_capitals, "unknown_to_basic": AGES["17"]}


def full_classes(emoji: set[str]) -> dict[str, set[str]]:
    points = {c for c in in_categories("M") if unicodedata.name(c).startswith(("ARABIC", "HEBREW"))}
    # Madda and hamza are parts of letters, not vowels.
    dropped = matching(r"[\p{Default_Ignorable_Code_Point}\N{ARABIC TATWEEL}]") | (points - set("\u0653\u0654\u0655"))
    parts = {part for c in RECENT if len(whole := unicodedata.normalize("NFD", c)) > 1 for part in whole}
    recently_combining = {c for c in RECENT if unicodedata.combining(c) or c in parts}
    letters, marks = in_categories("LN"), in_categories("M")

    def needs_folding(c: str) -> bool:
        form = compatible_form(c)
        if c not in letters and c not in marks:
            # A symbol for several letters, such as the one for kg, goes on ending a word.
            return unicodedata.normalize("NFC", form) in letters
        if c in RECENT:
            return form != c or c in recently_combining
        # The tokeniser sees to these two itself.
        return c not in "İς" and (form.lower() != unicodedata.normalize("NFD", c.lower()) or bool(dropped & set(form)))

    folded = set(filter(needs_folding, set(CHARACTERS) - dropped - emoji))
    return {
        "dropped_by_full": dropped,
        "folded": folded,
        "recently_folded": folded & RECENT,
        "recently_combining": recently_combining,
    }


def main() -> None:
    words = word_classes()
    reordered = {c for c in CHARACTERS if unicodedata.combining(unicodedata.normalize("NFD", c)[0])}
    unassigned = set(map(chr, range(sys.maxunicode + 1))) - ASSIGNED
    print("# Unicode 17 code points, written by scripts/write_unicode_ranges.py")
    for name, characters in ({"unassigned": unassigned} | full_classes(words["emoji"])).items():
        print(name, ranges(characters))
    # These are used once unassigned code points have gone. Ranges that span the gaps are fewer, and compile faster.
    places = {c: place for place, c in enumerate(sorted(ASSIGNED))}
    for name, characters in (words | basic_classes() | {"reordered": reordered}).items():
        print(name, ranges(characters, places))


if __name__ == "__main__":
    main()
