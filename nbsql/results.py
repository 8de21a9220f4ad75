"""What the verbs give back."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, overload

lazy import polars
lazy import pyarrow as pa

from nbsql.display import notebook, wording
from nbsql.value_types import parsed, python_values
lazy from nbsql.display import terminal

_LABEL_COLUMNS = ("label", "predicted", "suggested", "runner_up")


class Record(dict[str, Any]):
    """One row. Its columns are keys and attributes alike: ``row["label"]`` is ``row.label``."""

    __slots__ = ()

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None

    def __repr__(self) -> str:
        return f"Record({', '.join(f'{wording.inert(name)}={value!r}' for name, value in self.items())})"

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
        return terminal.as_text(terminal.abridged(self))

    def _repr_html_(self) -> str:
        return notebook.records(self)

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

    def __repr__(self) -> str:
        return terminal.as_text(terminal.explanation(self, abridge=True))

    def _repr_html_(self) -> str:
        return notebook.explanation(self)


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

    def __repr__(self) -> str:
        return "\n".join(map(wording.inert, [wording.written(self), *wording.tuned(self.leaderboard), *self.notes]))

    def _repr_html_(self) -> str:
        return notebook.lines(wording.written(self), *wording.tuned(self.leaderboard), *self.notes)


@dataclass(frozen=True)
class ScoringReport:
    """How many documents were scored into a table or a file, and how many an incremental run left as they were."""

    database: str
    model: str
    destination: str
    scored: int
    unchanged: int = 0
    notes: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        return "\n".join(map(wording.inert, [wording.scored(self), *self.notes]))

    def _repr_html_(self) -> str:
        return notebook.lines(wording.scored(self), *self.notes)


@dataclass(frozen=True)
class Evaluation:
    method: str
    """``source``, ``leave-one-out`` or ``10-fold``."""
    documents: int
    accuracy: float
    macro_f1: float
    log_loss: float
    calibration_error: float
    labels: Records
    confusion: Records
    coverage: Records
    reliability: Records
    trained: int = 0
    """How many of the documents the model had been trained on."""
    notes: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        return {name: list(value) if isinstance(value, Records) else value for name, value in vars(self).items()}

    def __repr__(self) -> str:
        return "\n".join([terminal.as_text(terminal.evaluation(self, abridge=True)), *map(wording.inert, self.notes)])

    def _repr_html_(self) -> str:
        return notebook.evaluation(self)


def typed_records(model: Mapping[str, Any], columns: Sequence[str], rows: Iterable[dict[str, Any]]) -> Records:
    """With ids and labels in the types that they went into the model as."""
    types = {
        name: model["id_type" if name == "id" else "label_type"] for name in columns if name in ("id", *_LABEL_COLUMNS)
    }
    return Records(columns, (row | {name: parsed(row[name], kind) for name, kind in types.items()} for row in rows))
