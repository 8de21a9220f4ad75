"""Searching the settings by leave-one-out. Candidates race: all meet a small sample, and the best meet larger ones."""

from collections.abc import Callable
from typing import NamedTuple

import sqlalchemy as sa

from nbsql.errors import ModelError, SettingError
from nbsql.settings import METRICS
from nbsql.sql import (
    calibration,
    configuring,
    counting,
    evaluation,
    held_out,
    leave_one_out,
    opening,
    scoring,
    settling,
    tables,
    training,
    vocabulary,
    weights,
)
from nbsql.sql.elements import (
    BIGINT,
    DOUBLE,
    INTEGER,
    TEXT,
    Expr,
    Record,
    Relation,
    Select,
    SqlType,
    bigint,
    column_types,
    double,
    either,
    explode,
    greatest,
    least,
    named,
    null,
    pick,
    scalar,
    sentence,
    total,
)
from nbsql.sql.leave_one_out import LeftOut
from nbsql.sql.routine import Routine
from nbsql.sql.tables import COUNTS, DOCUMENTS, LABELS, MODELS, OCCURRENCES, rows_of
from nbsql.sql.weights import Counted

_WEIGHTINGS = ("count", "binary", "log")
_GRID = [
    *(("multinomial", "uniform", w, a) for w in _WEIGHTINGS for a in (1, 0.3, 0.1, 0.03, 0.01, 0.001)),
    *(("multinomial", "corpus", w, a) for w in _WEIGHTINGS for a in (0.1, 0.3, 1, 3, 10)),
    *(("complement", "uniform", w, a) for w in _WEIGHTINGS for a in (3, 1, 0.3, 0.1)),
    *(("bernoulli", "uniform", "count", a) for a in (1, 0.1, 0.01)),
]
"""The book's settings are first, since a tie goes to the earlier. Each is tried with fitted and uniform priors."""

_TEXT_GRID = [(1, "0", 1), (2, "0", 2), (2, "4", 6)]
"""ngrams, char_ngrams, and about how many times the occurrences of single words they make."""
_MOST_OCCURRENCES = 2 * 10**7
"""Longer terms are tried only where they would make no more occurrences than this."""

_ROUNDS = [(10**6, 1000), (4 * 10**6, 12), (16 * 10**6, 3)]
"""For each round, the (document, term, label) cells that a candidate may take, and how many candidates run."""
_LEAST_SAMPLE = 200

_FAMILY = "event_model smoothing weighting"
_TRIED = f"{_FAMILY} alpha priors ngrams char_ngrams"
_BOARD = {
    **{name: MODELS.columns[name] for name in _TRIED.split()},
    **{"text_place": INTEGER, "candidate": INTEGER, "documents": BIGINT},
    **dict.fromkeys(("accuracy", "macro_f1", "log_loss"), DOUBLE),
}


class _Corpus(NamedTuple):
    documents: Relation
    occurrences: Relation
    labels: Relation
    sample: Relation
    """The distinct documents, each with its `place` in the order of sampling."""


def _constants(name: str, rows: list[tuple[object, ...]], **columns: SqlType) -> Relation:
    """The rows as a relation, numbered in `place`."""
    lists = zip(columns.items(), zip(*rows, strict=True), strict=True)
    arrays = {column: sa.literal(list(values), sa.ARRAY(kind)) for (column, kind), values in lists}
    arrays["place"] = sa.literal(list(range(1, len(rows) + 1)), sa.ARRAY(INTEGER))
    return explode(name, sa.select(*named(**arrays)), *arrays)


def _candidates(model: Record, fixed: Record) -> Select:
    """The grid and the model's own settings, less what contradicts a setting that the caller has fixed."""
    grid = _constants("grid", [*_GRID], event_model=TEXT, smoothing=TEXT, weighting=TEXT, alpha=DOUBLE)
    allowed = (sa.func.coalesce(fixed.fields[name], grid.c[name]) == grid.c[name] for name in _FAMILY.split())
    both = sa.union_all(
        sa.select(*pick(grid, _FAMILY), sa.func.coalesce(fixed.alpha, grid.c.alpha).label("alpha"), grid.c.place).where(
            *allowed
        ),
        sa.select(*pick(model, f"{_FAMILY} alpha"), sa.literal(0)),
    ).subquery("wanted")
    settings = [both.c[name] for name in f"{_FAMILY} alpha".split()]
    return sa.select(*settings, sa.func.min(both.c.place).label("candidate")).group_by(*settings)


def _costs(routine: Routine, model: Record) -> Record:
    counts, labels = rows_of(COUNTS, model.model_id), rows_of(LABELS, model.model_id)
    terms = sa.select(*named(documents=total(counts.c.documents), labels=sa.func.count())).group_by(counts.c.term)
    each = terms.subquery("each_term")
    cells = sa.func.coalesce(sa.func.sum(double(each.c.documents) * each.c.labels), 0) / model.documents
    # A label's row in the ranking costs about as much as ten cells of the join.
    ranking = 10 * scalar(sa.select(sa.func.count()).select_from(labels))
    return routine.let("cost", sa.select(*named(cells=cells + ranking, occurrences=total(each.c.documents))))


def _stage_counts(
    routine: Routine, model: Record, corpus: _Corpus, needed: Relation, weightings: Select
) -> Callable[[Record], Counted]:
    """Stage the counts of the sample's terms under each weighting. Gives a way to pick those of one."""
    signed = counting.signed(corpus.documents).subquery("signed")
    key = model.model_id.label("model")
    weighted = routine.values("weights", given=sa.exists().where(corpus.documents.c.weight != 1)).given
    labels = (
        sa.select(key, *pick(corpus.labels, "label_id label"), *counting.document_sums(signed, weighted))
        .join_from(signed, corpus.labels, corpus.labels.c.label_id == signed.c.label_id)
        .group_by(corpus.labels.c.label_id, corpus.labels.c.label)
        .cte("label_sizes")
    )
    shape = weights.one_model(model)
    all_labels, all_counts = (
        routine.stage(name, _no_rows(column_types(query) | {"weighting": TEXT}))
        for name, query in (("trial_labels", shape.labels), ("trial_counts", shape.counts))
    )
    with routine.each("weighting", weightings) as each:
        trial = model.but(weighting=each.weighting, event_model=sa.literal("multinomial"))
        counts = routine.stage(
            "recounted", counting.term_counts(signed, corpus.occurrences, trial, weighted).add_columns(key)
        )
        *_, counted = vocabulary.derived(counts, labels, trial)
        in_sample = counted.only(lambda term: term.in_(sa.select(needed.c.term)))
        for stage, query in ((all_labels, counted.labels), (all_counts, in_sample.counts)):
            routine.append(stage, query.add_columns(each.weighting.label("weighting")))

    def under(settings: Record) -> Counted:
        labels, counts = (
            sa.select(rows).where(rows.c.weighting == settings.weighting) for rows in (all_labels, all_counts)
        )
        return Counted(labels, counts, settings)

    return under


def _no_rows(columns: dict[str, SqlType]) -> Select:
    return sa.select(*named(**{name: null(kind) for name, kind in columns.items()})).where(sa.false())


def _figures(routine: Routine, scored: Relation, metric: Expr) -> Relation:
    """Each candidate's metrics. Log loss means little before calibration, so it is measured after, when it decides."""
    with routine.when(metric == "log_loss"):
        kept = routine.stage("scores", sa.select(scored))
        fitted = calibration.fit(routine, kept)
        losses = routine.stage("losses", sa.select(fitted.c.candidate, fitted.c.loss))
        routine.stage("tally", _tally(kept))
    with routine.otherwise():
        routine.stage("losses", sa.select(*named(candidate=null(INTEGER), loss=null(DOUBLE))))
        tally = routine.stage("tally", _tally(scored))
    figures = evaluation.headline(tally, "candidate").subquery("figures")
    return (
        sa.select(*pick(figures, "candidate documents accuracy macro_f1"), losses.c.loss.label("log_loss"))
        .outerjoin_from(figures, losses, losses.c.candidate == figures.c.candidate)
        .subquery("measured")
    )


def _tally(scored: Relation) -> Select:
    outcomes = scoring.outcomes(scored, Record(settling.UNCALIBRATED), "candidate").subquery("outcomes")
    return evaluation.tally(outcomes, "candidate")


def _with_priors(scored: Relation, vary: Expr) -> Relation:
    """Each candidate twice: as number 2n with the priors that it was scored with, and as 2n + 1 with none."""
    options = _constants("options", [(0,), (1,)], uniform=INTEGER)
    return (
        sa.select(
            (2 * scored.c.candidate + options.c.uniform).label("candidate"),
            (scored.c.score - options.c.uniform * scored.c.log_prior).label("score"),
            *pick(scored, "position actual label length"),
        )
        .join_from(scored, options, sa.or_(options.c.uniform == 0, vary))
        .subquery("with_priors")
    )


def _best_first(board: Relation, metric: Expr) -> list[Expr]:
    merit = sa.case(
        (metric == "log_loss", -board.c.log_loss), (metric == "macro_f1", board.c.macro_f1), else_=board.c.accuracy
    )
    return [
        board.c.documents.desc(),
        sa.func.floor(merit * 1e9 + 0.5).desc().nulls_last(),
        board.c.text_place,
        board.c.candidate,
    ]


def _race(routine: Routine, model: Record, corpus: _Corpus, options: Record, board: Relation) -> None:
    """Run every round for one way of making terms, and add the results to the board."""

    def size(cells: Expr | int) -> Expr:
        return least(greatest(bigint(sa.func.floor(cells / options.cells)), _LEAST_SAMPLE), options.distinct)

    def first(count: Expr) -> Relation:
        return sa.select(corpus.sample).where(corpus.sample.c.place <= count).subquery("left_out")

    found = held_out.occurrences_of(first(size(_ROUNDS[-1][0])), corpus.occurrences)
    needed = routine.stage("sample_terms", sa.select(found))
    candidates = routine.stage("candidates", _candidates(model, options))
    counted = _stage_counts(routine, model, corpus, needed, sa.select(candidates.c.weighting).distinct())
    rounds = _constants("rounds", [*_ROUNDS], cells=BIGINT, runners=INTEGER)
    growing = sa.select(*named(documents=size(rounds.c.cells), runners=rounds.c.runners)).subquery("sized")
    plan = sa.select(growing.c.documents, sa.func.max(growing.c.runners).label("runners")).group_by(growing.c.documents)
    with routine.each("round", plan.order_by(growing.c.documents)) as round:
        standing = sa.func.row_number().over(order_by=_best_first(board, options.metric))
        so_far = sa.select(board.c.candidate, standing.label("place")).where(board.c.text_place == options.text_place)
        results = so_far.subquery("so_far")
        best = sa.func.min(results.c.place).nulls_last()
        entered = (
            sa.select(candidates, sa.func.row_number().over(order_by=best).label("standing"))
            .outerjoin_from(
                candidates, results, results.c.candidate - results.c.candidate % 2 == 2 * candidates.c.candidate
            )
            .group_by(*candidates.c)
            .subquery("entered")
        )
        runners = routine.stage("runners", sa.select(entered).where(entered.c.standing <= round.runners))
        with routine.each("family", sa.select(*pick(runners, _FAMILY)).distinct()) as family:
            trial = model.but(**family.fields, priors=either(options.vary_priors, "fitted", model.priors))
            in_family = sa.select(runners).where(*(runners.c[name] == value for name, value in family.fields.items()))
            members, documents = in_family.cte("members"), first(round.documents)
            left_out = LeftOut(documents, held_out.occurrences_of(documents, needed), counted(trial), members)
            scored = _with_priors(leave_one_out.scores(left_out, trial).subquery("scored"), options.vary_priors)
            figures = _figures(routine, scored, options.metric)
            uniform = figures.c.candidate % 2
            routine.append(
                board,
                sa.select(
                    *pick(runners, f"{_FAMILY} alpha"),
                    either(uniform == 1, "uniform", trial.priors).label("priors"),
                    *pick(options, "ngrams char_ngrams text_place"),
                    *pick(figures, "candidate documents accuracy macro_f1 log_loss"),
                ).join_from(figures, runners, 2 * runners.c.candidate == figures.c.candidate - uniform),
            )


def _ways_to_make_terms(model: Record, fixed: Record, has_text: Expr, occurrences: Expr) -> Select:
    grid = _constants("texts", [*_TEXT_GRID], ngrams=INTEGER, char_ngrams=TEXT, growth=INTEGER)
    others = sa.select(
        *(sa.func.coalesce(fixed.fields[name], grid.c[name]).label(name) for name in ("ngrams", "char_ngrams")),
        grid.c.place,
    ).where(has_text, grid.c.growth * occurrences <= _MOST_OCCURRENCES)
    both = sa.union_all(others, sa.select(model.ngrams, model.char_ngrams, sa.literal(0))).subquery("ways")
    ways = [both.c.ngrams, both.c.char_ngrams]
    return sa.select(*ways, sa.func.min(both.c.place).label("text_place")).group_by(*ways)


def _search(routine: Routine, model: Record, fixed: Record, metric: Expr, has_text: Expr) -> Relation:
    """Stage the results of every candidate. It works on its own copy of the corpus, and so needs no lock."""
    source = tables.source()
    labels = routine.stage("trial_names", sa.select(*pick(rows_of(LABELS, model.model_id), "label_id label")))
    with routine.when(has_text):
        weight = sa.func.coalesce(source.c.weight, 1)
        columns = named(
            document_key=source.c.position, label_id=labels.c.label_id, weight=weight, digest=source.c.digest
        )
        routine.stage(
            "trial_documents",
            sa.select(*columns).join_from(source, labels, labels.c.label == source.c.label).where(weight > 0),
        )
    with routine.otherwise():
        stored = rows_of(DOCUMENTS, model.model_id)
        documents = routine.stage("trial_documents", sa.select(*pick(stored, "document_key label_id weight digest")))
    sample = routine.stage("sample", held_out.each_text(documents))
    distinct = routine.let("distinct", sa.select(sa.func.count().label("documents")).select_from(sample)).documents
    routine.refuse(
        ModelError, (distinct < 2, sentence('model "', model.model, '" needs two different documents to tune'))
    )
    cost = _costs(routine, model)
    board = routine.stage("board", _no_rows(_BOARD))
    with routine.each("way", _ways_to_make_terms(model, fixed, has_text, cost.occurrences)) as way:
        with routine.when(has_text):
            settings = model.but(ngrams=way.ngrams, char_ngrams=way.char_ngrams)
            found = routine.dialect.occurrences(source, settings, sa.false()).subquery("found")
            made = sa.select(found.c.position.label("document_key"), *pick(found, "term count"))
            routine.stage("trial_occurrences", made, batches=("source",))
        with routine.otherwise():
            kept = sa.select(*pick(rows_of(OCCURRENCES, model.model_id), "document_key term count"))
            occurrences = routine.stage("trial_occurrences", kept)
        vary_priors = sa.and_(fixed.priors.is_(None), model.priors != "explicit")
        options = fixed.but(**way.fields, metric=metric, cells=cost.cells, distinct=distinct, vary_priors=vary_priors)
        _race(routine, model, _Corpus(documents, occurrences, labels, sample), options, board)
    return board


def _tune(routine: Routine) -> None:
    """Search, apply the best and calibrate. Gives the leaderboard.

    `ids` is given when the texts that were just trained are still staged, and the settings are those to hold fixed.
    """
    name, metric = routine.parameter("model", TEXT), routine.parameter("metric", TEXT)
    written = {p: routine.parameter(p, TEXT, None) for p in ("ids", "id_type", "label_type")}
    fixed = Record(configuring.setting_parameters(routine))
    unknown = sentence(f"metric must be one of {', '.join(METRICS)}, not ", sa.func.coalesce(metric, "NULL"))
    routine.refuse(SettingError, (sa.func.coalesce(metric, "").not_in(METRICS), unknown))
    model = opening.for_scoring(routine, name)
    text = routine.values("text", whole=False)
    with routine.when(written["ids"].is_not(None)):
        source = tables.source()
        trained = sa.and_(sa.func.trim(source.c.label) != "", sa.func.coalesce(source.c.weight, 1) > 0)
        documents = either(written["ids"] == "none", sa.func.count(), sa.func.count(source.c.id.distinct()))
        routine.let("text", sa.select((documents == model.documents).label("whole")).where(trained))
    board = _search(routine, model, fixed, metric, text.whole)
    last_round = sa.func.max(board.c.documents).over(partition_by=[board.c.text_place, board.c.candidate])
    rounds = sa.select(board, last_round.label("last_round")).subquery("rounds")
    rank = sa.cast(sa.func.row_number().over(order_by=_best_first(rounds, metric)), INTEGER).label("rank")
    leaderboard = routine.stage(
        "leaderboard",
        sa.select(rank, *pick(rounds, f"{_TRIED} accuracy macro_f1 log_loss documents")).where(
            rounds.c.documents == rounds.c.last_round
        ),
    )
    winner = routine.let("winner", sa.select(*pick(leaderboard, _TRIED)).where(leaderboard.c.rank == 1))
    best = winner.but(priors=sa.func.nullif(winner.priors, "explicit")).fields
    with routine.when(sa.and_(winner.ngrams == model.ngrams, winner.char_ngrams == model.char_ngrams)):
        routine.call(configuring.configure, model=name, **best)
    with routine.otherwise():
        routine.call(training._write, model=name, verb="train", **written, **best)
    routine.call(calibration.calibrate, model=name)
    routine.give(sa.select(leaderboard).order_by(leaderboard.c.rank))


def tune(routine: Routine) -> None:
    """Search the settings by leave-one-out, apply the best and calibrate. Gives the leaderboard."""
    name, metric = routine.parameter("model", TEXT), routine.parameter("metric", TEXT, "accuracy")
    leaderboard = routine.rows_of(_tune, model=name, metric=metric)
    routine.give(sa.select(leaderboard).order_by(leaderboard.c.rank))
