"""The tokeniser: from a text to its terms and their counts, the same on every engine and under every locale."""

from string.templatelib import Template

import sqlalchemy as sa

from nbsql.settings import SETTINGS
from nbsql.sql.compiler.expressions import (
    BIGINT,
    BOOLEAN,
    INTEGER,
    INTEGERS,
    TEXT,
    TEXTS,
    Expr,
    Record,
    Spelled,
    by_settings,
    column,
    digest,
    either,
    formula,
    message,
)
from nbsql.sql.compiler.templates import Unnested
from nbsql.sql.model import characters, features
from nbsql.sql.model.characters import BARRIER

TOKENIZER_VERSION = 1
LONGEST_WORD = 100
TEXT_SETTINGS = tuple(setting.name for setting in SETTINGS if setting.needs_text)
"""All that the tokeniser reads of a model."""
LONGEST_RUN_OF_MARKS = 250
"""Engines sort a run of combining marks in quadratic time, so a longer one is normalised in parts."""


def _replace(text: Expr, *pairs: tuple[str, str]) -> Expr:
    for old, new in pairs:
        text = sa.func.replace(text, old, new, type_=TEXT)
    return text


def ascii_spaced(text: Expr) -> Expr:
    """The words of an ASCII text, with spaces between."""
    # A plain replace costs far less than a regular expression's match, so the commonest separators go first.
    lower = _replace(Spelled("ascii_lower", TEXT, text), ("\n", " "), (".", " "), (",", " "))
    return Spelled("replace_all", TEXT, lower, "[^a-z0-9 ][^a-z0-9]*", " ")


def _replace_class(text: Expr, name: str, replacement: str) -> Expr:
    return Spelled("replace_all", TEXT, text, characters.classes()[name], replacement)


def _lower(text: Expr) -> Expr:
    return _replace(Spelled("unicode_lower", TEXT, _replace(text, ("İ", "i"))), ("ς", "σ"))


@formula(TEXT, result=TEXT)
def _assigned(text: Expr) -> Expr:
    """With a space for what Unicode 17 leaves unassigned, which a later engine might lower or move."""
    return _replace_class(text, "unassigned", " ")


@formula(TEXT, result=TEXT)
def _normalized(text: Expr) -> Expr:
    """In NFC."""
    broken = Spelled("break_runs", TEXT, text, characters.classes()["reordered"], LONGEST_RUN_OF_MARKS, BARRIER)
    return _replace(Spelled("normalize", TEXT, broken), (BARRIER, ""))


def _folded(text: Expr, folding: Expr) -> Expr:
    assigned = _assigned(text)
    basic = _lower(
        _normalized(_replace_class(_replace_class(assigned, "dropped_by_basic", ""), "unknown_to_basic", " "))
    )
    tables = (
        "".join(f"{c}={form}|" for c, form in folds.items()) for folds in (characters.folds(), characters.beyond_nfkc())
    )
    kept = _replace_class(assigned, "dropped_by_full", "")
    mapped = Spelled("map_characters", TEXT, kept, text, characters.classes()["folded"], *tables)
    full = _normalized(_replace(_lower(mapped), ("i\N{COMBINING DOT ABOVE}", "i")))
    return by_settings((folding == "basic", basic), otherwise=full, kind=TEXT)


def unicode_words(text: Expr, folding: Expr) -> Expr:
    unspaced = characters.classes()["unspaced"]
    return Spelled("words_with_pairs", TEXTS, _folded(text, folding), characters.word_pattern(), unspaced)


def words(text: Expr, folding: Expr) -> Expr:
    """The words in order. Empty and overlong ones are still among them."""
    ascii_words = Spelled("split", TEXTS, ascii_spaced(text), " ")
    return either(Spelled("is_ascii", BOOLEAN, text), ascii_words, Spelled("unicode_words", TEXTS, text, folding))


def wanted_words(text: Expr, stop_words: Expr, folding: Expr) -> Expr:
    return Spelled("wanted_words", TEXTS, words(text, folding), LONGEST_WORD, stop_words)


def single_words(settings: Record) -> Expr:
    """Whether the terms are just the words, which is the fast path."""
    no_stop_words = Spelled("cardinality", BIGINT, settings.stop_words) == 0
    return sa.and_(settings.ngrams == 1, settings.char_ngrams == "0", no_stop_words, ~features.are_used(settings))


def is_short_enough(word: Expr) -> Expr:
    return sa.or_(Spelled("bytes", BIGINT, word) <= LONGEST_WORD, sa.func.length(word) <= LONGEST_WORD)


def word_occurrences(documents: Template, settings: Record) -> Template:
    """`documents` is what follows FROM, and has `position` and `text`."""
    found = t"SELECT position, {words(column('text', TEXT), settings.folding)} AS term FROM {documents}"
    # The length is tested under an aggregate, and so once a term and not once an occurrence.
    return t"""
        SELECT position, term, CAST(count(*) AS {INTEGER}) AS count
        FROM {Unnested(found, "position", "term")} AS words
        WHERE term <> '' GROUP BY position, term
        HAVING CASE WHEN count(*) > 0 THEN {is_short_enough(column("term", TEXT))} END"""


def ngrams(documents: Template, settings: Record) -> Template:
    """Runs of words joined by spaces, and pieces of ``_word_`` marked by ``#``, after stop words have gone.

    A row for each word, with the array `term` of those that start there, and the `prefix` of its column.
    """
    kept = wanted_words(column("text", TEXT), column("stop_words", TEXTS), settings.folding)
    is_whole = features.if_used(settings, features.IS_WHOLE, sa.false(), BOOLEAN)
    shifted = t"""
        SELECT position, prefix, words AS word, {Spelled("from_index", TEXTS, t"words", 2)} AS second_word,
            {Spelled("from_index", TEXTS, t"words", 3)} AS third_word
        FROM (
            SELECT position, prefix, CASE WHEN {is_whole} THEN ARRAY[text] ELSE {kept} END AS words
            FROM (
                SELECT *, {settings.stop_words} AS stop_words FROM {features.texts(documents, settings)}
            ) AS texts
        ) AS kept"""
    sizes = settings.char_ngrams
    shortest, longest = (t"CAST(substr({sizes}, {at}, 1) AS {INTEGER})" for at in (1, t"length({sizes})"))
    return t"""
        SELECT position, prefix, CASE WHEN {sizes} = '0' OR {is_whole} THEN runs
            ELSE runs || {Spelled("pieces", TEXTS, t"'_' || word || '_'", shortest, longest)} END AS term
        FROM (
            SELECT position, prefix, word, ARRAY[
                CASE WHEN {settings.ngrams} >= 1 OR {is_whole} THEN word END,
                CASE WHEN {settings.ngrams} >= 2 THEN word || ' ' || second_word END,
                CASE WHEN {settings.ngrams} >= 3 THEN word || ' ' || second_word || ' ' || third_word END
            ] AS runs
            FROM {Unnested(shifted, "position, prefix", "word, second_word, third_word")} AS words
        ) AS runs_of_words"""


def ngram_occurrences(documents: Template, settings: Record) -> Template:
    term = features.if_used(settings, t"prefix || term", t"term")
    return t"""
        SELECT position, {term} AS term, CAST(count(*) AS {INTEGER}) AS count
        FROM {Unnested(ngrams(documents, settings), "position, prefix", "term")} AS ngrams
        WHERE term IS NOT NULL GROUP BY 1, 2"""


def given_terms(documents: Template) -> Unnested:
    return Unnested(t"SELECT position, terms AS term, counts AS count FROM {documents}", "position", "term, count")


def given_occurrences(documents: Template) -> Template:
    """For documents with their own `terms` and `counts`. A term may come twice; one counted 0 times is not there."""
    return t"""
        SELECT position, term, CAST(sum(count) AS {INTEGER}) AS count
        FROM {given_terms(documents)} AS given
        WHERE term <> '' AND count <> 0 GROUP BY position, term"""


_TERMS, _COUNTS = (Spelled("array_text", TEXT, column(name), gap) for name, gap in (("terms", "\x1f"), ("counts", ",")))
SOURCE_DIGEST = digest(sa.func.coalesce(column("text"), message(t"\x1f{_TERMS}\x1e{_COUNTS}"), ""))
"""Of a source's row. It tells whether a document has changed, without its text being stored."""

NO_TERMS = t"CAST(NULL AS {TEXTS}) AS terms, CAST(NULL AS {INTEGERS}) AS counts"
