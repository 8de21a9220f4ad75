"""The one write behind train, sync, forget, follow and import."""

import sqlalchemy as sa

from nbsql.errors import SettingError, SourceError
from nbsql.sql import changes, configuring, counting, labels, losses, opening, settling, stored_types, tables
from nbsql.sql.elements import (
    BOOLEAN,
    DOUBLE,
    INTEGER,
    TEXT,
    Expr,
    Record,
    Relation,
    all_but,
    bigint,
    count_if,
    either,
    explode,
    named,
    null,
    pick,
    scalar,
    sentence,
)
from nbsql.sql.routine import Routine, among
from nbsql.sql.tables import COUNTS, DOCUMENTS, LABELS, SUMS, rows_of
from nbsql.sql.terms import TOKENIZER_VERSION

LARGEST_COUNT = 10**9
_MANY_REMOVED = 10


def _check_terms(routine: Routine, options: Record) -> None:
    source = tables.source()
    given = explode("given", sa.select(source.c.position, *named(term=source.c.terms, n=source.c.counts)), "term", "n")
    wrong = sa.or_(sa.func.length(given.c.term) > changes.LONGEST_KEY, ~given.c.n.between(0, LARGEST_COUNT))
    problem = f" has a term of more than {changes.LONGEST_KEY} characters, or a count outside 0 to {LARGEST_COUNT:g}"
    message = sentence(options.position_name, " ", given.c.position, problem)
    routine.refuse_any(SourceError, sa.select(message.label("message")).where(wrong).order_by(given.c.position))


def _check_losses(routine: Routine, model: Record, tally: Record, options: Record) -> None:
    """Before any document is touched. `allow_shrink` says that the caller knows the source to be right."""
    with routine.when(sa.and_(tally.leaving > 0, options.allow_shrink.is_not(True))):
        with routine.when(options.verb == "sync"):
            asked = {"has_terms": options.has_terms, "retokenize": options.retokenize, "remaining": tally.remaining}
            loss = routine.call(losses._loss, model=model.model, **asked).words
            refusal = sentence(loss, ". If it is complete, allow that (--allow-shrink, or allow_shrink)")
            routine.warn((options.dry_run, sentence("This sync will be refused: ", refusal, ".")))
            routine.refuse(SourceError, (~options.dry_run, refusal))
        wipes = sa.and_(options.verb == "train", tally.removed >= _MANY_REMOVED, tally.remaining * 2 < model.documents)
        advice = " rows have no label, which would remove over half of the model. To remove documents, use forget"
        routine.refuse(SourceError, (wipes, sentence(tally.removed, advice)))


def _label_ids(routine: Routine, model: Record, changed: Relation) -> Relation:
    known = rows_of(LABELS, model.model_id)
    new = sa.select(changed.c.label).where(changed.c.label.is_not(None)).except_(sa.select(known.c.label))
    new_label = new.subquery("new").c.label
    last = scalar(sa.select(sa.func.coalesce(sa.func.max(known.c.label_id), -1)))
    new_id = sa.cast(last + sa.func.row_number().over(order_by=new_label), INTEGER)
    return routine.stage(
        "label_ids", sa.union_all(sa.select(known.c.label, known.c.label_id), sa.select(new_label, new_id))
    )


def _store_arriving(
    routine: Routine, model: Record, changed: Relation, label_ids: Relation, options: Record
) -> tuple[Relation, Relation]:
    """Tokenise and store the new documents. Gives them and their occurrences."""
    source, base = tables.source(), model.last_document_key
    texts = (
        sa.select(*pick(source, "position text terms counts"))
        .join_from(source, changed, changed.c.position == source.c.position)
        .where(changed.c.label.is_not(None))
        .subquery("texts")
    )
    found = routine.dialect.occurrences_in_bulk(texts, model, options.has_terms).subquery("found")
    stored = routine.dialect.stored_occurrences(model)
    occurrences = routine.insert_and_keep(
        "new_occurrences",
        routine.dialect.occurrence_table,
        sa.select(
            *pick(model, "model_id"), (base + found.c.position).label("document_key"), *all_but(found, "position")
        ),
        found_by=sa.select(stored).where(stored.c.document_key > base),
        batches=("changes", "source"),
    )
    arriving = (
        sa.select(
            *named(model_id=model.model_id, document_id=changed.c.id, document_key=base + changed.c.position),
            label_ids.c.label_id,
            *pick(changed, "weight digest"),
        )
        .join_from(changed, label_ids, label_ids.c.label == changed.c.label)
        .subquery("arriving")
    )
    measured = routine.stage("lengths", counting.lengths(occurrences))
    kept = rows_of(DOCUMENTS, model.model_id)
    documents = routine.insert_and_keep(
        "new_documents",
        DOCUMENTS,
        sa.select(arriving, bigint(sa.func.coalesce(measured.c.length, 0)).label("length")).outerjoin_from(
            arriving, measured, measured.c.document_key == arriving.c.document_key
        ),
        found_by=sa.select(kept).where(kept.c.document_key > base),
    )
    return documents, occurrences


def _merge_counts(routine: Routine, model: Record, delta: Relation) -> Record:
    """Add the delta to the counts. Gives by how many terms the vocabulary grew."""
    with routine.when(model.documents == 0):
        distinct = sa.select(delta.c.term).distinct().subquery("terms")
        routine.let("vocabulary", sa.select(sa.func.count().label("growth")).select_from(distinct))
        first = sa.select(*pick(model, "model_id"), delta, *named(selected=True))
        routine.insert(COUNTS, first.order_by(delta.c.term))
    with routine.otherwise():
        stored = COUNTS("stored")
        own = sa.select(stored).where(stored.c.model_id == model.model_id, among(stored.c.term, delta, "term"))
        old = own.subquery("old")
        both = sa.union_all(
            sa.select(delta.c.term, *named(before=0, change=delta.c.documents)),
            sa.select(old.c.term, old.c.documents, sa.literal(0)).where(old.c.term.in_(sa.select(delta.c.term))),
        ).subquery("both_sides")
        before, after = sa.func.sum(both.c.before), sa.func.sum(both.c.before + both.c.change)
        terms = sa.select(*named(was=before > 0, remains=after > 0)).group_by(both.c.term).subquery("terms")
        growth = routine.let(
            "vocabulary", sa.select((count_if(terms.c.remains) - count_if(terms.c.was)).label("growth"))
        )
        sums = {name: counting.added(name, (1, old), (1, delta)) for name in SUMS}
        routine.merge(
            COUNTS,
            sa.select(
                *pick(model, "model_id"),
                *pick(delta, "term label_id"),
                *sums.values(),
                *named(selected=sa.func.coalesce(old.c.selected, True), gone=sums["documents"].element == 0),
            ).outerjoin_from(delta, old, sa.and_(old.c.term == delta.c.term, old.c.label_id == delta.c.label_id)),
            among=lambda counts: sa.and_(counts.c.model_id == model.model_id, among(counts.c.term, delta, "term")),
        )
    return growth


def _merge_labels(
    routine: Routine, model: Record, label_ids: Relation, moved: Relation, delta: Relation, weighted: Expr
) -> None:
    def by_label(rows: Relation, sums: list[sa.Label[object]], name: str) -> Relation:
        return sa.select(rows.c.label_id, *sums).group_by(rows.c.label_id).subquery(name)

    old = rows_of(LABELS, model.model_id, "old")
    sizes = by_label(moved, counting.document_sums(moved, weighted), "sizes")
    lengths = by_label(delta, counting.occurrence_sums(delta), "lengths")
    sums = {name: counting.added(name, (1, old), (1, sizes if name in sizes.c else lengths)) for name in SUMS}
    routine.merge(
        LABELS,
        sa.select(
            *pick(model, "model_id"),
            *pick(label_ids, "label_id label"),
            *sums.values(),
            *named(absence=null(DOUBLE), gone=sums["documents"].element == 0),
        )
        .join_from(sizes, label_ids, label_ids.c.label_id == sizes.c.label_id)
        .outerjoin(lengths, lengths.c.label_id == sizes.c.label_id)
        .outerjoin(old, old.c.label_id == sizes.c.label_id),
        among=lambda stored: stored.c.model_id == model.model_id,
    )


def _apply(
    routine: Routine, model: Record, changed: Relation, leaving: Relation, tally: Record, options: Record
) -> None:
    def is_replaced(documents: Relation) -> Expr:
        id = documents.c.document_id
        return sa.and_(among(id, leaving, "id"), id.in_(sa.select(leaving.c.id)))

    with routine.when(tally.leaving > 0):
        routine.delete(DOCUMENTS, model.model_id, is_replaced)
    label_ids = _label_ids(routine, model, changed)
    arriving, new_occurrences = _store_arriving(routine, model, changed, label_ids, options)
    moved = sa.union_all(counting.signed(arriving), counting.signed(leaving, -1)).subquery("moved")

    def is_leaving(occurrences: Relation) -> Expr:
        key = occurrences.c.document_key
        return sa.and_(among(key, leaving, "document_key"), key.in_(sa.select(leaving.c.document_key)))

    with routine.when(tally.leaving == 0):
        added = counting.signed(arriving).subquery("added")
        delta = routine.stage("delta", counting.term_counts(added, new_occurrences, model, tally.weighted))
    with routine.otherwise():
        stored = routine.dialect.occurrence_table("stored")
        old_occurrences = sa.select(stored).where(stored.c.model_id == model.model_id, is_leaving(stored))
        both = sa.union_all(sa.select(new_occurrences), old_occurrences).subquery("moved_terms")
        net = counting.term_counts(moved, both, model, tally.weighted).subquery("net")
        # An edited text takes away and brings back mostly the same terms.
        routine.stage("delta", sa.select(net).where(sa.or_(*(net.c[name] != 0 for name in SUMS))))
        routine.delete(routine.dialect.occurrence_table, model.model_id, is_leaving)
    vocabulary = _merge_counts(routine, model, delta)
    _merge_labels(routine, model, label_ids, moved, delta, tally.weighted)
    routine.update(
        model.model_id,
        documents=tally.remaining,
        vocabulary_size=model.vocabulary_size + vocabulary.growth,
        last_document_key=model.last_document_key + tally.last_position,
        tokenizer_version=TOKENIZER_VERSION,
    )
    with routine.when(sa.and_(tally.leaving == model.documents, tally.arriving > 0)):
        routine.update(model.model_id, id_type=options.id_type, label_type=options.label_type)
    with routine.otherwise():
        stored_types.update(routine, model, options, changed, leaving)
    routine.dialect.counts_changed(routine, model, delta, tally)


def _write(routine: Routine) -> None:
    """Apply the staged source to a model, whole or not at all.

    `verb` is train, sync, replace, forget or import. `ids` is named, unaided or none.
    """
    name = routine.parameter("model", TEXT)
    options = Record(
        {
            **{p: routine.parameter(p, TEXT) for p in ("verb", "ids")},
            **{p: routine.parameter(p, TEXT, "text") for p in ("id_type", "label_type")},
            "position_name": routine.parameter("position_name", TEXT, "row"),
            **{p: routine.parameter(p, BOOLEAN, False) for p in ("has_terms", "allow_shrink")},
        }
    )
    settings = configuring.setting_parameters(routine)
    flags = {p: routine.parameter(p, BOOLEAN, None) for p in ("allow_repeats", "dry_run")}
    options = options.but(**{p: sa.func.coalesce(flag, False) for p, flag in flags.items()})
    options = options.but(is_whole=options.verb.in_(["sync", "replace"]))
    rows, figures = changes.survey(routine, options)
    with routine.when(options.has_terms):
        _check_terms(routine, options)
    asked = {"may_create": options.verb != "forget", "dry_run": options.dry_run}
    prepared = routine.call(configuring._prepare, model=name, **asked, **settings)
    options = options.but(retokenize=prepared.retokenize)
    model = routine.let("model", opening.model_named(name))
    # A dry run does not create the model.
    model = model.but(documents=sa.func.coalesce(model.documents, 0))
    source_labels = labels.respell(routine, model, rows, options)
    changes.identify(routine, model, rows, figures, options)
    changed, leaving = changes.compare(routine, model, rows, options)
    tally = changes.tally(routine, changed, leaving)
    tally = tally.but(
        mostly_new=tally.arriving >= model.documents, remaining=model.documents + tally.added - tally.removed
    )
    left_behind = sa.and_(options.retokenize, tally.leaving < model.documents)
    routine.refuse(SettingError, (left_behind, configuring.NEEDS_TEXT))
    _check_losses(routine, model, tally, options)
    moves = tally.arriving + tally.leaving > 0
    with routine.when(~options.dry_run):
        with routine.when(moves):
            _apply(routine, model, changed, leaving, tally, options)
        with routine.when(sa.or_(moves, prepared.changed)):
            reselect = sa.and_(prepared.changed, model.documents > 0)
            also = {"stated_priors": prepared.stated_priors, "mostly_new": tally.mostly_new}
            routine.call(settling._settle, model=name, reselect=reselect, **also)
        with routine.when(sa.or_(source_labels.new > 0, source_labels.known == 1, tally.leaving > 0)):
            routine.call(labels._warn_of_labels, model=name, any_new=source_labels.new > 0)
    is_idle = sa.and_(figures.labelled == 0, ~moves, options.verb != "forget", options.allow_shrink.is_not(True))
    routine.warn((is_idle, "The source has no labelled rows, so nothing was trained."))
    forgets = options.verb == "forget"
    ignored = either(forgets, figures.ids, figures.all_rows - figures.labelled) - tally.unlabelled
    routine.give(
        sa.select(
            *pick(tally, "added replaced"),
            *named(
                unchanged=figures.labelled - tally.arriving,
                removed=tally.removed,
                skipped=either(forgets, 0, ignored),
                not_found=either(forgets, ignored, 0),
                documents=tally.remaining,
            ),
        )
    )
