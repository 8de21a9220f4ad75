"""Which routines are installed as functions, and how each is planned. One with no settings takes its caller's."""

from collections.abc import Iterator

from nbsql.engines.postgres import documents, scoring
from nbsql.engines.postgres.dialect import DIALECT
from nbsql.engines.postgres.documents import SCHEMA
from nbsql.engines.postgres.plpgsql import Function, columns
from nbsql.sql.compiler.steps import Stage, walk
from nbsql.sql.dialect import Definition
from nbsql.sql.model import lookup
from nbsql.sql.model.tables import SOURCE_COLUMNS
from nbsql.sql.scoring import bulk, one_text, telling_terms
from nbsql.sql.training import (
    checks,
    configuration,
    feature_kinds,
    history,
    ids,
    labels,
    lifecycle,
    losses,
    storage,
    stored_types,
    totals,
    write,
)
from nbsql.sql.tuning import (
    blend_fit,
    calibration,
    drift,
    folds,
    held_out,
    leaderboard,
    leave_one_out,
    metrics,
    outcomes,
    promotion,
    search,
    tags,
)

# The tables hold many models and are read straight after a load, so their statistics cannot be trusted. With no
# nested loops and no grouping by sorts, a wrong estimate costs a constant factor and never a square.
_HASHING = "SET jit = off SET enable_mergejoin = off SET enable_sort = off"
_MUCH_MEMORY = "SET work_mem = '128MB'"
_FRESH_PLANS = "SET plan_cache_mode = force_custom_plan"
_WHOLE_MODELS = f"SET enable_nestloop = off {_FRESH_PLANS} SET client_min_messages = warning"
_BULK = f"{_HASHING} {_MUCH_MEMORY} {_WHOLE_MODELS}"

_KEPT_PLANS = "SET jit = off SET plan_cache_mode = force_generic_plan"
_ALONE = "SET max_parallel_workers_per_gather = 0"
# The views find a model by name, so the planner cannot tell a small one from its large neighbour. Joined as they are
# written, they read only that model's counts.
_AS_WRITTEN = "SET join_collapse_limit = 1"
_FEW = f"{_KEPT_PLANS} SET enable_seqscan = off SET enable_nestloop = off SET enable_mergejoin = off {_ALONE}"
_ONE_TEXT = f"{_FEW} {_AS_WRITTEN} SET enable_sort = off"

# Each parallel worker lays the weights out for itself, and more memory does not make that faster.
_LAYING_OUT = (
    f"{_HASHING} SET work_mem = '32MB' {_WHOLE_MODELS} SET hash_mem_multiplier = 1 {_ALONE} SET enable_seqscan = off"
)

_TOKENISING = f"{_KEPT_PLANS} SET enable_sort = off SET work_mem = '64MB'"
_ROOMY_LOOPS = "SET enable_nestloop = on SET hash_mem_multiplier = 8"
_FOR_A_WORKER = "STABLE PARALLEL SAFE COST 1000000"

_SECTIONS: dict[str, dict[Definition, str]] = {
    "Finding a model, and making terms.": {
        lookup._model: "",
        documents._other_terms: f"IMMUTABLE PARALLEL SAFE ROWS 100 COST 2000 {_TOKENISING}",
        documents._terms_of_slice: f"{_FOR_A_WORKER} {_TOKENISING}",
        one_text.tokenize: "",
    },
    "Scoring one text, by a plain join to the weights.": {
        one_text._predict_text: f"STABLE PARALLEL SAFE ROWS 1 COST 20000 {_ONE_TEXT}",
        one_text.explain: _ONE_TEXT,
        telling_terms.terms: _BULK,
    },
    "Scoring many texts, with a column for each label.": {
        bulk._check_options: "",
        # With fewer rows expected than a document has terms, the planner builds its hash table on these, and so once.
        scoring._wide_weights: f"STABLE PARALLEL SAFE ROWS 50 {_LAYING_OUT} {_AS_WRITTEN}",
        scoring._rank_slice: "",
        scoring._score_slice: f"{_FOR_A_WORKER} {_HASHING} {_MUCH_MEMORY} {_FRESH_PLANS} {_ROOMY_LOOPS}",
    },
    "Settings, and what depends on all of a model's counts.": {
        configuration._prepare: "",
        configuration.configure: _BULK,
        totals._recounted: "",
        **dict.fromkeys((totals._recount, totals._reselect), _BULK),
        totals._sum_absences: _FEW,
        **dict.fromkeys((totals._finish_write, history._record), ""),
    },
    "Writing a source.": {
        write._write: _BULK,
        **dict.fromkeys((ids._with_ids, losses._loss, storage._store, stored_types._first_type), ""),
        feature_kinds._with_kinds: "",
        labels._warn_of_labels: f"{_KEPT_PLANS} SET enable_seqscan = off",
    },
    "Whole models.": {
        **dict.fromkeys((lifecycle.drop, lifecycle._vacate, lifecycle.copy, lifecycle._export_ranges), _BULK),
        **dict.fromkeys((lifecycle._export, checks._verify, checks._repair), _BULK),
        **dict.fromkeys((lifecycle._restore, lifecycle._empty), ""),
    },
    "Holding training documents out, and evaluating.": {
        # With the default estimate, the planner would build its hash tables on the occurrences and not on the counts.
        **dict.fromkeys((folds._fold_counts, held_out._copies), "ROWS 1000000"),
        **dict.fromkeys((leave_one_out._leave_one_out, folds._by_folds, blend_fit._blend_features), ""),
        held_out._held_out_scores: "",
        held_out._held_out_part: f"{_FOR_A_WORKER} {_BULK}",
        held_out._held_out: f"{_KEPT_PLANS} SET parallel_tuple_cost = 0",
        **dict.fromkeys((held_out.held_out, held_out.audit, metrics._held_out_tally), _BULK),
        scoring._trained_keys: f"STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp {_BULK}",
        metrics._metrics: "SET jit = off",
    },
    "Looking after a model over time.": {
        outcomes._outcomes: "",
        **dict.fromkeys((outcomes.mistakes, promotion.promote, drift.drift), _BULK),
    },
    "Calibrating and tuning.": {
        **dict.fromkeys((calibration._fit_calibration, blend_fit._fit_coefficients), ""),
        **dict.fromkeys((leaderboard._measure, leaderboard._try_family, leaderboard._try_blend), ""),
        tags._calibrate_tags: "",
        calibration.calibrate: _BULK,
        **dict.fromkeys((search._apply, search._sample), ""),
        # Parallel workers cannot read the temporary tables that the search keeps.
        search._tune: f"{_BULK} {_ALONE}",
        search.tune: "",
    },
}

_FOR_FEW: dict[Definition, str] = {write._write: _FEW, ids._with_ids: "", storage._store: ""}
"""These are also defined for a few rows, with these attributes."""


def definitions() -> Iterator[str]:
    yield "-- The rows of the stages of a small write.\n"
    steps = (step for each in _FOR_FEW for step in walk(DIALECT.routine(each).steps))
    stages = {step.name: step.query.columns for step in steps if isinstance(step, Stage)}
    for name, types in {"source": SOURCE_COLUMNS, **stages}.items():
        yield f"CREATE TYPE {SCHEMA}._{name}_row AS ({columns(types, ' COLLATE "C"')});"
    in_bulk = []
    for title, section in _SECTIONS.items():
        yield f"\n-- {title}\n"
        for each, attributes in section.items():
            routine = DIALECT.routine(each)
            in_bulk += [routine.name] * (_BULK in attributes)
            yield Function(routine, attributes.replace(_BULK, "").strip(), _FOR_FEW.get(each)).definition()
    yield f"""DROP PROCEDURE {SCHEMA}._define_twice;

-- How the functions that read whole models are planned: by hashing, since the statistics cannot be trusted.
DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY ARRAY{in_bulk} LOOP
        EXECUTE format($alter$ALTER FUNCTION {SCHEMA}.%I {_BULK}$alter$, name);
    END LOOP;
END $$;
"""
