"""The one write behind train, sync, forget, follow and import."""

import sqlalchemy as sa

from nbsql.errors import SettingError, SourceError
from nbsql.sql.compiler.expressions import Record, either, message
from nbsql.sql.compiler.templates import query
from nbsql.sql.dialect import Routine
from nbsql.sql.model import label_sets, lookup
from nbsql.sql.training import (
    changes,
    configuration,
    feature_kinds,
    history,
    ids,
    labels,
    losses,
    sources,
    storage,
    totals,
)

_MANY_REMOVED = 10


def _check_losses(routine: Routine, model: Record, sizes: Record, options: Record) -> None:
    """Before any document is touched. `allow_shrink` says that the caller knows the source to be right."""
    with routine.when(sa.and_(sizes.leaving > 0, options.allow_shrink.is_not(True))):
        with routine.unless_few_rows(), routine.when(options.verb == "sync"):
            asked = options.only("has_terms", "retokenize")
            loss = routine.call(losses._loss, model=model.model, remaining=sizes.remaining, **asked).words
            refusal = t"{loss}. If it is complete, allow that (--allow-shrink, or allow_shrink)"
            with routine.when(loss.is_not(None)):
                routine.refuse(SourceError, (~options.dry_run, message(refusal)))
                routine.warn((options.dry_run, message(t"This sync will be refused: " + refusal + t".")))
        wipes = sa.and_(options.verb == "train", sizes.removed >= _MANY_REMOVED, sizes.remaining * 2 < model.documents)
        advice = "which would remove over half of the model. To remove documents, use forget"
        routine.refuse(SourceError, (wipes, message(t"{sizes.removed} rows have no label, {advice}")))


def _parameters(routine: Routine) -> tuple[Record, Record]:
    """The options, and the settings."""
    options = routine.parameters("model text, verb text, ids text").fields
    options |= routine.parameters("id_type text, label_type text", "text").fields
    options |= routine.parameters("position_name text", "row").fields
    options |= routine.parameters("has_terms boolean, allow_shrink boolean", False).fields
    settings = configuration.setting_parameters(routine)
    flags = routine.parameters("allow_repeats boolean, dry_run boolean", None).fields
    options |= {name: sa.func.coalesce(flag, False) for name, flag in flags.items()}
    return Record(options).but(is_whole=options["verb"].in_(["sync", "replace"])), settings


def _write(routine: Routine) -> None:
    """Apply the staged source to a model, whole or not at all. The verb is train, sync, replace, forget, import
    or follow. The ids are named, unaided (found by their column's name) or none."""
    options, settings = _parameters(routine)
    name, forgets = options.model, options.verb == "forget"
    incoming, source = sources.survey(routine, options)
    settings = settings.but(features=feature_kinds.settled(routine, name, settings.features))
    prepared = routine.call(
        configuration._prepare, model=name, may_create=~forgets, **settings.fields, dry_run=options.dry_run
    )
    options = options.but(retokenize=prepared.retokenize)
    model = lookup.stored(routine, name)
    # A dry run does not create the model.
    model = model.but(documents=sa.func.coalesce(model.documents, 0))
    is_multi = sa.func.coalesce(settings.multi_label, model.multi_label, False)
    several = message(t"{options.position_name} {source.several} has {label_sets.NEEDS_SETTING}")
    routine.refuse(SourceError, (source.several.is_not(None) & ~is_multi & (options.verb != "import"), several))
    source_labels = labels.respell(routine, model, incoming, options.verb)
    with routine.when(sa.or_(options.ids == "none", source.ids < source.identified)):
        identified = routine.rows_of(
            ids._with_ids,
            model=name,
            has_ids=options.ids != "none",
            position_name=options.position_name,
            labelled=source.labelled,
            is_whole=sa.or_(options.is_whole, options.retokenize),
            allow_repeats=options.allow_repeats,
        )
        routine.stage(incoming.name, query(sources.INCOMING, t"SELECT * FROM {identified}"))
    sizes = changes.compare(routine, model, incoming, options)
    routine.refuse(
        SettingError, (sa.and_(options.retokenize, sizes.leaving < model.documents), configuration.NEEDS_TEXT)
    )
    _check_losses(routine, model, sizes, options)
    moves = sizes.arriving + sizes.leaving > 0
    with routine.when(~options.dry_run):
        with routine.when(moves):
            what = options.only("model", "has_terms", "id_type", "label_type")
            routine.call(storage._store, **what, **sizes.only("arriving", "leaving", "last_position", "any_weighted"))
        is_stated = prepared.stated_priors | prepared.stated_costs
        with routine.when(prepared.changed | (moves & (is_stated | totals.depends_on_all_counts(model)))):
            reselect = sa.and_(prepared.changed, model.documents > 0)
            stated = prepared.only("stated_priors", "stated_costs")
            routine.call(totals._finish_write, model=name, reselect=reselect, **stated)
        with routine.when(prepared.changed | moves):
            counts = sizes.only("added", "replaced", "removed")
            routine.call(history._record, model=name, verb=options.verb, **counts)
        with routine.when(sa.or_(source_labels.new > 0, source_labels.known == 1, sizes.leaving > 0)):
            routine.call(labels._warn_of_labels, model=name, any_new=source_labels.new > 0)
    is_idle = sa.and_(source.labelled == 0, ~moves, ~forgets, options.allow_shrink.is_not(True))
    routine.warn((is_idle, "The source has no labelled rows, so nothing was trained."))
    routine.give_values(
        **sizes.only("added", "replaced"),
        unchanged=source.labelled - sizes.arriving,
        removed=sizes.removed,
        skipped=either(~forgets, source.all_rows - source.labelled - sizes.unlabelled, 0),
        not_found=either(forgets, source.ids - sizes.unlabelled, 0),
        documents=sizes.remaining,
    )
