"""Metrics. Outcomes are first reduced to a small tally, which batches of documents can add to."""

from collections.abc import Mapping

import sqlalchemy as sa

from nbsql.errors import SourceError
from nbsql.sql import held_out, opening
from nbsql.sql.elements import (
    BIGINT,
    DOUBLE,
    INTEGER,
    INTEGERS,
    TEXT,
    Expr,
    Relation,
    Select,
    SqlType,
    column_types,
    double,
    either,
    explode,
    greatest,
    least,
    ln,
    named,
    pick,
    total,
)
from nbsql.sql.routine import Routine

BINS = 15
_STEPS = 300
"""Probabilities are tallied in steps that divide both the bins and hundredths."""
_THRESHOLDS = [*range(0, 100, 5), 98, 99]
_LEAST_PROBABILITY = 2.0**-52
"""The log loss of one document is capped here, as scikit-learn caps it."""

TALLY: dict[str, SqlType] = {
    "actual": TEXT,
    "predicted": TEXT,
    "step": INTEGER,
    "documents": BIGINT,
    "probability": DOUBLE,
    "loss": DOUBLE,
}

PARTS = {
    "summary": "documents accuracy macro_f1 log_loss calibration_error",
    "labels": "label documents precision recall f1",
    "confusion": "label predicted documents",
    "coverage": "min_probability documents coverage accuracy",
    "reliability": "min_probability documents probability accuracy",
}
"""The columns of each part of an evaluation."""

_COLUMNS = {name: DOUBLE for names in PARTS.values() for name in names.split()} | {
    "label": TEXT,
    "predicted": TEXT,
    "documents": BIGINT,
}


def tally(outcomes: Relation, *by: str) -> Select:
    step = sa.cast(least(sa.func.floor(outcomes.c.probability * _STEPS + 1e-9, type_=DOUBLE), _STEPS - 1), INTEGER)
    keys = [outcomes.c[name] for name in (*by, "actual", "predicted")]
    return sa.select(
        *keys,
        *named(
            step=step,
            documents=sa.func.count(type_=BIGINT),
            probability=sa.func.sum(outcomes.c.probability),
            loss=-sa.func.sum(ln(greatest(outcomes.c.actual_probability, _LEAST_PROBABILITY))),
        ),
    ).group_by(*keys, step)


def _correct(counts: Relation) -> Expr:
    return double(total(either(counts.c.actual == counts.c.predicted, counts.c.documents)))


def _ratio(part: Expr, whole: Expr) -> Expr:
    return either(whole > 0, double(part) / whole, double(0))


def by_label(counts: Relation, *by: str) -> Select:
    """Every label that is actual or predicted."""
    keys = [counts.c[name] for name in by]
    hits = either(counts.c.actual == counts.c.predicted, counts.c.documents, 0)
    sides = sa.union_all(
        sa.select(*keys, *named(label=counts.c.actual, actual=counts.c.documents, predicted=0, hits=hits)),
        sa.select(*keys, counts.c.predicted, sa.literal(0), counts.c.documents, sa.literal(0)),
    ).subquery("sides")
    actual, predicted, correct = (total(sides.c[name]) for name in ("actual", "predicted", "hits"))
    grouping = [sides.c[name] for name in (*by, "label")]
    figures = named(
        documents=actual,
        precision=_ratio(correct, predicted),
        recall=_ratio(correct, actual),
        f1=_ratio(2 * correct, actual + predicted),
    )
    return sa.select(*grouping, *figures).where(sides.c.label.is_not(None)).group_by(*grouping)


def headline(counts: Relation, *by: str) -> Select:
    """documents, accuracy, macro_f1 and log_loss."""
    keys = [counts.c[name] for name in by]
    documents = total(counts.c.documents)
    figures = named(
        documents=documents, accuracy=_correct(counts) / documents, log_loss=sa.func.sum(counts.c.loss) / documents
    )
    overall = sa.select(*keys, *figures).group_by(*keys).subquery("overall")
    labels = by_label(counts, *by).subquery("by_label")
    keys = [labels.c[name] for name in by]
    macro = sa.select(*keys, sa.func.avg(labels.c.f1, type_=DOUBLE).label("macro_f1")).group_by(*keys).subquery("macro")
    same = sa.and_(sa.true(), *(macro.c[name] == overall.c[name] for name in by))
    return sa.select(overall, macro.c.macro_f1).join_from(overall, macro, same)


def _reliability(counts: Relation) -> Select:
    first_step = counts.c.step - counts.c.step % (_STEPS // BINS)
    documents = total(counts.c.documents)
    return sa.select(
        *named(
            min_probability=double(first_step) / _STEPS,
            documents=documents,
            probability=sa.func.sum(counts.c.probability) / documents,
            accuracy=_correct(counts) / documents,
        )
    ).group_by(first_step)


def _coverage(counts: Relation, summary: Relation) -> Select:
    percent = explode("thresholds", sa.select(sa.literal(_THRESHOLDS, INTEGERS).label("percent")), "percent")
    documents = total(counts.c.documents)
    return (
        sa.select(
            *named(
                min_probability=double(percent.c.percent) / 100,
                documents=documents,
                coverage=double(documents) / sa.func.max(summary.c.documents),
                accuracy=_correct(counts) / documents,
            )
        )
        .join_from(percent, counts, counts.c.step >= percent.c.percent * (_STEPS // 100))
        .join(summary, sa.true())
        .group_by(percent.c.percent)
    )


def _stacked(parts: Mapping[str, Select], columns: Mapping[str, SqlType]) -> Relation:
    """Each query's rows under its name, in `part`, with NULL for the columns that it lacks."""

    def padded(part: str, rows: Relation) -> Select:
        values = {name: sa.cast(rows.c.get(name, sa.null()), kind) for name, kind in columns.items()}
        return sa.select(*named(part=part, **values))

    return sa.union_all(*(padded(p, q.subquery(f"{p}_part")) for p, q in parts.items())).subquery("everything")


def _metrics(routine: Routine) -> None:
    """Every part of an evaluation in one result, from a tally that is given as an array for each column."""
    arrays = {name: routine.parameter(name, sa.ARRAY(kind)) for name, kind in TALLY.items()}
    routine.refuse(SourceError, (arrays["actual"].is_(None), "there is no labelled document to evaluate"))
    counts = sa.select(explode("given", sa.select(*named(**arrays)), *arrays)).cte("tally")
    summary, bins = headline(counts).cte("summary"), _reliability(counts).cte("reliability")
    gap = sa.func.sum(bins.c.documents * sa.func.abs(bins.c.accuracy - bins.c.probability)) / sa.func.sum(
        bins.c.documents
    )
    confusion = sa.select(
        counts.c.actual.label("label"), counts.c.predicted, total(counts.c.documents).label("documents")
    )
    parts = {
        "summary": sa.select(summary, sa.select(gap).scalar_subquery().label("calibration_error")),
        "labels": by_label(counts),
        "confusion": confusion.group_by(counts.c.actual, counts.c.predicted),
        "coverage": _coverage(counts, summary),
        "reliability": sa.select(bins),
    }

    everything = _stacked(parts, _COLUMNS)
    order = pick(everything, "part label predicted min_probability")
    routine.give(sa.select(everything).order_by(*(column.element for column in order)))


def _held_out_tally(routine: Routine) -> None:
    """The tally of the training documents, each scored without itself, how that was done, and so many suspects."""
    name, top = routine.parameter("model", TEXT), routine.parameter("suspects", INTEGER, 0)
    model = opening.for_scoring(routine, name)
    outcomes = sa.select(routine.rows_of(held_out._held_out, model=name)).cte("outcomes")
    suspects = held_out.suspects(outcomes, top)
    both = _stacked({"tally": tally(outcomes), "suspects": sa.select(suspects)}, TALLY | column_types(suspects))
    routine.give(sa.select(both, held_out.method(model).label("method")).order_by(both.c.place))
