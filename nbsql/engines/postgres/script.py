"""The install script: the revisions, then every view and function, as one transaction of plain SQL."""

import re
from collections.abc import Iterable
from functools import cache
from importlib.resources import files
from inspect import signature

from nbsql.engines import revisions
from nbsql.engines.postgres import documents, functions, scoring, upgrade
from nbsql.engines.postgres.dialect import DIALECT
from nbsql.engines.postgres.documents import SCHEMA, SLICES
from nbsql.engines.postgres.plpgsql import SOURCE, columns, compiled, declaration, parameter_name
from nbsql.engines.postgres.session import FEW_BYTES, FEW_ROWS, JSON_ROWS
from nbsql.errors import SettingError
from nbsql.settings import SETTINGS
from nbsql.sql.compiler.expressions import TEXT, Formula, Spelled, column
from nbsql.sql.compiler.templates import View, fill
from nbsql.sql.model import tokeniser
from nbsql.sql.model.views import PRIORS, VIEWS
from nbsql.sql.scoring import ranking, wide
from nbsql.sql.training import labels, sources, write
from nbsql.sql.tuning import metrics
from nbsql.value_types import LABEL_SEPARATOR, SPELLINGS

_WIDTH = 120
_WORDS = re.compile(r"""(?:'[^']*'|"[^"]*"|\S)+""")
"""A line may break at any space that is not between quotes."""
_FORMATS = frozendict(
    TimeZone="UTC", DateStyle="ISO", IntervalStyle="postgres", extra_float_digits=1, bytea_output="hex", lc_monetary="C"
)
"""The settings that change how a value is spelled, in the order of `_followed_tables.formats`."""
_OTHER_TABLES = ["_models", "_history", "_followed_tables", "_table_facts", "_queued_changes", "_commits"]


def _listed(names: Iterable[str]) -> str:
    return ", ".join(f"{SCHEMA}.{name}" for name in names)


def _by_slice(call: str) -> str:
    """The branches of a UNION are work that parallel workers can share."""
    slices = (call.format(f"$1[{n} * n + 1:{n + 1} * n]") for n in range(SLICES))
    return "\nUNION ALL ".join(f"SELECT * FROM {SCHEMA}.{each} WHERE {n} < slices" for n, each in enumerate(slices))


def _blanks() -> dict[str, str]:
    """What the hand-written files take from the shared definitions."""
    writing = DIALECT.routine(write._write)

    def parameters(names: list[str], prefix: str = "") -> str:
        return ", ".join(declaration(prefix + name, *writing.parameters[name]) for name in names)

    settings = [setting.name for setting in SETTINGS]
    hidden = [name for name in VIEWS if name.startswith("_") or name in ("documents", "occurrences", "history")]
    templates = {
        "unicode_words": tokeniser.unicode_words(column("the_text", TEXT), column("the_folding", TEXT)),
        "document_terms": documents.document_terms_body(),
        "digest": tokeniser.SOURCE_DIGEST,
        "batches": documents.batches(t"to_score", t"label", t"$3"),
        "labelled": labels.as_in_model(t"source", known=t'{PRIORS} WHERE model = $2 COLLATE "default"'),
        "flaw": sources.flaw(),
        "label_set": Spelled("label_set", TEXT, t"nullif(concat($1), '')::text[]", LABEL_SEPARATOR),
        "tallied": metrics.tally(t"(SELECT *, label AS predicted FROM scored) AS outcomes", t'$2 COLLATE "default"'),
        "trained_row": metrics.trained_row(t"trained"),
        "value_types": list(SPELLINGS),
        "slices": SLICES,
        "batch_bytes": documents.BATCH_BYTES,
        "few_rows": FEW_ROWS,
        "few_bytes": FEW_BYTES,
        "block_width": wide.BLOCK_WIDTH,
    }
    return {name: DIALECT.compile(template) for name, template in templates.items()} | {
        "schema": SCHEMA,
        "nearly_probability": ranking.NEARLY_PROBABILITY,
        "json_rows": JSON_ROWS,
        "source": SOURCE,
        "format_names": f"ARRAY{list(_FORMATS)}",
        "own_formats": " ".join(f"SET {name} = '{value}'" for name, value in _FORMATS.items()),
        "tables": _listed([table.name for table in DIALECT.contents] + _OTHER_TABLES),
        "scoring_views": _listed(name for name in VIEWS if name not in hidden),
        "training_views": _listed([*hidden, "rejected"]),
        "scoring_functions": _listed(
            ["_revision", "_model", "_score_slice", "_metrics", "_trained_keys", "_why_stale", "terms"]
        ),
        "settings": parameters(settings),
        # New parameters go last, so that calls by position keep their meaning.
        "first_settings": parameters(settings[: settings.index("folding")]),
        "early_settings": parameters(settings[: settings.index("costs")]),
        "late_settings": parameters(settings[settings.index("costs") :]),
        "setting_values": ", ".join(settings),
        "write_parameters": parameters(list(writing.parameters), "p_"),
        "write_arguments": ", ".join(parameter_name(writing.name, name) for name in writing.parameters),
        "report": columns(writing.returns),
        "evaluation": columns(DIALECT.routine(metrics._metrics).returns),
        "tally": columns(metrics.TALLY),
        "tally_names": ", ".join(metrics.TALLY),
        "tally_arrays": ", ".join(f"array_agg(counted.{name}) AS {name}" for name in metrics.TALLY),
        "tally_fields": ", ".join(f"tally.{name}" for name in metrics.TALLY),
        "scored": columns(DIALECT.routine(scoring._score_slice).returns),
        "terms_by_slice": _by_slice("_terms_of_slice({}, $2, $3, $4, $5, $6)"),
        "scored_by_slice": _by_slice("_score_slice({}, $2, $3, $4, all_weights)"),
    }


def _view(view: View) -> str:
    name = f"{SCHEMA}.{view.name}"
    return (
        f"CREATE OR REPLACE VIEW {name} AS\n{compiled(view.query)};\n"
        f"COMMENT ON VIEW {name} IS\n    {DIALECT.quote_text(view.comment)};\n"
    )


def _formula(name: str, formula: Formula) -> str:
    names = list(signature(formula.body).parameters)
    parameters = dict(zip(names, formula.parameters, strict=True))
    body = DIALECT.compile(formula.body(*(column(*pair) for pair in parameters.items())))
    return (
        f"-- {(formula.body.__doc__ or '').partition('\n')[0]}\n"
        f"CREATE OR REPLACE FUNCTION {SCHEMA}.{name}({columns(parameters)})\n"
        f"RETURNS {DIALECT.type_name(formula.result)} LANGUAGE sql IMMUTABLE PARALLEL SAFE\nRETURN {body};\n"
    )


@cache
def _definitions() -> str:
    blanks = _blanks()

    def filled(line: str) -> str:
        margin = line[: len(line) - len(line.lstrip())]
        return re.sub(r"@(\w+)@", lambda match: blanks[match[1]].replace("\n", f"\n{margin}"), line)

    def written(name: str) -> str:
        text = files("nbsql.engines.postgres").joinpath("sql", f"{name}.sql").read_text("utf-8")
        return "\n".join(map(filled, text.split("\n")))

    views, routines = [*map(_view, VIEWS.values())], [*functions.definitions()]
    return "\n".join(
        [
            *map(written, ("helpers", "staleness", "twice")),
            *(_formula(name, formula) for name, formula in sorted(DIALECT.formulas.items())),
            "-- The views: from the stored counts, by way of theta, to the weights that every scorer reads.\n",
            *views,
            *routines,
            *map(written, ("sources", "documents", "parallel", "writes", "scoring", "into", "evaluation")),
            *map(written, ("queue", "follow", "grants")),
        ]
    )


def _wrapped(line: str) -> str:
    """With half the indentation, since steps nest deeply. Lists and messages come as one long line."""
    line = line[(len(line) - len(line.lstrip())) // 2 :]
    if len(line) <= _WIDTH or "-- " in line or line.count("'") % 2:
        return line
    margin = line[: len(line) - len(line.lstrip())]
    first, *words = _WORDS.findall(line)
    lines = [margin + first]
    for word in words:
        if len(lines[-1]) + len(word) < _WIDTH:
            lines[-1] += f" {word}"
        else:
            lines.append(f"{margin}    {word}")
    return "\n".join(lines)


@cache
def definitions(schema: str) -> str:
    """Never with CASCADE, since users build their own views on these."""
    name = DIALECT.quote_name(schema)
    sql = fill(_definitions(), lambda kind, table: f"{name}.{table}" if kind == "table" else name)
    return "\n".join(map(_wrapped, sql.split("\n")))


def preamble(schema: str, start: str | None) -> str:
    name = DIALECT.quote_name(schema)
    installed = f"(SELECT version_num FROM {name}.{revisions.VERSION_TABLE})"
    from_start = f"""
    IF {installed} <> '{start}' THEN
        RAISE USING ERRCODE = 'NB004', MESSAGE = 'this upgrade is from revision {start}, not from ' || {installed};
    END IF;"""
    fresh = f"""
    IF to_regnamespace('{name}') IS NULL THEN
        CREATE SCHEMA {name};
        COMMENT ON SCHEMA {name} IS 'nbsql: Naive Bayes text classification. Names that begin with _ are private.';
    END IF;"""
    return f"""DO $$
BEGIN
    IF current_setting('server_encoding') <> 'UTF8' THEN
        RAISE USING ERRCODE = 'NB004',
            MESSAGE = 'nbsql needs a database whose encoding is UTF8, not ' || current_setting('server_encoding');
    ELSIF current_setting('server_version_num')::integer < 150000 THEN
        RAISE USING ERRCODE = 'NB004', MESSAGE = 'nbsql needs PostgreSQL 15 or later';
    END IF;{from_start if start else fresh}
END
$$;
"""


def statements(schema: str, start: str | None) -> tuple[str, str]:
    """All that takes a database from the revision `start`, or from nothing, to this release.

    The checks come apart, since a server that they refuse may not even parse the rest.
    """
    changes = f"{revisions.revisions_sql('postgresql', schema, start)}\n{definitions(schema)}"
    return preamble(schema, start), upgrade.around(changes, schema, start) if start else changes


def script(schema: str, start: str | None) -> str:
    if start is not None and not revisions.is_known(start):
        raise SettingError(f"there is no revision {start!r}; the newest is {revisions.HEAD}")
    what = f"Upgrades nbsql from revision {start} to" if start else "Installs nbsql, revision"
    title = f"-- {what} {revisions.HEAD}. Run it with: psql -v ON_ERROR_STOP=1"
    return f"{title}\n\nBEGIN;\n\n{'\n'.join(statements(schema, start))}\nCOMMIT;\n"
