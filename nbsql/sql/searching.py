"""Searching the settings by leave-one-out. Candidates race: all meet a small sample, and the best meet larger ones."""

from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import sqlalchemy as sa

from nbsql.errors import ModelError
from nbsql.sql import (
    calibration,
    counting,
    evaluation,
    held_out,
    leave_one_out,
    tables,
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
    in_byte_order,
    least,
    named,
    no_rows,
    pick,
    scalar,
    sentence,
    total,
)
from nbsql.sql.leave_one_out import LeftOut
from nbsql.sql.routine import Routine
from nbsql.sql.tables import COUNTS, DOCUMENTS, LABELS, MODELS, rows_of
from nbsql.sql.weights import Counted

_WEIGHTINGS = ("count", "binary", "log")
_GRID = [
    *(("multinomial", "uniform", w, a) for w in _WEIGHTINGS for a in (1, 0.3, 0.1, 0.03, 0.01, 0.001)),
    *(("multinomial", "corpus", w, a) for w in _WEIGHTINGS for a in (0.1, 0.3, 1, 3, 10, 30)),
    *(("complement", "uniform", w, a) for w in _WEIGHTINGS for a in (3, 1, 0.3, 0.1)),
    *(("bernoulli", "uniform", "count", a) for a in (1, 0.1, 0.01)),
]
"""The book's settings are first, since a tie goes to the earlier. Each is tried with fitted and uniform priors."""
_LARGEST_FAMILY = max(Counter(each[:3] for each in _GRID).values()) + 1
"""Of candidates that differ only in alpha, the model's own among them."""

_TEXT_GRID = [(1, "0", 1, 10**9), (2, "0", 2, 10**9), (2, "4", 6, 40)]
"""ngrams, char_ngrams, about how many times the occurrences of words they make, and the most terms that a document
may have on average. Pieces of words are for short texts, where a whole word is often unseen."""
_MOST_OCCURRENCES = 2 * 10**7
"""Longer terms are tried only where they would make no more occurrences than this."""

_ROUNDS = [(10**6, 1000, 12), (4 * 10**6, 12, 6), (16 * 10**6, 3, 3)]
"""The (document, term, label) cells that a candidate may take, and how many run with the model's terms and others."""
_WIDEST_SCORE, _STEPS, _MOST_LABELS = 2.0**20, 2**21, 2**20
_LEAST_SAMPLE = 400

_FAMILY = "event_model smoothing weighting"
TRIED = f"{_FAMILY} alpha priors ngrams char_ngrams"
_BOARD = {
    **{name: MODELS.columns[name] for name in TRIED.split()},
    **{"text_place": INTEGER, "candidate": INTEGER, "documents": BIGINT},
    **dict.fromkeys(("accuracy", "macro_f1", "log_loss"), DOUBLE),
}


class _Corpus(NamedTuple):
    documents: Relation
    occurrences: Relation
    labels: Relation
    sample: Relation
    """The distinct documents, each with its `place` in the order of sampling."""
    weighted: Expr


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
    key, weighted = model.model_id.label("model"), corpus.weighted
    labels = (
        sa.select(key, *pick(corpus.labels, "label_id label"), *counting.document_sums(signed, weighted))
        .join_from(signed, corpus.labels, corpus.labels.c.label_id == signed.c.label_id)
        .group_by(corpus.labels.c.label_id, corpus.labels.c.label)
        .cte("label_sizes")
    )
    shape = weights.one_model(model)
    all_labels, all_counts = (
        routine.stage(name, no_rows(column_types(query) | {"weighting": TEXT}))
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


def _figures(routine: Routine, scored: Relation, options: Record) -> Relation:
    """Each candidate's metrics: as number 2n with the priors that it was scored with, and as 2n + 1 with none."""
    priors = _constants("priors", [(0,), (1,)], uniform=INTEGER)
    tried = sa.or_(priors.c.uniform == 0, options.vary_priors)

    def number(rows: Relation) -> sa.Label[int]:
        return (2 * rows.c.candidate + priors.c.uniform).label("candidate")

    def tally(rows: Relation) -> Select:
        # The score and the label in one number, so that a plain minimum finds the winner with no sort.
        def winner(score: Expr) -> Expr:
            steps = bigint(sa.func.floor(least(greatest(-score, -_WIDEST_SCORE), _WIDEST_SCORE) * _STEPS + 0.5))
            return sa.func.min((steps + int(_WIDEST_SCORE * _STEPS)) * _MOST_LABELS + rows.c.label_id) % _MOST_LABELS

        keys = [rows.c.candidate, rows.c.position, rows.c.actual_id]
        winners = named(fitted=winner(rows.c.score), uniform=winner(rows.c.score - rows.c.log_prior))
        each = sa.select(*keys, *winners).group_by(*keys).subquery("winners")
        predicted = either(priors.c.uniform == 1, each.c.uniform, each.c.fitted)
        outcomes = sa.select(number(each), *named(actual=bigint(each.c.actual_id), predicted=predicted))
        listed = outcomes.join_from(each, priors, tried).subquery("outcomes")
        return sa.select(listed, *named(documents=sa.func.count(), loss=double(0))).group_by(*listed.c)

    # Log loss means little before calibration, so it is measured after, and only when it decides.
    with routine.when(options.metric == "log_loss"):
        kept = routine.stage("scores", sa.select(scored))
        score = (kept.c.score - priors.c.uniform * kept.c.log_prior).label("score")
        both = sa.select(number(kept), score, *pick(kept, "position actual label length")).join_from(
            kept, priors, tried
        )
        fitted = calibration.fit(routine, both.subquery("with_priors"))
        losses = routine.stage("losses", sa.select(fitted.c.candidate, fitted.c.loss))
        routine.stage("tally", tally(kept))
    with routine.otherwise():
        routine.stage("losses", no_rows({"candidate": INTEGER, "loss": DOUBLE}))
        counts = routine.stage("tally", tally(scored))
    figures = evaluation.headline(counts, "candidate").subquery("figures")
    return (
        sa.select(*pick(figures, "candidate documents accuracy macro_f1"), losses.c.loss.label("log_loss"))
        .outerjoin_from(figures, losses, losses.c.candidate == figures.c.candidate)
        .subquery("measured")
    )


def best_first(board: Relation, metric: Expr) -> list[Expr]:
    merit = sa.case(
        (metric == "log_loss", -board.c.log_loss), (metric == "macro_f1", board.c.macro_f1), else_=board.c.accuracy
    )
    return [
        board.c.documents.desc(),
        sa.func.floor(merit * 1e9 + 0.5).desc().nulls_last(),
        board.c.text_place,
        board.c.candidate,
    ]


def _side_by_side(routine: Routine, members: Relation) -> list[list[Expr]]:
    """A family's alphas and their candidates' numbers, as variables. Those past the last are NULL."""
    placed = sa.select(members, sa.func.row_number().over(order_by=members.c.candidate).label("place")).subquery(
        "placed"
    )
    names, places = ("alpha", "candidate"), range(1, _LARGEST_FAMILY + 1)
    columns = {f"{name}{i}": sa.func.max(either(placed.c.place == i, placed.c[name])) for name in names for i in places}
    spread = routine.let("members", sa.select(*named(**columns)))
    return [[spread.fields[f"{name}{i}"] for i in places] for name in names]


def _race(routine: Routine, model: Record, corpus: _Corpus, options: Record, board: Relation) -> None:
    """Run every round for one way of making terms, and add the results to the board."""

    def size(cells: Expr | int) -> Expr:
        return least(greatest(bigint(sa.func.floor(cells / options.cells)), _LEAST_SAMPLE), options.distinct)

    def first(count: Expr) -> Relation:
        return sa.select(corpus.sample).where(corpus.sample.c.place <= count).subquery("left_out")

    found = held_out.occurrences_of(first(size(_ROUNDS[-1][0])), corpus.occurrences)
    needed = routine.stage("sample_terms", sa.select(found))

    def leading(candidates: Relation, count: Expr) -> Select:
        """By the results for these terms or, until there are some, by those for other terms."""
        order = [board.c.text_place != options.text_place, *best_first(board, options.metric)]
        results = sa.select(board.c.candidate, sa.func.row_number().over(order_by=order).label("place")).subquery(
            "so_far"
        )
        same = results.c.candidate - results.c.candidate % 2 == 2 * candidates.c.candidate
        standing = sa.func.row_number().over(order_by=sa.func.min(results.c.place).nulls_last())
        entered = sa.select(candidates, standing.label("standing")).outerjoin_from(candidates, results, same)
        ranked = entered.group_by(*candidates.c).subquery("entered")
        return sa.select(*pick(ranked, f"{_FAMILY} alpha candidate")).where(ranked.c.standing <= count)

    own_terms = options.text_place == 0
    everyone = _candidates(model, options).subquery("everyone")
    candidates = routine.stage("candidates", leading(everyone, either(own_terms, *_ROUNDS[0][1:])))
    counted = _stage_counts(routine, model, corpus, needed, sa.select(candidates.c.weighting).distinct())
    rounds = _constants("rounds", [*_ROUNDS], cells=BIGINT, own=INTEGER, other=INTEGER)
    sizes = named(documents=size(rounds.c.cells), runners=either(own_terms, rounds.c.own, rounds.c.other))
    growing = sa.select(*sizes).subquery("sized")
    plan = sa.select(growing.c.documents, sa.func.max(growing.c.runners).label("runners")).group_by(growing.c.documents)
    with routine.each("round", plan.order_by(growing.c.documents)) as round:
        runners = routine.stage("runners", leading(candidates, round.runners))
        with routine.each("family", sa.select(*pick(runners, _FAMILY)).distinct()) as family:
            trial = model.but(**family.fields, priors=either(options.vary_priors, "fitted", model.priors))
            in_family = sa.select(runners).where(*(runners.c[name] == value for name, value in family.fields.items()))
            members, documents = _side_by_side(routine, in_family.subquery("members")), first(round.documents)
            occurrences = held_out.occurrences_of(documents, needed)
            left_out = LeftOut(documents, occurrences, counted(trial), corpus.weighted, *members)
            figures = _figures(routine, leave_one_out.scores(left_out, trial).subquery("scored"), options)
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
    grid = _constants("texts", [*_TEXT_GRID], ngrams=INTEGER, char_ngrams=TEXT, growth=INTEGER, longest=INTEGER)
    # A model that has longer terms already has grown by about as much as the entry for them says.
    words = double(occurrences) / sa.case((model.char_ngrams != "0", 6), (model.ngrams > 1, 2), else_=1)
    others = sa.select(
        *(sa.func.coalesce(fixed.fields[name], grid.c[name]).label(name) for name in ("ngrams", "char_ngrams")),
        grid.c.place,
    ).where(has_text, grid.c.growth * words <= _MOST_OCCURRENCES, words / model.documents <= grid.c.longest)
    both = sa.union_all(others, sa.select(model.ngrams, model.char_ngrams, sa.literal(0))).subquery("ways")
    ways = [both.c.ngrams, both.c.char_ngrams]
    place = sa.func.min(both.c.place).label("text_place")
    return sa.select(*ways, place).group_by(*ways).order_by(place)


def search(routine: Routine, model: Record, fixed: Record, metric: Expr, has_text: Expr) -> Relation:
    """Stage the results of every candidate. It works on its own copy of the corpus, and so needs no lock."""
    source = tables.source()
    own = rows_of(LABELS, model.model_id)
    # Numbered in code-point order, so that the least number wins a tie.
    in_order = sa.cast(sa.func.row_number().over(order_by=own.c.label), INTEGER)
    labels = routine.stage("trial_names", sa.select(own.c.label, *named(label_id=in_order, stored_id=own.c.label_id)))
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
        documents = routine.stage(
            "trial_documents",
            sa.select(stored.c.document_key, labels.c.label_id, *pick(stored, "weight digest")).join_from(
                stored, labels, labels.c.stored_id == stored.c.label_id
            ),
        )
    sample = routine.stage("sample", held_out.each_text(documents))
    distinct = routine.let("distinct", sa.select(sa.func.count().label("documents")).select_from(sample)).documents
    routine.refuse(
        ModelError, (distinct < 2, sentence('model "', model.model, '" needs two different documents to tune'))
    )
    cost, weighted = _costs(routine, model), counting.any_weighted(routine, documents)
    board = routine.stage("board", no_rows(_BOARD))
    with routine.each("way", _ways_to_make_terms(model, fixed, has_text, cost.occurrences)) as way:
        with routine.when(has_text):
            settings = model.but(ngrams=way.ngrams, char_ngrams=way.char_ngrams)
            found = tables.by_term(routine.dialect.occurrences_in_bulk(source, settings, sa.false()).subquery("found"))
            made = sa.select(
                *named(document_key=found.c.position, term=in_byte_order(found.c.term), count=found.c["count"])
            )
            routine.stage("trial_occurrences", made, batches=("source",))
        with routine.otherwise():
            kept = sa.select(
                *pick(tables.by_term(routine.dialect.stored_occurrences(model)), "document_key term count")
            )
            occurrences = routine.stage("trial_occurrences", kept)
        vary_priors = sa.and_(fixed.priors.is_(None), model.priors != "explicit")
        options = fixed.but(**way.fields, metric=metric, cells=cost.cells, distinct=distinct, vary_priors=vary_priors)
        _race(routine, model, _Corpus(documents, occurrences, labels, sample, weighted), options, board)
    return board
