"""The install script: the revisions, then every view and function, as one transaction of plain SQL."""

import re
from functools import cache
from importlib.resources import files

import sqlalchemy as sa

from nbsql.engines import installing
from nbsql.engines.layout import laid_out
from nbsql.engines.postgres import documents, packed, scoring, upgrade, weighing
from nbsql.engines.postgres.dialect import DIALECT, function
from nbsql.engines.postgres.documents import SCHEMA, SLICES
from nbsql.engines.postgres.plpgsql import Function, default_clause, formula, parameter_name
from nbsql.engines.postgres.session import FEW_BYTES, FEW_ROWS, JSON_ROWS, content_digest
from nbsql.errors import SettingError
from nbsql.settings import SETTINGS
from nbsql.sql import (
    calibration,
    configuring,
    evaluation,
    explaining,
    flat_scoring,
    held_out,
    labels,
    lifecycle,
    losses,
    opening,
    settling,
    terms,
    training,
    tuning,
    views,
)
from nbsql.sql.dialect import fill
from nbsql.sql.elements import BOOLEAN, DOUBLE, TEXT, SqlType, either
from nbsql.sql.tables import SOURCE_COLUMNS
from nbsql.value_types import SPELLINGS

# The tables hold many models and are read straight after a load, so their statistics cannot be trusted. With no
# nested loops and no grouping by sorts, a wrong estimate costs a constant factor and never a square.
_BULK = {
    "jit": "off",
    "work_mem": "'128MB'",
    "enable_nestloop": "off",
    "enable_mergejoin": "off",
    "enable_sort": "off",
    "plan_cache_mode": "force_custom_plan",
    "client_min_messages": "warning",
}
_FEW = {"jit": "off", "enable_seqscan": "off", "plan_cache_mode": "force_generic_plan"}
_JOINS_OF_FEW = _FEW | {"enable_nestloop": "off", "enable_mergejoin": "off", "max_parallel_workers_per_gather": "0"}

_SHARING = {"jit": "off", "parallel_tuple_cost": "0", "plan_cache_mode": "force_generic_plan"}
_FOR_A_SLICE = "STABLE PARALLEL SAFE COST 1000000"


def _functions() -> list[Function]:
    def source(rows: str) -> dict[str, str]:
        columns = 'position, id COLLATE "C", label COLLATE "C", weight, text, terms, counts'
        return {"source": f"(SELECT {columns}, coalesce(digest, {content_digest()}) AS digest FROM {rows})"}

    staged, routine = source("pg_temp.nbsql_source"), DIALECT.routine
    in_bulk = (
        settling._recount,
        settling._settle,
        training._write,
        losses._loss,
        configuring.configure,
        lifecycle.drop,
        lifecycle._vacate,
        lifecycle.copy,
        lifecycle._verify,
        lifecycle._repair,
        lifecycle._export_ranges,
        lifecycle._export,
        held_out.held_out,
        held_out.audit,
        evaluation._held_out_tally,
        calibration.calibrate,
        tuning._tune,
        tuning.tune,
    )
    plain = (opening._open, flat_scoring._start, configuring._prepare, lifecycle._restore)
    by_hash = {"enable_sort": "off", "work_mem": "'64MB'", "jit": "off", "plan_cache_mode": "force_generic_plan"}
    return [
        Function(routine(documents._terms), by_hash, attributes="IMMUTABLE PARALLEL SAFE ROWS 100 COST 2000"),
        *(Function(routine(definition), {}) for definition in (*plain, explaining.tokenize)),
        *(Function(routine(definition), _BULK, stages=staged) for definition in in_bulk),
        Function(routine(held_out._held_out_range), _BULK, attributes=_FOR_A_SLICE),
        Function(routine(held_out._held_out), _SHARING),
        Function(routine(documents._terms_of_slice), by_hash, attributes=_FOR_A_SLICE),
        # With a row estimate lower than that of _terms, the planner always builds its hash table on these, once, and
        # never on one document's terms, however stale the statistics are.
        Function(
            routine(weighing._packed_rows),
            _BULK | {"max_parallel_workers_per_gather": "0"},
            attributes="STABLE PARALLEL SAFE ROWS 50",
        ),
        Function(
            routine(scoring._score_slice),
            _BULK | {"enable_nestloop": "on", "hash_mem_multiplier": "8"},
            stages={"packed": f"{SCHEMA}._packed_rows(the_model, this_wanted.terms)"},
            attributes=_FOR_A_SLICE,
        ),
        Function(routine(explaining.telling_terms), _BULK, name="terms"),
        Function(routine(labels._warn_of_labels), _FEW),
        Function(routine(evaluation._metrics), {"jit": "off"}),
        Function(routine(explaining.explain), _JOINS_OF_FEW),
        Function(
            routine(scoring._predict_text),
            _FEW,
            stages={"packed": scoring.LOOKED_UP.format("this_open.model_id")},
            attributes="STABLE PARALLEL SAFE ROWS 1 COST 20000",
        ),
        Function(
            routine(training._write),
            _JOINS_OF_FEW,
            name="_write_few",
            in_memory=True,
            stages=source(JSON_ROWS),
            first_parameters="p_rows json",
        ),
    ]


def _columns(types: dict[str, SqlType]) -> str:
    return ", ".join(f'"{name}" {DIALECT.type_name(kind).lower()}' for name, kind in types.items())


def _by_slice(call: str) -> str:
    """The branches of a UNION are work that parallel workers can share."""
    slices = (call.format(f"$1[{n} * share + 1 : {n + 1} * share]") for n in range(SLICES))
    return "\n        UNION ALL ".join(
        f"SELECT * FROM {SCHEMA}.{each} WHERE {n} < slices" for n, each in enumerate(slices)
    )


def _blanks() -> dict[str, str]:
    """What the hand-written files take from the shared definitions."""
    write = DIALECT.routine(training._write)
    given = sa.table("given", *(sa.column(*pair) for pair in SOURCE_COLUMNS.items()))
    figures = {"actual": TEXT, "predicted": TEXT, "probability": DOUBLE, "actual_probability": DOUBLE}
    outcomes = sa.table("outcomes", *(sa.column(*pair) for pair in figures.items()))

    def declared(name: str, prefix: str = "") -> str:
        kind, default = write.parameters[name]
        return f"{prefix}{name} {DIALECT.type_name(kind).lower()}{default_clause(kind, default)}"

    return {
        "schema": SCHEMA,
        "settings": ",\n    ".join(declared(setting.name) for setting in SETTINGS),
        "first_settings": ",\n    ".join(declared(setting.name) for setting in SETTINGS if setting.name != "folding"),
        "setting_values": ", ".join(setting.name for setting in SETTINGS),
        "write_parameters": ",\n    ".join(declared(name, "p_") for name in write.parameters),
        "write_arguments": ", ".join(parameter_name(write.name, name) for name in write.parameters),
        "report": _columns(write.returns),
        "evaluation": _columns(DIALECT.routine(evaluation._metrics).returns),
        "tally": _columns(evaluation.TALLY),
        "tally_arrays": ", ".join(f"array_agg(counted.{name}) AS {name}" for name in evaluation.TALLY),
        "tally_fields": ", ".join(f"tally.{name}" for name in evaluation.TALLY),
        "unicode_words": laid_out(
            DIALECT.compile(
                terms.unicode_words(*(sa.literal_column(name, TEXT) for name in ("the_text", "the_folding")))
            )
        ),
        "digest": content_digest(),
        "value_types": ", ".join(map(DIALECT.quote_text, SPELLINGS)),
        "slices": str(SLICES),
        "terms_by_slice": _by_slice("_terms_of_slice({}, $2, $3, $4, $5)"),
        "scored_by_slice": _by_slice("_score_slice({}, $2, $3, $4, $5, all_weights)"),
        "scored": _columns(DIALECT.routine(scoring._score_slice).returns),
        "batches": laid_out(DIALECT.compile(sa.select(documents.batches(given, given.c.label)))),
        "tallied": laid_out(DIALECT.compile(evaluation.tally(outcomes))),
        "few_rows": str(FEW_ROWS),
        "few_bytes": str(FEW_BYTES),
        "block_width": str(packed.WIDTH),
    }


def _views() -> list[str]:
    stored = views.views(
        DIALECT.occurrence_table,
        staleness=lambda models: either(models.c.follows.is_not(None), function("_staleness", TEXT, models.c.model_id)),
        readable=lambda models: sa.or_(
            models.c.follows.is_(None), function("_warn_if_stale", BOOLEAN, models.c.model_id)
        ),
    )
    return [
        laid_out(f"CREATE OR REPLACE VIEW {SCHEMA}.{view.name} AS \n{DIALECT.compile(view.query)};")
        + f"\nCOMMENT ON VIEW {SCHEMA}.{view.name} IS {DIALECT.quote_text(view.comment)};\n"
        for view in stored
    ]


@cache
def _definitions() -> str:
    blanks = _blanks()

    def written(name: str) -> str:
        text = files("nbsql.engines.postgres").joinpath("sql", f"{name}.sql").read_text("utf-8")
        return re.sub(r"@(\w+)@", lambda match: blanks[match[1]], text)

    return "\n".join(
        [
            *map(written, ("helpers", "sources")),
            *map(formula, weighing.FORMULAS),
            "-- The routines that every engine shares, compiled from their steps.\n",
            *(each.definition() for each in _functions()),
            *map(written, ("parallel", "writing", "scoring", "evaluating")),
            *map(written, ("staleness", "queueing", "following", "granting")),
            "-- The views.\n",
            *_views(),
        ]
    )


def definitions(schema: str) -> str:
    """Never with CASCADE, since users build their own views on these."""
    name = DIALECT.quote_name(schema)
    return fill(_definitions(), lambda kind, table: f"{name}.{table}" if kind == "table" else name)


def preamble(schema: str, start: str | None) -> str:
    name = DIALECT.quote_name(schema)
    installed = f"(SELECT version_num FROM {name}.{installing.VERSION_TABLE})"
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


def statements(schema: str, start: str | None) -> str:
    """All that takes a database from the revision `start`, or from nothing, to this release."""
    changes = f"{installing.revisions_sql('postgresql', schema, start)}\n{definitions(schema)}"
    return f"{preamble(schema, start)}\n{upgrade.around(changes, schema, start) if start else changes}"


def script(schema: str, start: str | None) -> str:
    if start is not None and not installing.is_known(start):
        raise SettingError(f"there is no revision {start!r}; the newest is {installing.HEAD}")
    what = f"Upgrades nbsql from revision {start} to" if start else "Installs nbsql, revision"
    title = f"-- {what} {installing.HEAD}. Run it with: psql -v ON_ERROR_STOP=1"
    return f"{title}\n\nBEGIN;\n\n{statements(schema, start)}\nCOMMIT;\n"
