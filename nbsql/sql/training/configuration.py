"""Creating a model, and checking and changing its settings."""

import re
from importlib.resources import files
from string.templatelib import Template

import sqlalchemy as sa

from nbsql.errors import ModelError, SettingError
from nbsql.settings import SETTINGS, Setting
from nbsql.sql.compiler.expressions import (
    BOOLEAN,
    DOUBLE,
    DOUBLES,
    INTEGER,
    TEXT,
    TEXTS,
    Expr,
    Record,
    Spelled,
    Sql,
    column,
    either,
    exists,
    matches,
    message,
)
from nbsql.sql.compiler.templates import row
from nbsql.sql.dialect import Routine
from nbsql.sql.model import blend, label_sets, lookup, tokeniser
from nbsql.sql.model.tables import CALIBRATION, COSTS, LABELS, MODELS, TAGGING
from nbsql.sql.training import costs, history, totals

LONGEST_NAME = 200

_TYPES = {str: TEXT, float: DOUBLE, int: INTEGER, bool: BOOLEAN}
_KEY = r'\s*"([^"\\\x01-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"\s*:'
_PAIR = rf"{_KEY}\s*-?(0|[1-9][0-9]*)([.][0-9]+)?([eE][-+]?[0-9][0-9]?)?\s*"
_NUMBERS = rf"\s*[{{]{_PAIR}(,{_PAIR})*[}}]\s*"
_OBJECT_OF_OBJECTS = rf"^(none|\s*[{{]({_KEY}{_NUMBERS}(,{_KEY}{_NUMBERS})*)?[}}]\s*)$"
_NAME_OF_A_LIST = (
    "^([^,]+[.](txt|csv|tsv|json|xlsx)|arabic|chinese|danish|dutch|english|finnish|french|german|greek|hindi|hungarian|"
    "indonesian|italian|japanese|korean|norwegian|polish|portuguese|romanian|russian|spanish|swedish|turkish)$"
)
"""What would otherwise be taken for a list of one stop word."""
_NO_WORDS = sa.literal([], TEXTS)


def setting_parameters(routine: Routine) -> Record:
    """One optional parameter for each setting. NULL leaves it as it is."""
    return Record({setting.name: routine.parameter(setting.name, _TYPES[setting.type], None) for setting in SETTINGS})


def _wrong(setting: Setting, value: Expr) -> tuple[Expr, Expr]:
    allowed = value.between(*setting.bounds) if setting.bounds else value.in_(setting.choices)
    return ~allowed, message(t"{setting.name} must be {setting.requirement}, not {value}")


def _check_values(routine: Routine, name: Expr, given: Record) -> None:
    stated = given.priors.not_in(["fitted", "uniform"])
    routine.refuse(
        SettingError,
        (
            ~sa.func.coalesce(sa.func.length(name), 0).between(1, LONGEST_NAME),
            f"a model's name must have from 1 to {LONGEST_NAME} characters",
        ),
        *(_wrong(s, given.fields[s.name]) for s in SETTINGS if s.bounds or s.choices),
        (
            sa.and_(stated, ~matches(given.priors, f"^{_NUMBERS}$")),
            message(t'priors must be fitted, uniform, or like {{"spam": 0.1, "ham": 0.9}}, not {given.priors}'),
        ),
        (
            ~matches(given.costs, _OBJECT_OF_OBJECTS),
            message(t'costs must be none, or like {{"ham": {{"spam": 20}}}}, not {given.costs}'),
        ),
        (
            sa.and_(given.stop_words != "english", matches(sa.func.lower(given.stop_words), _NAME_OF_A_LIST)),
            message(
                t"stop_words takes the words themselves, with commas between, or english; "
                t"it knows no list {given.stop_words}"
            ),
        ),
    )


def _check_combination(routine: Routine, model: Record, wanted: Record) -> None:
    is_plain = (wanted.smoothing == "uniform") & (wanted.priors == "fitted") & (wanted.costs == "none")
    sets = t"SELECT 1 FROM {LABELS} WHERE model_id = {model.model_id} AND {label_sets.are_several(column('label'))}"
    stated = t"UNNEST({wanted.prior_values}) AS stated (prior)"
    routine.refuse(
        SettingError,
        (
            sa.and_(wanted.smoothing != "uniform", wanted.event_model != "multinomial"),
            message(t"smoothing=corpus is for the multinomial; with {wanted.event_model}, set smoothing=uniform"),
        ),
        (
            sa.and_(wanted.event_model == "bernoulli", wanted.weighting != "count"),
            message(
                t"bernoulli sees only presence, so it cannot use weighting={wanted.weighting}; set weighting=count"
            ),
        ),
        (
            sa.and_(blend.is_chosen(wanted), sa.or_(wanted.weighting != "log", wanted.alpha != 1)),
            "the blend fits its own smoothing to log-weighted counts; set weighting=log and alpha=1",
        ),
        (
            wanted.multi_label & ~(is_plain & wanted.event_model.in_(["multinomial", "blend"])),
            "multi_label is for the multinomial or the blend, with uniform smoothing, fitted priors and no costs",
        ),
        (
            model.multi_label & ~wanted.multi_label & exists(sets),
            f"the model has documents with {label_sets.NEEDS_SETTING}",
        ),
        (sa.and_(wanted.ngrams == 0, wanted.char_ngrams == "0"), "ngrams=0 leaves no terms unless char_ngrams is set"),
        (
            Sql(t"(SELECT min(prior) <= 0 OR abs(sum(prior) - 1) > 0.011 FROM {stated})"),
            "priors must all be above 0, and sum to 1",
        ),
    )


def _stop_text(given: Expr) -> Expr:
    english = re.sub(r"\s+", " ", files("nbsql.sql.model").joinpath("english_stop_words.txt").read_text())
    return sa.case({"english": english, "none": ""}, value=given, else_=given)


def _wanted(routine: Routine, model: Record, given: Record) -> Record:
    """The settings as they are to be stored."""
    stated = either(given.priors.not_in(["fitted", "uniform"]), given.priors)
    # Naming the blend brings its settings along, and a setting of the plain models leads back to the multinomial.
    implied = {name: [either(blend.is_chosen(given), value)] for name, value in blend.SETTINGS.items()}
    implied["event_model"] = [either(blend.is_chosen(model) & ~blend.is_allowed(given), "multinomial")]
    chosen = {
        s.name: sa.func.coalesce(given.fields[s.name], *implied.get(s.name, []), model.fields[s.name])
        for s in SETTINGS
        if s.name != "stop_words"
    }
    wanted = routine.values("chosen", **chosen).fields
    # Stored stop words are terms of the old folding. The comma keeps the word "english" from naming the list.
    stored = message(t"{Spelled('array_text', TEXT, model.stop_words, ',')},")
    words = sa.func.coalesce(given.stop_words, either(wanted["folding"] != model.folding, stored))
    text = routine.values("stop", words=_stop_text(words)).words
    # A feature's coefficients are found by its place among the features.
    fitted = either(wanted["features"] == model.features, model.coefficients)
    coefficients = sa.func.coalesce(fitted, sa.literal(blend.DEFAULT, DOUBLES), type_=DOUBLES)
    mistakes = costs.parsed(routine, wanted["costs"])
    special = {
        **mistakes.only(*COSTS),
        "costs": either(mistakes.cost_values.is_(None), "none", wanted["costs"]),
        "coefficients": either(wanted["event_model"] == "blend", coefficients),
        "priors": either(stated.is_(None), wanted["priors"], "explicit"),
        "prior_labels": either(given.priors.is_(None), model.prior_labels, Spelled("json_keys", TEXTS, stated)),
        "prior_values": either(given.priors.is_(None), model.prior_values, Spelled("json_numbers", DOUBLES, stated)),
        "stop_words": either(
            text.is_(None),
            model.stop_words,
            Spelled("distinct_sorted", TEXTS, tokeniser.wanted_words(text, _NO_WORDS, wanted["folding"])),
        ),
    }
    return Record(wanted | routine.values("wanted", **special).fields)


def _create(routine: Routine, name: Expr) -> None:
    values = {setting.name: setting.default for setting in SETTINGS} | {
        "model_id": routine.dialect.new_model_id(),
        "model": name,
        "stop_words": _NO_WORDS,
        "tokenizer_version": tokeniser.TOKENIZER_VERSION,
        "id_type": "text",
        "label_type": "text",
        **dict.fromkeys(("version", "origin"), totals.now()),
        **dict.fromkeys(("documents", "vocabulary_size", "last_document_key"), 0),
    }
    new = {field: sa.cast(values[field], kind) for field, kind in MODELS.columns.items() if field in values}
    routine.insert(MODELS, row(new))


def _prepare(routine: Routine) -> None:
    """The start of every write: take the model's lock, create it if that is allowed, and apply the settings."""
    name = routine.parameter("model", TEXT)
    may_create = routine.parameter("may_create", BOOLEAN)
    given = setting_parameters(routine)
    dry_run = routine.parameter("dry_run", BOOLEAN, False)
    any_given = sa.or_(*(value.is_not(None) for value in given.fields.values()))
    routine.lock(name)
    model = lookup.stored(routine, name)
    is_absent = model.model_id.is_(None)
    asked = routine.values("asked", creates=sa.and_(may_create, is_absent), settings=any_given)
    with routine.when(sa.or_(asked.creates, asked.settings)):
        _check_values(routine, name, given)
    with routine.when(is_absent):
        routine.refuse(ModelError, (~may_create, lookup.missing(name)))
        with routine.when(dry_run):
            routine.give_values(changed=False, retokenize=False, stated_priors=False, stated_costs=False)
        _create(routine, name)
        lookup.stored(routine, name)
    outdated = sa.and_(model.tokenizer_version != tokeniser.TOKENIZER_VERSION, model.documents > 0)
    with routine.when(asked.settings):
        wanted = _wanted(routine, model, given)
        _check_combination(routine, model, wanted)

        def differ(*names: str) -> Expr:
            return sa.or_(*(wanted.fields[n].is_distinct_from(model.fields[n]) for n in names))

        def pairs(settings: Record) -> Template:
            return t"SELECT unnest({settings.prior_labels}) AS label, unnest({settings.prior_values}) AS prior"

        # Stated priors are the same in any order.
        both = t"({pairs(wanted)} UNION ALL {pairs(model)}) AS both_sides"
        other_priors = exists(t"SELECT 1 FROM {both} GROUP BY label, prior HAVING count(*) <> 2")
        differs = sa.or_(differ(*(s.name for s in SETTINGS if s.name != "costs")), other_priors)
        other_terms = sa.and_(differ(*(s.name for s in SETTINGS if s.needs_text)), model.documents > 0)
        change = routine.values("change", scores=differs, costs=differ(*COSTS), terms=sa.or_(outdated, other_terms))
        changed = change.scores | change.costs
        with routine.when(sa.and_(changed, ~dry_run)):
            # Costs change no probability, so they leave the calibration alone.
            calibration = {name: either(~change.scores, model.fields[name]) for name in CALIBRATION + TAGGING}
            routine.update(MODELS, model.model_id, **wanted.fields, **calibration)
            with routine.when(sa.and_(differ("weighting"), model.documents > 0)):
                routine.call(totals._recount, model=name)
        stated = {f"stated_{name}": given.fields[name].is_not(None) for name in ("priors", "costs")}
        routine.give_values(changed=changed, retokenize=change.terms, **stated)
    routine.give_values(changed=False, retokenize=outdated, stated_priors=False, stated_costs=False)


NEEDS_TEXT = (
    f"changing {', '.join(s.name for s in SETTINGS if s.needs_text)} or the tokeniser needs the text of every "
    "document again: give the setting to sync, with the whole source. Nothing was changed"
)


def configure(routine: Routine) -> None:
    """Change a model's settings, with no retraining. Gives whether any differed. All but costs clear calibration."""
    name = routine.parameter("model", TEXT)
    given = setting_parameters(routine)
    with routine.when(given.features.is_not(None)):
        routine.refuse(SettingError, (given.features != lookup.existing(routine, name).features, NEEDS_TEXT))
    prepared = routine.call(_prepare, model=name, may_create=False, **given.fields)
    routine.refuse(SettingError, (prepared.retokenize, NEEDS_TEXT))
    with routine.when(prepared.changed):
        routine.call(totals._finish_write, model=name, reselect=True, **prepared.only("stated_priors", "stated_costs"))
        routine.call(history._record, model=name, verb="configure")
    routine.give_values(changed=prepared.changed)
