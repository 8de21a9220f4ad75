"""The tokeniser: from a text to its terms and their counts, the same on every engine and under every locale."""

import sqlalchemy as sa

from nbsql.settings import SETTINGS
from nbsql.sql import characters
from nbsql.sql.characters import BARRIER
from nbsql.sql.elements import (
    BIGINT,
    BOOLEAN,
    INTEGER,
    INTEGERS,
    TEXT,
    TEXTS,
    Expr,
    Record,
    Relation,
    Select,
    Spelled,
    array,
    by_settings,
    digest,
    either,
    explode,
    named,
    sentence,
)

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


def _normalized(text: Expr) -> Expr:
    broken = Spelled("break_runs", TEXT, text, characters.classes()["reordered"], LONGEST_RUN_OF_MARKS, BARRIER)
    return _replace(Spelled("normalize", TEXT, broken), (BARRIER, ""))


def _folded(text: Expr, folding: Expr) -> Expr:
    """Both foldings begin by blanking what Unicode 17 leaves unassigned, which a later engine might lower or move."""
    assigned = _replace_class(text, "unassigned", " ")
    basic = _replace_class(
        _lower(_normalized(_replace_class(assigned, "dropped_by_basic", ""))), "unknown_to_basic", " "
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
    return sa.and_(settings.ngrams == 1, settings.char_ngrams == "0", no_stop_words)


def _counted(found: Relation) -> Select:
    count = sa.cast(sa.func.count(), INTEGER).label("count")
    return sa.select(found.c.position, found.c.term, count).group_by(found.c.position, found.c.term)


def word_occurrences(documents: Select, settings: Record) -> Select:
    """For a query of (position, text)."""
    position, text = documents.selected_columns
    listed = documents.with_only_columns(position, words(text, settings.folding).label("term"))
    return counted_words(explode("words", listed, "term"))


def is_short_enough(word: Expr) -> Expr:
    return sa.or_(Spelled("bytes", BIGINT, word) <= LONGEST_WORD, sa.func.length(word) <= LONGEST_WORD)


def counted_words(found: Relation) -> Select:
    """For rows of (position, term), one for each of `words`."""
    # Under an aggregate, so that it is tested once a term and not once an occurrence.
    return _counted(found).where(found.c.term != "").having(either(sa.func.count() > 0, is_short_enough(found.c.term)))


def ngrams(documents: Select, settings: Record) -> Select:
    """Runs of words joined by spaces, and pieces of ``_word_`` marked by ``#``, after stop words have gone.

    A row for each word, with the array `term` of those that start there.
    """
    position, text = documents.selected_columns
    texts = documents.with_only_columns(position, *named(text=text, stop_words=settings.stop_words)).subquery("texts")
    wanted = wanted_words(texts.c.text, texts.c.stop_words, settings.folding)
    kept = sa.select(texts.c.position, wanted.label("words")).subquery("kept")
    shifted = named(
        first=kept.c.words,
        second=Spelled("from_index", TEXTS, kept.c.words, 2),
        third=Spelled("from_index", TEXTS, kept.c.words, 3),
    )
    runs = explode("runs", sa.select(kept.c.position, *shifted), "first", "second", "third")
    run_terms = array(
        either(settings.ngrams >= 1, runs.c.first),
        either(settings.ngrams >= 2, sentence(runs.c.first, " ", runs.c.second)),
        either(settings.ngrams >= 3, sentence(runs.c.first, " ", runs.c.second, " ", runs.c.third)),
        of=TEXT,
    )
    shortest = sa.cast(sa.func.substr(settings.char_ngrams, 1, 1), INTEGER)
    longest = sa.cast(sa.func.substr(settings.char_ngrams, sa.func.length(settings.char_ngrams), 1), INTEGER)
    pieces = Spelled("pieces", TEXTS, sentence("_", runs.c.first, "_"), shortest, longest)
    all_terms = either(settings.char_ngrams == "0", run_terms, run_terms.op("||", return_type=TEXTS)(pieces))
    return sa.select(runs.c.position, all_terms.label("term"))


def ngram_occurrences(documents: Select, settings: Record) -> Select:
    found = explode("ngrams", ngrams(documents, settings), "term")
    return _counted(found).where(found.c.term.is_not(None))


def given_occurrences(documents: Select) -> Select:
    """For a query of (position, terms, counts). A term may come twice; one counted 0 times is not there."""
    position, terms, counts = documents.selected_columns
    given = explode("given", documents.with_only_columns(position, *named(term=terms, count=counts)), "term", "count")
    count = sa.cast(sa.func.sum(given.c["count"]), INTEGER).label("count")
    present = sa.select(given.c.position, given.c.term, count).where(given.c.term != "", given.c["count"] != 0)
    return present.group_by(given.c.position, given.c.term)


_TERMS_AS_TEXT = sentence(
    *("\x1f", Spelled("array_text", TEXT, sa.column("terms"), "\x1f")),
    *("\x1e", Spelled("array_text", TEXT, sa.column("counts"), ",")),
)
SOURCE_DIGEST = digest(sa.func.coalesce(sa.literal_column("text"), _TERMS_AS_TEXT, ""))
"""Of a source's row. It tells whether a document has changed, without its text being stored."""

NO_TERMS = named(terms=sa.cast(sa.null(), TEXTS), counts=sa.cast(sa.null(), INTEGERS))
