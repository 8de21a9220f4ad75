"""The tokeniser: from a text to its terms and their counts, the same on every engine and under every locale."""

from functools import cache
from importlib.resources import files

import sqlalchemy as sa

from nbsql.settings import SETTINGS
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

_FLAG = "[\U0001f1e6-\U0001f1ff]{2}"


@cache
def _character_classes() -> dict[str, str]:
    """Explicit ranges, since ``\\w`` and ``[[:alnum:]]`` differ by engine and by locale."""
    classes = {}
    for line in files("nbsql.sql").joinpath("unicode_ranges.txt").read_text().splitlines()[1:]:
        name, *spans = line.split()
        ends = (dict.fromkeys(chr(int(point, 16)) for point in span.split("-")) for span in spans)
        classes[name] = "[" + "".join("-".join(pair) for pair in ends) + "]"
    return classes


def _replace(text: Expr, *pairs: tuple[str, str]) -> Expr:
    for old, new in pairs:
        text = sa.func.replace(text, old, new, type_=TEXT)
    return text


def ascii_spaced(text: Expr) -> Expr:
    """The words of an ASCII text, with spaces between."""
    # A plain replace costs far less than a regular expression's match, so the commonest separators go first.
    lower = _replace(Spelled("ascii_lower", TEXT, text), ("\n", " "), (".", " "), (",", " "))
    return Spelled("replace_all", TEXT, lower, "[^a-z0-9 ][^a-z0-9]*", " ")


def unicode_words(text: Expr, folding: Expr) -> Expr:
    classes = _character_classes()
    text = Spelled("normalize", TEXT, Spelled("replace_all", TEXT, text, classes["dropped"], ""))
    text = _replace(Spelled("unicode_lower", TEXT, _replace(text, ("İ", "i"))), ("ς", "σ"))
    word = f"{classes['letter']}{classes['letter_or_mark']}*|{classes['unspaced']}+|{_FLAG}|{classes['emoji']}"
    return Spelled("words_with_pairs", TEXTS, text, word, classes["unspaced"])


def words(text: Expr, folding: Expr) -> Expr:
    """The words in order. Empty and overlong ones are still among them."""
    ascii_words = Spelled("split", TEXTS, ascii_spaced(text), " ")
    return either(Spelled("is_ascii", BOOLEAN, text), ascii_words, Spelled("unicode_words", TEXTS, text, folding))


def wanted_words(text: Expr, stop_words: Expr, folding: Expr = sa.literal("full")) -> Expr:  # noqa: B008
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
