"""Every setting of a model: its name, default, check and help, written once for SQL, Python and the command line."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, TypedDict
lazy import json

from nbsql.errors import SettingError


@dataclass(frozen=True)
class Setting:
    name: str
    type: type
    default: object
    help: str
    choices: tuple[str, ...] = ()
    bounds: tuple[float, float] | None = None
    needs_text: bool = False
    """It decides a document's terms, so changing it means reading every text again."""

    @property
    def requirement(self) -> str:
        if self.bounds:
            kind = "a number" if self.type is float else "a whole number"
            return f"{kind} from {self.bounds[0]:g} to {self.bounds[1]:g}"
        return "one of " + ", ".join(self.choices)


_CHARACTER_LENGTHS = ("0", *"23456", *(f"{low}-{high}" for low in range(2, 6) for high in range(low + 1, 7)))

SETTINGS = (
    Setting(
        "event_model",
        str,
        "multinomial",
        "What a document is evidence of: term counts, term presence, counts against all the other labels, "
        "or a blend of estimates that tune fits.",
        choices=("multinomial", "bernoulli", "complement", "blend"),
    ),
    Setting("alpha", float, 1.0, "Strength of the smoothing; 1 is the book's +1.", bounds=(1e-30, 1e30)),
    Setting(
        "smoothing",
        str,
        "uniform",
        "Smooth toward equal term probabilities, or toward those of the corpus.",
        choices=("uniform", "corpus"),
    ),
    Setting("priors", str, "fitted", 'fitted, uniform, or a JSON object such as {"spam": 0.1, "ham": 0.9}.'),
    Setting(
        "weighting",
        str,
        "count",
        "What a term's count f is worth: f, 1, or ln(1 + f) scaled to unit length.",
        choices=("count", "binary", "log"),
    ),
    Setting("min_df", int, 1, "Leave out terms that are in fewer documents than this.", bounds=(1, 1e9)),
    Setting("max_terms", int, 0, "Keep this many terms, by mutual information; 0 keeps all.", bounds=(0, 1e9)),
    Setting("ngrams", int, 1, "Longest run of words to make a term; 0 for none.", bounds=(0, 3), needs_text=True),
    Setting(
        "char_ngrams",
        str,
        "0",
        "Also make terms of the pieces of words of this length, such as 4 or 3-5; 0 for none.",
        choices=_CHARACTER_LENGTHS,
        needs_text=True,
    ),
    Setting("stop_words", str, "", "Words to leave out, comma-separated; or english; or none.", needs_text=True),
    Setting(
        "folding",
        str,
        "full",
        "Which spellings are one term: full also joins wide, styled and ligature forms; basic only folds case.",
        choices=("full", "basic"),
        needs_text=True,
    ),
    Setting(
        "costs",
        str,
        "none",
        'What mistakes cost, by true label and then answer, such as {"ham": {"spam": 20}}; or none. Others cost 1.',
    ),
    Setting(
        "features",
        str,
        "none",
        "Further columns as evidence, each as COLUMN or COLUMN:category, :number or :text; or none.",
        needs_text=True,
    ),
    Setting("multi_label", bool, False, "A document may have several labels, and each has its own probability."),
)

FEATURE_KINDS = ("category", "number", "text")
METRICS = ("accuracy", "macro_f1", "log_loss")


class Settings(TypedDict, total=False):
    """The settings as Python keyword arguments. One that is left out, or None, stays as it is."""

    event_model: str | None
    alpha: float | None
    smoothing: str | None
    priors: str | Mapping[Any, float] | None
    weighting: str | None
    min_df: int | None
    max_terms: int | None
    ngrams: int | None
    char_ngrams: str | int | tuple[int, int] | None
    stop_words: str | Iterable[str] | None
    folding: str | None
    costs: str | Mapping[Any, Mapping[Any, float]] | None
    features: str | Iterable[str] | Mapping[str, str] | None
    multi_label: bool | None


def features_in(setting: str) -> dict[str, str]:
    """Each feature's name and kind, which is empty if it is not given."""
    parts = [] if setting == "none" else [feature.partition(":") for feature in setting.split(",")]
    return {name.strip(" "): kind for name, _, kind in parts}


def as_arguments(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Spell Python values as the SQL routines take them. The routines check the values themselves."""
    known = {setting.name: setting for setting in SETTINGS}
    for name in settings.keys() - known.keys():
        raise SettingError(f"there is no setting {name!r}; the settings are {', '.join(known)}")
    return {name: _as_argument(known[name], value) for name, value in settings.items() if value is not None}


def _by_label(value: Any) -> Any:
    if not isinstance(value, Mapping):
        return value
    return {str(k).lower() if isinstance(k, bool) else str(k): _by_label(v) for k, v in value.items()}


def _as_argument(setting: Setting, value: Any) -> object:
    if setting.type is bool:
        if value not in (True, False):
            raise SettingError(f"{setting.name} must be True or False, not {value!r}")
        return bool(value)
    if setting.type is not str:
        kind: Any = Real if setting.type is float else Integral
        if not isinstance(value, kind) or isinstance(value, bool) or (setting.type is int and abs(value) >= 2**31):
            raise SettingError(f"{setting.name} must be {setting.requirement}, not {value!r}")
        return setting.type(value)
    if setting.name in ("priors", "costs") and isinstance(value, Mapping):
        return json.dumps(_by_label(value), default=float, ensure_ascii=False)
    if setting.name == "char_ngrams" and isinstance(value, tuple | list):
        return "-".join(map(str, dict.fromkeys(value)))
    if setting.name == "features":
        listed = [f"{k}:{v}" for k, v in value.items()] if isinstance(value, Mapping) else value
        is_list = isinstance(listed, Iterable) and not isinstance(listed, str)
        return (",".join(map(str, listed)) if is_list else str(listed)) or "none"
    if setting.name == "stop_words" and not isinstance(value, str):
        # The last comma tells a list that holds only the word "english" from the built-in list.
        return "".join(f"{word}," for word in value)
    return str(value)
