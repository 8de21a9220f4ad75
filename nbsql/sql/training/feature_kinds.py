"""The setting `features`: from what a caller gives to what is stored, with a kind for each column."""

from nbsql.errors import SettingError
from nbsql.settings import FEATURE_KINDS
from nbsql.sql.compiler.expressions import TEXT, Expr, Spelled, in_byte_order, matches, message, null
from nbsql.sql.compiler.templates import query
from nbsql.sql.dialect import Routine
from nbsql.sql.model import features, lookup
from nbsql.sql.model.features import KIND, NAME

_FEATURE = rf'[^,:="\\\x01-\x1f]{{1,63}}(:({"|".join(FEATURE_KINDS)}))?'
_SAMPLED_ROWS = 10_000
_LOCAL_NUMBER = "^[-+$]?[0-9][0-9.]*([, ]|[^ -~])[0-9][0-9,. ]*$"
"""Such as 12,5 or 1,200, which mean different numbers in different countries."""


def _with_kinds(routine: Routine) -> None:
    """A feature has the kind that is given, or else the one that it has in the model, or else that of its values."""
    name, given = routine.parameter("model", TEXT), routine.parameter("features", TEXT)
    usage = t"features must be none, or like department,age:number. The kinds are {', '.join(FEATURE_KINDS)}, "
    routine.refuse(
        SettingError,
        (
            ~matches(given, f"^{_FEATURE}(,{_FEATURE})*$"),
            message(usage + t"and a name has no comma, colon, equals sign, quote or backslash. Given: {given}"),
        ),
    )
    model = lookup.stored(routine, name)
    one_row = t"(SELECT 1 AS one) AS one"
    in_order = t"array_agg(feature || ':' || coalesce(kind, seen) ORDER BY {in_byte_order(t'feature')})"
    rows = t"""
        WITH asked AS (
            SELECT trim({NAME}) AS feature, max(nullif({KIND}, '')) AS kind, count(DISTINCT nullif({KIND}, '')) AS kinds
            FROM {features.each(given, one_row, "one")} AS asked GROUP BY 1
        ), known AS (
            SELECT feature, kinds, CASE WHEN feature = 'text' THEN 'text' ELSE coalesce(kind, stored) END AS kind
            FROM asked LEFT JOIN (
                SELECT {NAME} AS feature, {KIND} AS stored
                FROM {features.each(model.features, one_row, "one")} AS stored
            ) AS stored USING (feature)
        ), seen AS (
            SELECT feature, CASE
                WHEN 2 * count(DISTINCT CASE WHEN {matches(t"value", features.NUMBER)} THEN value END)
                    > count(DISTINCT value) AND NOT bool_or({matches(t"value", "^0[0-9]")}) THEN 'number'
                WHEN 2 * least(count(DISTINCT value), count(nullif(strpos(value, ' '), 0))) > count(*) THEN 'text'
                ELSE 'category' END AS seen, min(CASE WHEN {matches(t"value", _LOCAL_NUMBER)} THEN value END) AS unclear
            FROM (
                SELECT feature, trim({features.value(given)}) AS value
                FROM known CROSS JOIN {routine.staged("source")}
                WHERE coalesce(kind, 'number') = 'number' AND position <= {_SAMPLED_ROWS}
            ) AS fields WHERE value <> '' GROUP BY feature
        )
        SELECT {Spelled("array_text", TEXT, in_order, ",")} AS features,
            min(CASE WHEN coalesce(kind, seen) IS NULL THEN feature END) AS blank,
            min(CASE WHEN kinds > 1 THEN feature END) AS twice,
            min(CASE WHEN coalesce(kind, seen) <> 'text' THEN feature || ' has the value ' || unclear END) AS unclear
        FROM known LEFT JOIN seen USING (feature)"""
    with routine.when(given == "none"):
        routine.values("found", features=given, blank=null(TEXT), twice=null(TEXT), unclear=null(TEXT))
    with routine.otherwise():
        found = routine.let("found", query("features text, blank text, twice text, unclear text", rows))
    routine.refuse(
        SettingError,
        (found.twice.is_not(None), message(t"the feature {found.twice} is given two kinds")),
        (
            found.blank.is_not(None),
            message(
                t"the feature {found.blank} has no values to tell its kind by: give one, as {found.blank}:category"
            ),
        ),
        (
            found.unclear.is_not(None),
            message(t"the feature {found.unclear}: write numbers like 1200.5, or give it the kind category"),
        ),
        (
            model.follows.is_not(None) & (found.features != model.features),
            message(t'model "{name}" follows a table: to change its features, unfollow it first'),
        ),
    )
    routine.give_values(features=found.features)


def settled(routine: Routine, name: Expr, given: Expr) -> Expr:
    """The setting as it is to be stored, by the first rows of the staged source. It is NULL where none is given."""
    chosen = routine.values("chosen", features=given)
    with routine.unless_few_rows(), routine.when(given.is_not(None)):
        routine.values("chosen", **routine.call(_with_kinds, model=name, features=given).fields)
    return chosen.features
