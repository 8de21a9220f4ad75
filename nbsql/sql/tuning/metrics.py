"""Metrics. Outcomes are first reduced to a small tally, which batches of documents can add to."""

from string.templatelib import Template
from typing import Any

import sqlalchemy as sa

from nbsql.errors import ModelError, SourceError
from nbsql.sql.compiler.expressions import (
    BIGINTS,
    DOUBLE,
    INTEGER,
    INTEGERS,
    TEXT,
    TEXTS,
    column,
    in_byte_order,
    listed,
    message,
)
from nbsql.sql.compiler.templates import Lines, declared, query
from nbsql.sql.dialect import Routine
from nbsql.sql.model import label_sets, lookup
from nbsql.sql.model.counts import total
from nbsql.sql.model.views import PRIORS
from nbsql.sql.tuning import held_out

BINS = 15
_STEPS = 300
"""Probabilities are tallied in steps that divide both the bins and hundredths."""
_THRESHOLDS = [*range(0, 100, 5), 98, 99]
_LEAST_PROBABILITY = 2.0**-52
"""The log loss of one document is capped here, as scikit-learn caps it."""

_TALLY = (
    "actual text, predicted text, step integer, documents bigint, probability double, loss double, fine_step integer, "
    "is_first boolean"
)
TALLY = declared(_TALLY)
"""A row with no actual label counts the documents that the model was trained on. With two labels, `fine_step`
orders the documents by their own label's log odds, for the ROC curve. With `multi_label`, each
label that a document is given is counted, and the best `is_first`."""
_FINE_STEPS, _SUREST = 100, 1e-13
"""The steps in one unit of log odds, and how near to 1 a probability still tells them apart."""

PARTS = {
    "summary": "documents accuracy macro_f1 log_loss calibration_error trained cost roc_auc micro_f1 precision_at_1",
    "labels": "label documents precision recall f1",
    "confusion": "label predicted documents",
    "coverage": "min_probability documents coverage accuracy",
    "reliability": "min_probability documents probability accuracy",
    "thresholds": "label min_probability documents precision recall",
}
"""The columns of each part of an evaluation."""

_KINDS = {"label": "text", "predicted": "text", "documents": "bigint", "trained": "bigint"}
_COLUMNS = ", ".join(
    {name: f"{name} {_KINDS.get(name, 'double')}" for names in PARTS.values() for name in names.split()}.values()
)


def tally(outcomes: Any, name: Any) -> Template:
    own = t"least(greatest(actual_probability, {_SUREST}), 1 - {_SUREST})"
    return t"""
        SELECT actual, predicted, CAST(least(floor(probability * {_STEPS} + 1e-9), {_STEPS - 1}) AS {INTEGER}) AS step,
            count(*) AS documents, sum(probability) AS probability,
            -sum(ln(greatest(actual_probability, {_LEAST_PROBABILITY}))) AS loss,
            CASE WHEN labels = 2
                THEN CAST(round({_FINE_STEPS} * ln(1 / (1 / {own} - 1))) AS {INTEGER}) END AS fine_step,
            rank = 1 AS is_first
        FROM (SELECT *, (SELECT count(*) FROM {PRIORS} WHERE model = {name}) AS labels FROM {outcomes}) AS tallied
        GROUP BY 1, 2, 3, 7, 8"""


def trained_row(rows: Template) -> Template:
    """The row of a tally that counts these training documents."""
    return t"SELECT {[t'count(*)' if name == 'documents' else t'NULL' for name in TALLY]} FROM {rows}"


_DOCUMENTS = total(t"documents")
ACCURACY = t"CAST(sum(CASE WHEN actual = predicted THEN documents ELSE 0 END) AS {DOUBLE}) / {_DOCUMENTS}"
"""An aggregate of a tally."""


def by_label(keys: str = "label", actuals: str = "tally", answers: str = "tally") -> Template:
    """For every label that is actual or predicted, from steps with the columns of a tally."""
    others = keys.removesuffix("label")
    return t"""
        SELECT *, actual AS documents, coalesce(correct / nullif(predicted, 0), 0) AS "precision",
            coalesce(correct / nullif(actual, 0), 0) AS recall, 2 * correct / (actual + predicted) AS f1
        FROM (
            SELECT {keys!s}, {total(t"as_actual")} AS actual, {total(t"as_predicted")} AS predicted,
                CAST(sum(CASE WHEN is_correct THEN as_predicted ELSE 0 END) AS {DOUBLE}) AS correct
            FROM (
                SELECT {others!s}actual AS label, documents AS as_actual, 0 AS as_predicted, false AS is_correct
                FROM {actuals!s} UNION ALL
                SELECT {others!s}predicted, 0, documents, actual = predicted
                FROM {answers!s} WHERE predicted IS NOT NULL
            ) AS sides
            GROUP BY {keys!s}
        ) AS labels"""


def _stacked(steps: dict[str, str], columns: str) -> Lines:
    """Each step's rows under its name, in `part`, with NULL for the columns that it lacks."""
    kinds = declared(columns)

    def padded(part: str, present: list[str], is_first: bool) -> Template:
        absent = {n: t'CAST(NULL AS {kind}) AS "{n!s}"' if is_first else t"NULL" for n, kind in kinds.items()}
        values = [t'"{name!s}"' if name in present else absent[name] for name in kinds]
        return t"SELECT {part}{' AS part' if is_first else ''!s}, {values} FROM {part!s}"

    parts = [padded(part, names.split(), place == 0) for place, (part, names) in enumerate(steps.items())]
    return Lines(parts, " UNION ALL")


def _metrics(routine: Routine) -> None:
    """Every part of an evaluation in one result, from a tally that is given as an array for each column."""
    model = lookup.existing(routine, routine.parameter("model", TEXT))
    arrays = {name: routine.parameter(name, sa.ARRAY(kind)) for name, kind in TALLY.items()}
    stored = t"SELECT array_agg(label) AS labels FROM {PRIORS} WHERE model = {model.model}"
    labels = t"SELECT unnest({routine.let('stored', query('labels text[]', stored)).labels})"
    given = t"SELECT DISTINCT label FROM UNNEST({arrays['actual']}) AS given (label) WHERE label IS NOT NULL"
    actual = column("actual")
    sizes = t"""
        SELECT (SELECT count(*) FROM ({labels}) AS known) AS labels, count(actual) AS outcomes,
            count(*) FILTER (WHERE {label_sets.first(actual)} IN ({labels})) AS matched,
            bool_or({label_sets.are_several(actual)}) AS several,
            {total(t"CASE WHEN actual IS NULL THEN documents END")} AS trained
        FROM (SELECT unnest({arrays["actual"]}) AS actual, unnest({arrays["documents"]}) AS documents) AS tally"""
    known = routine.let(
        "known", query("labels bigint, outcomes bigint, matched bigint, several boolean, trained bigint", sizes)
    )
    only_one = message(t'model "{model.model}" has only one label, so it is never wrong and cannot be evaluated')
    routine.refuse(ModelError, (known.labels < 2, only_one))
    routine.refuse(
        SourceError,
        (
            sa.and_(known.outcomes == 0, known.trained > 0),
            "the model was trained on every labelled document of the source, and this engine or role cannot score a "
            "document as if it were forgotten: evaluate on documents that it has not seen",
        ),
        (known.outcomes == 0, "there is no labelled document to evaluate"),
        (known.several & ~model.multi_label, f"the source has a document with {label_sets.NEEDS_SETTING}"),
    )
    with routine.when(known.matched == 0):
        both = message(
            t"no label of the source is one of the model's. The source has: {listed(given)}. The model has: "
        )
        routine.refuse(SourceError, (sa.true(), message(t"{both}{listed(labels)}")))
    rows = t"""
        WITH given AS (
            SELECT {[t"unnest({array}) AS {name!s}" for name, array in arrays.items()]}
        ), answers AS (
            -- Of several actual labels, an answer is compared with its own or else with the first.
            SELECT CASE WHEN {label_sets.IS_RIGHT} THEN predicted
                ELSE {label_sets.first(actual)} END AS actual, {", ".join([*TALLY][1:])!s}
            FROM given WHERE actual IS NOT NULL
        ), tally AS (
            SELECT * FROM answers WHERE is_first
        ), actuals AS (
            SELECT * FROM {label_sets.each_member(t"given WHERE is_first", "actual", "documents")} AS members
        ), labels AS (
            {by_label(actuals="actuals", answers="answers")}
        ), confusion AS (
            SELECT actual AS label, predicted, {_DOCUMENTS} AS documents FROM tally GROUP BY actual, predicted
        ), reliability AS (
            SELECT CAST(step - step % {_STEPS // BINS} AS {DOUBLE}) / {_STEPS} AS min_probability,
                {_DOCUMENTS} AS documents, sum(probability) / {_DOCUMENTS} AS probability,
                {ACCURACY} AS accuracy
            FROM tally GROUP BY 1
        ), costs AS (
            SELECT unnest({model.cost_truths}) AS label, unnest({model.cost_answers}) AS predicted,
                unnest({model.cost_values}) AS cost
        ), roc AS (
            -- In order of the first label's log odds. Within a step, half of the pairs count as ranked rightly.
            SELECT firsts, seconds, sum(seconds) OVER (ORDER BY fine_step) - seconds / 2 AS below
            FROM (
                SELECT sign * fine_step AS fine_step, CAST(sum(documents * (1 + sign)) AS {DOUBLE}) / 2 AS firsts,
                    CAST(sum(documents * (1 - sign)) AS {DOUBLE}) / 2 AS seconds
                FROM tally JOIN (
                    SELECT actual, 3 - 2 * row_number() OVER (ORDER BY actual) AS sign FROM ({labels}) AS known (actual)
                ) AS sides USING (actual)
                WHERE fine_step IS NOT NULL AND NOT {model.multi_label} GROUP BY 1
            ) AS steps
        ), overall AS (
            SELECT {_DOCUMENTS} AS documents, {known.trained} AS trained,
                CASE WHEN NOT {model.multi_label} THEN sum(loss) / {_DOCUMENTS} END AS log_loss,
                {ACCURACY} AS accuracy,
                (SELECT 2 * sum(correct) / sum(actual + predicted) FROM labels) AS micro_f1,
                (SELECT sum(CASE WHEN label = predicted THEN 0 ELSE documents * coalesce(cost, 1) END)
                    FROM confusion LEFT JOIN costs USING (label, predicted)) AS cost,
                (SELECT sum(firsts * below) / nullif(sum(firsts) * sum(seconds), 0) FROM roc) AS roc_auc,
                (SELECT avg(f1) FROM labels) AS macro_f1,
                (SELECT sum(documents * abs(accuracy - probability)) / {_DOCUMENTS}
                    FROM reliability) AS calibration_error
            FROM tally
        ), summary AS (
            SELECT *, accuracy AS precision_at_1 FROM overall
        ), sure AS (
            SELECT CAST(percent AS {DOUBLE}) / 100 AS min_probability, actual, predicted, documents, is_first
            FROM UNNEST({sa.literal(_THRESHOLDS, INTEGERS)}) AS thresholds (percent)
            JOIN answers ON step >= percent * {_STEPS // 100}
        ), coverage AS (
            SELECT min_probability, {_DOCUMENTS} AS documents,
                CAST(sum(documents) AS {DOUBLE}) / (SELECT documents FROM summary) AS coverage,
                {ACCURACY} AS accuracy
            FROM sure WHERE is_first GROUP BY min_probability
        ), thresholds AS (
            SELECT *, coalesce("precision" * documents / nullif(actuals, 0), 0) AS recall
            FROM (
                SELECT predicted AS label, min_probability, {_DOCUMENTS} AS documents, {ACCURACY} AS "precision"
                FROM sure GROUP BY predicted, min_probability
            ) AS given JOIN (SELECT label, documents AS actuals FROM labels) AS sizes USING (label)
        )
        SELECT * FROM (
            {_stacked(PARTS, _COLUMNS)}
        ) AS parts
        ORDER BY part, {in_byte_order(t"label")}, {in_byte_order(t"predicted")}, min_probability"""
    routine.give(query(f"part text, {_COLUMNS}", rows))


def _held_out_tally(routine: Routine) -> None:
    """The tally of training documents that are held out, how that was done, and so many suspects among them."""
    name, top = routine.parameter("model", TEXT), routine.parameter("suspects", INTEGER, 0)
    keys, actual = routine.parameter("keys", BIGINTS, None), routine.parameter("actual", TEXTS, None)
    model = lookup.for_scoring(routine, name)
    columns = f"{_TALLY}, id text, label text, suggested text, suspicion double, place bigint"
    parts = {"tally": " ".join(TALLY), "suspects": "id label suggested probability suspicion place"}
    rows = t"""
        WITH outcomes AS (
            SELECT * FROM {routine.rows_of(held_out._held_out, model=name, keys=keys, actual=actual)}
        ), tally AS (
            {tally(t"outcomes", model.model)}
            UNION ALL {trained_row(t"outcomes WHERE rank = 1")}
        ), suspects AS (
            {held_out.suspects(t"outcomes", top)}
        )
        SELECT *, {held_out.method(model)} AS method FROM (
            {_stacked(parts, columns)}
        ) AS parts ORDER BY place"""
    routine.give(query(f"part text, {columns}, method text", rows))
