"""Further columns as evidence.

The setting `features` is stored as ``age:number,text:text,title:text``, in order of name. A document of such a model is
a JSON object with those keys. It takes the place of the text, so only the tokeniser needs to know of it. The terms are

    department = Dresses    a category
    age = 30 to 40          a number's bin
    title: lovely           a term of a further text
    lovely                  a term of the text itself
"""

from decimal import Decimal
from string.templatelib import Template
from typing import Any

import sqlalchemy as sa

from nbsql.sql.compiler.expressions import (
    BIGINT,
    DOUBLE,
    DOUBLES,
    INTEGER,
    TEXT,
    TEXTS,
    Expr,
    Record,
    Spelled,
    SqlType,
    by_settings,
    column,
    either,
    element,
    matches,
    message,
)
from nbsql.sql.compiler.templates import Unnested

NUMBER = "^[-+]?([0-9]{1,99}([.][0-9]{0,99})?|[.][0-9]{1,99})([eE][-+]?[0-9]{1,2})?$"
WHOLE_NUMBER = "^-?[0-9]+[.]0+$"
"""As a category, 3.0 is 3: files, frames and engines differ in which they write."""
LONGEST_CATEGORY = 200
_STEPS = ["1", "1.25", "1.5", "2", "2.5", "3", "4", "5", "6", "8"]
BOUNDS = [
    "0",
    *(f"{Decimal(step).scaleb(power).normalize():f}" for power in range(-3, 9) for step in _STEPS),
    "Infinity",
]
"""Ten bins to each power of ten, of about equal width on a log scale. They are fixed, so forgetting stays exact."""

_NEEDS_ROW = '": this model has features, so give it a mapping or a JSON object with a key for each of '


def lacking(name: str, features: str) -> str:
    return f'there is no "{name}{_NEEDS_ROW}{features}'


def _part(text: Expr, separator: str, place: int) -> Expr:
    return sa.func.split_part(text, separator, place, type_=TEXT)


NAME, KIND = (_part(column("feature", TEXT), ":", place) for place in (1, 2))


def are_used(settings: Record) -> Expr:
    return settings.features != "none"


def number(settings: Record) -> Expr:
    return either(
        are_used(settings), Spelled("cardinality", BIGINT, Spelled("split", TEXTS, settings.features, ",")), 0
    )


def each(features: Expr, rows: Template, carried: str) -> Unnested:
    """These rows, once for each `feature`."""
    return Unnested(
        t"SELECT {carried!s}, {Spelled('split', TEXTS, features, ',')} AS feature FROM {rows}", carried, "feature"
    )


def value(features: Expr) -> Expr:
    """Of the `feature` in the document `text`."""
    return Spelled("json_field", TEXT, t"text", NAME, message(t'there is no "{NAME}{_NEEDS_ROW}{features}'))


def if_used(settings: Record, then: Any, otherwise: Any, kind: SqlType = TEXT) -> Expr:
    return by_settings((settings.features == "none", otherwise), otherwise=then, kind=kind)


IS_WHOLE = t"prefix LIKE '% = '"
"""The `text` of a category or a number is one term as it stands."""


def texts(documents: Template, settings: Record) -> Template:
    """A FROM item with a row for each column that has a value: `position`, `text`, and the `prefix` of its terms.

    It reads the documents once, since Trino would give them other positions the second time.
    """
    if isinstance(settings.features, sa.BindParameter) and settings.features.value == "none":
        return t"(SELECT position, '' AS prefix, text FROM {documents}) AS texts"
    place = Spelled("width_bucket", INTEGER, t"abs(number)", t"CAST(bounds AS {DOUBLES})")
    low, high = (element(t"bounds", at, TEXT) for at in (place, place + 1))
    whole = t"CASE WHEN kind IN ('', 'text') THEN value ELSE substr(trim(value), 1, {LONGEST_CATEGORY}) END"
    return t"""
        (SELECT position,
            CASE WHEN kind = '' OR name = 'text' THEN '' WHEN kind = 'text' THEN name || ': ' ELSE name || ' = ' END
                AS prefix,
            CASE WHEN kind IN ('', 'text') THEN value WHEN number = 0 THEN '0'
                WHEN number > 0 THEN {low} || ' to ' || {high}
                WHEN number < 0 THEN '-' || {high} || ' to -' || {low}
                WHEN {matches(t"value", WHOLE_NUMBER)} THEN split_part(value, '.', 1) ELSE value END AS text
        FROM (
            SELECT *, {Spelled("split", TEXTS, " ".join(BOUNDS), " ")} AS bounds,
                CASE WHEN kind = 'number' AND {matches(t"value", NUMBER)} THEN CAST(value AS {DOUBLE}) END AS number
            FROM (
                SELECT position, name, kind, {whole} AS value
                FROM (
                    SELECT position, {NAME} AS name, {KIND} AS kind,
                        {if_used(settings, value(settings.features), t"text")} AS value
                    FROM {each(settings.features, documents, "position, text")} AS fields {Spelled("fence")}
                ) AS fields
            ) AS fields WHERE value <> ''
        ) AS fields {Spelled("fence")}) AS texts"""


def place_of_term(settings: Record) -> Template:
    """The place, from 1, of the feature that made the `term`. It is NULL for a term of the text itself."""
    name = _part(_part(column("term", TEXT), " = ", 1), ":", 1)
    before = t"split_part('x,' || {settings.features}, ',' || {name} || ':', 1)"
    place = Spelled("cardinality", BIGINT, Spelled("split", TEXTS, before, ","))
    return t"CASE WHEN {are_used(settings)} AND {name} <> term THEN CAST({place} AS {INTEGER}) END"
