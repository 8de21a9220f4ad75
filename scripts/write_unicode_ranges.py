"""Regenerate the tokeniser's character classes: python scripts/write_unicode_ranges.py > nbsql/sql/unicode_ranges.txt

Another Unicode version gives other terms, so it needs a new TOKENIZER_VERSION. Python 3.11 has Unicode 14.
"""

import sys
import unicodedata
from itertools import groupby

import regex

UNICODE_VERSION = "14.0.0"
ASSIGNED = "".join(c for c in map(chr, range(sys.maxunicode + 1)) if unicodedata.category(c) not in ("Cn", "Cs", "Co"))


def matching(pattern: str) -> set[str]:
    return set(regex.findall(pattern, ASSIGNED))


def in_categories(initials: str) -> set[str]:
    return {c for c in ASSIGNED if unicodedata.category(c)[0] in initials}


def ranges(characters: set[str]) -> str:
    runs = groupby(enumerate(sorted(map(ord, characters))), key=lambda pair: pair[1] - pair[0])
    return " ".join(f"{points[0]:X}-{points[-1]:X}" for points in ([p for _, p in run] for _, run in runs))


def main() -> None:
    if unicodedata.unidata_version != UNICODE_VERSION:
        sys.exit(f"needs a Python with Unicode {UNICODE_VERSION}")
    selectors = matching(r"\p{Variation_Selector}")
    # The circled M would be lower-cased into a character that is no emoji.
    emoji = matching(r"\p{Emoji}") - matching(r"[\x00-\x7f\p{Emoji_Modifier}\p{Regional_Indicator}Ⓜ]")
    scripts = matching(r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]")
    shared_by_kana = set("〆〱〲〳〴〵〼\u3099\u309aーｰﾞﾟ")
    unspaced = (scripts | shared_by_kana) & in_categories("LNM")
    letters = in_categories("LN") - unspaced - emoji
    # Capitals added after Unicode 14 for small letters that it had: only some engines would fold them.
    late_capitals = set("\ua7cb\ua7d2\ua7d4\ua7dc")
    classes = {
        "letter": letters,
        "letter_or_mark": (letters | in_categories("M")) - unspaced - selectors,
        "unspaced": unspaced,
        "emoji": emoji,
        "dropped": selectors | late_capitals,
    }
    print(f"# Unicode {UNICODE_VERSION} code points, written by scripts/write_unicode_ranges.py")
    for name, characters in classes.items():
        print(name, ranges(characters))


if __name__ == "__main__":
    main()
