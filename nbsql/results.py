"""What the verbs give back."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any, overload

lazy import polars
lazy import pyarrow as pa

from nbsql.display import notebook
from nbsql.display.wording import assignments, inert, shown
from nbsql.plurals import counted
from nbsql.value_types import LABEL_SEPARATOR, parsed, python_values
lazy from nbsql.display import terminal

_LABEL_COLUMNS = ("label", "predicted", "suggested", "runner_up")
_LARGEST_CONFUSIONS = 10


class Record(dict[str, Any]):
    """One row. Its columns are keys and attributes alike: ``row["label"]`` is ``row.label``."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    def __repr__(self) -> str:
        return f"Record({', '.join(f'{inert(name)}={value!r}' for name, value in self.items())})"

    def _repr_html_(self) -> str:
        return notebook.fields(self)


class Records(Sequence[Record]):
    """Rows with named columns."""

    def __init__(self, columns: Iterable[str], rows: Iterable[Mapping[str, Any]] | pa.Table) -> None:
        self.columns = list(columns)
        self._given: Any = rows if hasattr(rows, "schema") else list(rows)

    @cached_property
    def _rows(self) -> list[Record]:
        if isinstance(self._given, list):
            return [Record({name: row[name] for name in self.columns}) for row in self._given]
        return [
            Record(zip(self.columns, row, strict=True)) for row in zip(*map(self.column, self.columns), strict=True)
        ]

    def column(self, name: str) -> list[Any]:
        return [row[name] for row in self._given] if isinstance(self._given, list) else python_values(self._given[name])

    def __len__(self) -> int:
        return len(self._given)

    def __iter__(self) -> Iterator[Record]:
        return iter(self._rows)

    @overload
    def __getitem__(self, index: int) -> Record: ...
    @overload
    def __getitem__(self, index: slice) -> Records: ...
    def __getitem__(self, index: int | slice) -> Record | Records:
        # A slice comes from what was given, so that a look at a million rows makes records of only a few.
        return Records(self.columns, self._given[index]) if isinstance(index, slice) else self._rows[index]

    def __repr__(self) -> str:
        return terminal.as_text(terminal.abridged(self.columns, self))

    def _repr_html_(self) -> str:
        return notebook.abridged(self.columns, self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and self._rows == list(other)

    def to_arrow(self) -> pa.Table:
        return (
            pa.table({name: self.column(name) for name in self.columns})
            if isinstance(self._given, list)
            else self._given
        )

    def to_pandas(self) -> Any:
        return self.to_arrow().to_pandas()

    def to_polars(self) -> Any:
        return polars.from_arrow(self.to_arrow())


class Explanation(Records):
    """Rows of term, count and contribution, which sum to the log odds of `label` against `runner_up`."""

    def __init__(self, text: str, label: object, runner_up: object, rows: Iterable[Mapping[str, Any]]) -> None:
        super().__init__(("term", "count", "contribution"), rows)
        self.text, self.label, self.runner_up = text, label, runner_up

    @property
    def log_odds(self) -> float:
        return float(sum(self.column("contribution")))

    @property
    def verdict(self) -> str:
        label, runner_up = shown("label", self.label), shown("label", self.runner_up)
        if self.runner_up is None:
            return f"{label}, the model's only label"
        return f"{label} rather than {runner_up}, by log odds of {self.log_odds:.3f}"

    def __repr__(self) -> str:
        return terminal.as_text(terminal.explanation(self.verdict, (self.label, self.runner_up), self, abridge=True))

    def _repr_html_(self) -> str:
        return notebook.explanation(self.verdict, (self.label, self.runner_up), self, self.text)


@dataclass(frozen=True)
class WriteReport:
    """How many documents a write added, replaced, left unchanged, removed and skipped, and how many there now are."""

    database: str
    model: str
    added: int
    replaced: int
    unchanged: int
    removed: int
    skipped: int
    not_found: int
    """Ids that `forget` was given and the model did not have."""
    documents: int
    notes: list[str] = field(default_factory=list)
    """What the user should know of the source and of the model that it made."""
    leaderboard: Records | None = None
    dry_run: bool = False
    """Nothing was changed: the counts are what they would have been."""

    @property
    def summary(self) -> str:
        names = ("added", "replaced", "unchanged", "removed", "skipped")
        counts = ", ".join(f"{getattr(self, name):,} {name}" for name in names)
        missing = f"; {counted(self.not_found, 'id')} not found" if self.not_found else ""
        total = "This was a dry run, and changed nothing. It would have" if self.dry_run else "It has"
        size = counted(self.documents, "document")
        return f'Model "{self.model}" in {self.database}: {counts}{missing}. {total} {size}.'

    def _lines(self) -> Iterator[str]:
        yield self.summary
        if self.leaderboard:
            best = {name: value for name, value in self.leaderboard[0].items() if name not in ("rank", "documents")}
            yield f"Applied the best of {counted(len(self.leaderboard), 'candidate')}: {assignments(best)}."
        yield from self.notes

    def __repr__(self) -> str:
        return "\n".join(map(inert, self._lines()))

    def _repr_html_(self) -> str:
        return notebook.lines(*self._lines())


@dataclass(frozen=True)
class ScoringReport:
    """How many documents were scored into a table or a file, and how many an incremental run left as they were."""

    database: str
    model: str
    destination: str
    scored: int
    unchanged: int = 0
    notes: list[str] = field(default_factory=list)

    @property
    def summary(self) -> str:
        place = f" into {self.destination}" if self.destination else ""
        unchanged = f"; {self.unchanged:,} unchanged" if self.unchanged else ""
        return f'Model "{self.model}" in {self.database}: {counted(self.scored, "document")} scored{place}{unchanged}.'

    def __repr__(self) -> str:
        return "\n".join(map(inert, [self.summary, *self.notes]))

    def _repr_html_(self) -> str:
        return notebook.lines(self.summary, *self.notes)


@dataclass(frozen=True)
class Evaluation:
    method: str
    """``source``, ``leave-one-out`` or ``10-fold``."""
    documents: int
    accuracy: float
    macro_f1: float
    log_loss: float | None
    """None with `multi_label`."""
    calibration_error: float
    labels: Records
    confusion: Records
    coverage: Records
    reliability: Records
    trained: int = 0
    """How many of the documents the model had been trained on."""
    notes: list[str] = field(default_factory=list)
    _: KW_ONLY
    cost: float
    """Of all the mistakes together, each at 1 unless the model's `costs` say otherwise."""
    roc_auc: float | None
    """Where the model has two labels, and the documents have both."""
    thresholds: Records
    micro_f1: float
    precision_at_1: float
    """How often the best label is right, which is also the `accuracy`."""

    def to_dict(self) -> dict[str, Any]:
        return {name: list(value) if isinstance(value, Records) else value for name, value in vars(self).items()}

    @property
    def headline(self) -> dict[str, Any]:
        names = ("documents", "accuracy", "macro_f1", "log_loss", "calibration_error")
        return {name: getattr(self, name) for name in names}

    @property
    def further_figures(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("cost", "roc_auc", "micro_f1", "precision_at_1")}

    @property
    def shown_figures(self) -> dict[str, Any]:
        """The headline, with the further figures that say something of this model."""
        figures = self.headline | self.further_figures
        if self.cost == round(self.documents * (1 - self.accuracy)):
            del figures["cost"]
        for name in ("accuracy",) if self.log_loss is None else ("micro_f1", "precision_at_1"):
            del figures[name]
        return {name: value for name, value in figures.items() if value is not None}

    @property
    def method_in_words(self) -> str:
        if self.method != "source":
            return f"Method: {self.method} on the training documents"
        trained = f". The model was trained on {self.trained:,} of them, which are held out or left out"
        return "Method: the given source" + (trained if self.trained else "")

    @property
    def largest_confusions(self) -> list[Record]:
        mistakes = (row for row in self.confusion if row.label != row.predicted)
        return sorted(mistakes, key=lambda row: -row.documents)[:_LARGEST_CONFUSIONS]

    @property
    def sections(self) -> dict[str, Sequence[Record]]:
        """The tables that are shown after the headline, by title."""
        # A threshold that turns no further document away says nothing new.
        steps = [next(rows) for _, rows in groupby(self.coverage, key=lambda row: row.documents)]
        parts = {
            "Labels": self.labels,
            "Largest confusions": self.largest_confusions,
            "Accuracy against coverage": steps,
        }
        return {title: part for title, part in parts.items() if part}

    def __repr__(self) -> str:
        view = terminal.evaluation(self.shown_figures, self.method_in_words, self.sections, abridge=True)
        return "\n".join([terminal.as_text(view), *map(inert, self.notes)])

    def _repr_html_(self) -> str:
        return notebook.evaluation(self.shown_figures, self.method_in_words, self.sections, self.notes)


def typed_records(model: Mapping[str, Any], columns: Sequence[str], rows: Iterable[dict[str, Any]]) -> Records:
    """With ids and labels in the types that they went into the model as."""
    types = {
        name: model["id_type" if name == "id" else "label_type"] for name in columns if name in ("id", *_LABEL_COLUMNS)
    }

    def typed(name: str, text: str | None) -> object:
        if name in sets and text is not None:
            return [parsed(label, types[name]) for label in text.split(LABEL_SEPARATOR)]
        return parsed(text, types[name])

    # Beside an id, `label` is the document's own.
    sets = {"label"} if model.get("multi_label") and "id" in columns else set()
    return Records(columns, (row | {name: typed(name, row[name]) for name in types} for row in rows))
