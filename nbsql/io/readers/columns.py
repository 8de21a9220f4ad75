"""Which columns hold the id, the text, the label and the rest, given only their names."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, Literal

from nbsql.errors import SourceError

type Column = str | int
"""A column's name, or its position counted from 1."""

_MOST_NAMES_LISTED = 40
_LONGEST_NAME_LISTED = 40


@dataclass(frozen=True)
class Columns:
    """Indexes into a source's column names, counted from 0."""

    id: int | None = None
    ids_named: bool = False
    text: list[int] = field(default_factory=list)
    label: int | None = None
    weight: int | None = None
    terms: int | None = None
    keep: list[int] = field(default_factory=list)
    features: dict[str, int] = field(default_factory=dict)

    @property
    def texts(self) -> list[int]:
        """Those that are tokenised."""
        return [*self.text, *self.features.values()]

    @property
    def documents(self) -> list[int]:
        return self.texts if self.terms is None else [self.terms]

    @property
    def used(self) -> list[int]:
        indexes = {self.id, self.label, self.weight, self.terms, *self.texts, *self.keep}
        return sorted(index for index in indexes if index is not None)


def choose_columns(
    names: Sequence[str],
    *,
    labelled: bool,
    id: Column | Literal[False] | None = None,
    text: Column | Sequence[Column] | None = None,
    label: Column | None = None,
    weight: Column | None = None,
    terms: Column | bool | None = None,
    keep: Column | Sequence[Column] | None = (),
    features: Sequence[str] = (),
) -> Columns:
    """Find the columns that the caller named. Those named `id`, `text` and `label` are the defaults.

    ``id=False`` ignores any id column, and ``terms=True`` looks for a column named ``terms``.
    With features, a text is needed only if ``text`` is among them.
    """
    has_terms = terms is not None and terms is not False
    if has_terms and listed(text):
        raise SourceError("Name either a text column or a terms column, not both.")
    if has_terms and features:
        raise SourceError("Features cannot go with your own terms.")
    further = {name: _require(names, name, "feature") for name in features if name != "text"}
    lacks_text = further and not listed(text) and "text" not in features and find_column(names, "text") is None
    texts = [] if has_terms or lacks_text else [_require(names, column, "text") for column in listed(text) or ["text"]]
    terms_index = _require(names, "terms" if terms is True else terms, "terms") if has_terms else None
    label_index = _require(names, "label" if label is None else label, "label") if labelled else None
    if label_index is not None and label_index in (*texts, terms_index):
        raise SourceError(f"The column {names[label_index]!r} cannot be both the text and the label.")
    if label_index in further.values():
        raise SourceError(f"The column {names[label_index or 0]!r} cannot be both a feature and the label.")

    id_index = None
    if id is not False:
        id_index = find_column(names, "id") if id is None else _require(names, id, "id")
    return Columns(
        id=id_index,
        ids_named=id is not None and id is not False,
        text=texts,
        label=label_index,
        weight=None if weight is None else _require(names, weight, "weight"),
        terms=terms_index,
        keep=[_require(names, column, "keep") for column in listed(keep)],
        features=further,
    )


def listed(columns: Column | Sequence[Column] | None) -> list[Column]:
    if columns is None:
        return []
    return [columns] if isinstance(columns, str | int) else list(columns)


def folded(name: str) -> str:
    return " ".join(name.split()).casefold()


def as_position(column: Column) -> int | None:
    return int(column) if not isinstance(column, str) or column.strip().isdecimal() else None


def find_column(names: Sequence[str], column: Column) -> int | None:
    if isinstance(column, str):
        matches = [index for index, name in enumerate(names) if name == column]
        matches = matches or [index for index, name in enumerate(names) if folded(name) == folded(column)]
        if len(matches) > 1:
            positions = " and ".join(str(index + 1) for index in matches)
            raise SourceError(f"Columns {positions} are each named {column!r}. Choose one by its position.")
        if matches:
            return matches[0]
    position = as_position(column)
    return position - 1 if position is not None and 1 <= position <= len(names) else None


def _require(names: Sequence[str], column: Any, role: str) -> int:
    if not isinstance(column, str | Integral):
        values = "as the source" if role in ("text", "terms") else f"as {role}s="
        raise SourceError(f"{role}= takes a column's name or position. Give the values themselves {values}.")
    index = find_column(names, column if isinstance(column, str) else int(column))
    if index is None:
        found = ", ".join(repr(name[:_LONGEST_NAME_LISTED]) for name in names[:_MOST_NAMES_LISTED]) or "none"
        if len(names) > _MOST_NAMES_LISTED:
            found += f" and {len(names) - _MOST_NAMES_LISTED} more"
        if role == "feature":
            raise SourceError(f"There is no column {column!r}, which is a feature. Columns found: {found}.")
        option = "terms=" if role == "terms" else f"--{role} (in Python, {role}=)"
        raise SourceError(
            f"There is no column {column!r}. Columns found: {found}. Give {option} a name, or a position from 1."
        )
    return index
