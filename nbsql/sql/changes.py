"""What a source asks of a model: its rows are checked, given ids, and compared with the trained documents."""

import sqlalchemy as sa

from nbsql.errors import SourceError
from nbsql.sql import tables
from nbsql.sql.elements import (
    BIGINT,
    TEXT,
    Expr,
    Record,
    Relation,
    Select,
    Spelled,
    bigint,
    count_if,
    digest,
    either,
    named,
    pick,
    scalar,
    sentence,
    total,
)
from nbsql.sql.routine import Routine, among
from nbsql.sql.tables import DOCUMENTS, LABELS, rows_of

LONGEST_KEY = 500
"""In characters, for an id, a label or a caller's term: four bytes each still fit an index entry."""
WEIGHTS = (1e-9, 1e9)
_LARGE_SOURCE = 200

_CONTENT = "label weight digest"


def survey(routine: Routine, options: Record) -> tuple[Relation, Record]:
    """Refuse a source that cannot be right. Gives its rows, staged without their text, and figures about them."""
    source = tables.source()
    weight = sa.func.coalesce(source.c.weight, 1)
    # A blank label, or a weight of 0, says that the row is not a training document.
    label = either(sa.and_(sa.func.trim(source.c.label) != "", weight != 0), source.c.label)
    size = sa.func.coalesce(
        Spelled("bytes", BIGINT, source.c.text), 8 * Spelled("cardinality", BIGINT, source.c.terms), 0
    )
    content = named(label=label, weight=weight, digest=source.c.digest, size=size)
    rows = routine.stage("incoming", sa.select(*pick(source, "position id"), *content), batches=("source",))

    def first(condition: Expr) -> Expr:
        return sa.func.min(rows.c.position).filter(condition)

    figures = routine.let(
        "source",
        sa.select(
            *named(
                all_rows=sa.func.count(),
                labelled=sa.func.count(rows.c.label),
                labels=sa.func.count(rows.c.label.distinct()),
                ids=sa.func.count(rows.c.id.distinct()),
                identified=sa.func.count(rows.c.id),
                no_id=first(sa.and_(rows.c.id.is_(None), options.ids != "none", options.verb != "forget")),
                long_id=first(sa.func.length(rows.c.id) > LONGEST_KEY),
                long_label=first(sa.func.length(rows.c.label) > LONGEST_KEY),
                bad_weight=first(sa.and_(rows.c.weight != 0, ~rows.c.weight.between(*WEIGHTS))),
            )
        ),
    )

    def at(position: Expr, *problem: str) -> tuple[Expr, Expr]:
        return position.is_not(None), sentence(options.position_name, " ", position, *problem)

    swapped = "are the label and text columns swapped?"
    routine.refuse(
        SourceError,
        (
            sa.and_(options.verb == "replace", figures.labelled == 0),
            "the source has no labelled rows to replace the model",
        ),
        at(figures.no_id, " has no id"),
        (
            sa.and_(
                options.verb != "import", figures.labelled >= _LARGE_SOURCE, figures.labels * 10 > figures.labelled * 8
            ),
            sentence(figures.labelled, " rows have ", figures.labels, f" different labels: {swapped}"),
        ),
        at(figures.long_id, f" has an id of more than {LONGEST_KEY} characters"),
        at(figures.long_label, f" has a label of more than {LONGEST_KEY} characters: {swapped}"),
        at(figures.bad_weight, " has a weight that is not 0 or a number from {:g} to {:g}".format(*WEIGHTS)),
    )
    return rows, figures


def _stored(model: Record) -> Relation:
    documents, labels = rows_of(DOCUMENTS, model.model_id), rows_of(LABELS, model.model_id)
    same_label = labels.c.label_id == documents.c.label_id
    return sa.select(documents, labels.c.label).join_from(documents, labels, same_label).subquery("trained")


def _same_content(left: Relation, right: Relation) -> Expr:
    return sa.and_(*(left.c[name] == right.c[name] for name in _CONTENT.split()))


def _fingerprint(rows: Relation) -> Select:
    """The same for the same documents in any order."""
    salt = digest(sentence(rows.c.label, " ", bigint(sa.func.floor(rows.c.weight * 1e9 + 0.5))))
    kinds = sa.select(rows.c.label, rows.c.weight).where(rows.c.label.is_not(None))
    # Two halves, since a sum of whole digests would overflow.
    halves = named(low=total(rows.c.digest % 2**30), high=total(Spelled("shift_right", BIGINT, rows.c.digest, 30)))
    groups = kinds.add_columns(salt.label("salt"), *halves).group_by(rows.c.label, rows.c.weight).subquery("kinds")
    each = digest(sentence(groups.c.salt, " ", groups.c.low, " ", groups.c.high))
    return sa.select(sa.cast(sa.func.sum(sa.cast(each, sa.DECIMAL(38, 0))), TEXT))


def _prefix(fingerprint: Expr) -> Expr:
    return sa.func.substr(Spelled("md5", TEXT, sa.func.coalesce(fingerprint, "")), 1, 12, type_=TEXT)


def _with_ids(rows: Relation, id: Expr) -> Select:
    return sa.select(rows.c.position, id.label("id"), *pick(rows, f"{_CONTENT} size"))


def _distinct_ids(routine: Routine, rows: Relation, options: Record) -> Select:
    """A row that is repeated whole counts once."""
    order = {"partition_by": rows.c.id, "order_by": rows.c.position}
    firsts = {f"first_{n}": sa.func.first_value(rows.c[n]).over(**order) for n in f"position {_CONTENT}".split()}  # type: ignore[arg-type]
    repeats = sa.select(rows, *named(**firsts)).where(rows.c.id.is_not(None)).subquery("repeats")
    differs = sa.or_(*(repeats.c[n].is_distinct_from(repeats.c[f"first_{n}"]) for n in _CONTENT.split()))
    where = options.position_name
    message = sentence(
        where, " ", repeats.c.position, ' repeats the id "', repeats.c.id, '" of ', where, " ", repeats.c.first_position
    )
    routine.refuse_any(
        SourceError,
        sa.select(sentence(message, " with different content").label("message"))
        .where(differs)
        .order_by(repeats.c.position),
    )
    return _with_ids(repeats, repeats.c.id).where(repeats.c.position == repeats.c.first_position)


def _ids_by_content(rows: Relation, model: Record, prefix: Expr) -> Select:
    """With no ids, a row is the trained document that has the same content, copy for copy."""

    def numbered(relation: Relation, order: str, name: str) -> Relation:
        content = [relation.c[column] for column in _CONTENT.split()]
        copy = sa.func.row_number().over(partition_by=content, order_by=relation.c[order])
        return sa.select(relation, copy.label("copy")).where(relation.c.label.is_not(None)).subquery(name)

    new, old = numbered(rows, "position", "new"), numbered(_stored(model), "document_key", "old")
    id = sa.func.coalesce(old.c.document_id, sentence(prefix, "-", new.c.position))
    return _with_ids(new, id).outerjoin_from(new, old, sa.and_(_same_content(new, old), old.c.copy == new.c.copy))


def _refuse_repeats(routine: Routine, model: Record, rows: Relation, figures: Record) -> None:
    """Rows with no ids cannot replace documents, so an edited or resampled copy of a source would double them."""

    def copies(name: str, relation: Relation, condition: Expr) -> Relation:
        counted = sa.select(relation.c.digest, sa.func.count().label("copies")).where(condition)
        return counted.group_by(relation.c.digest).subquery(name)

    stored = DOCUMENTS("stored")
    new = copies("new", rows, rows.c.label.is_not(None))
    old = copies("old", stored, sa.and_(stored.c.model_id == model.model_id, among(stored.c.digest, rows, "digest")))
    repeats = total(new.c.copies)
    message = sentence(
        *(repeats, " of the ", figures.labelled, " rows have a text that is in the model already"),
        ", and with no ids they would count twice. If the source is all that the model should hold, use sync or "
        "--replace (replace). To add the rows all the same, use --allow-repeats (allow_repeats)",
    )
    # A text that the model has far more often than the source is just a common one, as in a stream of small batches.
    same = sa.and_(new.c.digest == old.c.digest, old.c.copies <= 2 * new.c.copies)
    most = either(repeats * 2 > figures.labelled, message).label("message")
    routine.refuse_any(SourceError, sa.select(most).join_from(new, old, same))


def identify(routine: Routine, model: Record, rows: Relation, figures: Record, options: Record) -> None:
    """Leave in the stage only rows that may change the model, each with an id of its own."""

    def keep(query: Select) -> None:
        routine.stage(rows.name, sa.select(routine.stage("identified", query)))

    with routine.when(figures.ids < figures.identified):
        keep(_distinct_ids(routine, rows, options))
    with routine.when(options.ids == "none"):
        whole = routine.values("whole", fingerprint=scalar(_fingerprint(rows))).fingerprint
        # The version keeps new ids apart from those that the same rows were given before.
        unused = _prefix(sentence(whole, model.version))
        with routine.when(sa.and_(model.documents > 0, sa.or_(options.is_whole, options.retokenize))):
            keep(_ids_by_content(rows, model, unused))
        with routine.otherwise():
            always_new = sa.and_(model.documents > 0, sa.or_(options.allow_repeats, figures.labelled == 1))
            prefix = routine.values("made", prefix=either(always_new, unused, _prefix(whole))).prefix
            before = routine.values("before", trained=False)
            with routine.when(sa.and_(model.documents > 0, ~always_new)):
                id = rows_of(DOCUMENTS, model.model_id).c.document_id
                routine.values(
                    "before", trained=sa.exists().where(id > sentence(prefix, "-"), id < sentence(prefix, "."))
                )
                with routine.when(sa.and_(~before.trained, model.documents == figures.labelled)):
                    routine.values("before", trained=scalar(_fingerprint(_stored(model))) == whole)
                with routine.when(~before.trained):
                    _refuse_repeats(routine, model, rows, figures)
            new = sa.and_(rows.c.label.is_not(None), ~before.trained)
            keep(_with_ids(rows, sentence(prefix, "-", rows.c.position)).where(new))


def compare(routine: Routine, model: Record, incoming: Relation, options: Record) -> tuple[Relation, Relation]:
    """Stage the documents to be stored, and those that they replace or that are to be removed."""
    documents, labels = DOCUMENTS(), rows_of(LABELS, model.model_id)
    trained = (
        sa.select(documents, labels.c.label)
        .join_from(documents, labels, labels.c.label_id == documents.c.label_id)
        .where(documents.c.model_id == model.model_id, among(documents.c.document_id, incoming, "id"))
        .subquery("trained")
    )
    same = sa.func.coalesce(_same_content(incoming, trained), False)
    changes = routine.stage(
        "changes",
        sa.select(
            incoming,
            *named(old_key=trained.c.document_key, old_label_id=trained.c.label_id, old_weight=trained.c.weight),
            same.label("same"),
        )
        .outerjoin_from(incoming, trained, trained.c.document_id == incoming.c.id)
        .where(sa.or_(~same, options.retokenize), sa.or_(incoming.c.label.is_not(None), trained.c.label.is_not(None))),
    )
    with routine.when(sa.and_(options.ids == "unaided", options.verb == "train", model.documents > 0)):
        clash = sentence(
            *(options.position_name, " ", changes.c.position, ' has the id "', changes.c.id),
            '" of a trained document with other content. To replace such documents, name the id column (--id id, or'
            ' id="id"); to add the rows as new ones, leave their ids out (--no-ids, or id=False)',
        )
        clashes = sa.select(clash.label("message")).where(changes.c.old_key.is_not(None), ~changes.c.same)
        routine.refuse_any(SourceError, clashes.order_by(changes.c.position))
    replaced = sa.select(
        *named(
            document_key=changes.c.old_key,
            id=changes.c.id,
            label_id=changes.c.old_label_id,
            weight=changes.c.old_weight,
        )
    ).where(changes.c.old_key.is_not(None))
    stored = rows_of(DOCUMENTS, model.model_id)
    dropped = sa.select(stored.c.document_key, stored.c.document_id, stored.c.label_id, stored.c.weight).where(
        options.is_whole, ~sa.exists().where(incoming.c.id == stored.c.document_id)
    )
    return changes, routine.stage("leaving", sa.union_all(replaced, dropped))


def tally(routine: Routine, changes: Relation, leaving: Relation) -> Record:
    arriving = changes.c.label.is_not(None)
    replaced = count_if(sa.and_(arriving, changes.c.old_key.is_not(None)))
    gone = scalar(sa.select(sa.func.count()).select_from(leaving))
    weighted = sa.or_(count_if(changes.c.weight != 1) > 0, sa.exists().where(leaving.c.weight != 1))
    return routine.let(
        "tally",
        sa.select(
            *named(
                arriving=count_if(arriving),
                leaving=gone,
                added=count_if(arriving) - replaced,
                replaced=replaced,
                removed=gone - replaced,
                unlabelled=count_if(~arriving),
                weighted=weighted,
                last_position=sa.func.coalesce(sa.func.max(changes.c.position), 0),
            )
        ),
    )
