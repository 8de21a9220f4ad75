"""The one shape in which files, frames and iterables reach an engine."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

lazy import pyarrow as pa

from nbsql.value_types import ValueType

# An alias, since a dataclass evaluates its annotations, and that would load Arrow for a command on one text.
type Batches = Iterator[pa.RecordBatch]


@dataclass
class Rows:
    """Documents as a stream of Arrow batches, read once.

    A batch has these columns, in this order:

    - ``position`` (int64): strictly rising. In a single source, it is the row's line, row or record number
    - ``id`` (string): all NULL if the source has no ids
    - ``label`` (string): NULL for a blank one, and all NULL if labels were not asked for
    - ``weight`` (float64): all NULL if the source has no weights
    - ``text`` (string), or else ``terms`` (list of string) and ``counts`` (list of int32) if `has_terms`
    - the columns in `kept`, as the source has them, under the names ``kept_0``, ``kept_1``, ...

    No string before the kept columns holds NUL: in a text it has become a space.
    """

    batches: Batches
    has_ids: bool = False
    ids_named: bool = False
    """The caller chose the id column, so its ids may replace trained documents."""
    has_terms: bool = False
    has_text: bool = True
    """False where the documents are only features."""
    id_type: ValueType = "text"
    label_type: ValueType = "text"
    position_name: str = "row"
    """What a message calls a position: ``line``, ``row`` or ``record``; with several files, ``position``."""
    kept: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What the user should know of how the source was read. Complete once the batches are."""
    files: list[tuple[int, str, str]] = field(default_factory=list)
    """For each of several files: the position before its first row, its name, and what it counts rows in."""

    def located(self, message: str) -> str:
        """An engine's message, with each position in it replaced by the line and the file."""

        def place(found: re.Match[str]) -> str:
            for offset, name, unit in reversed(self.files):
                if offset < int(found[1]):
                    return f"{unit} {int(found[1]) - offset} of {name}"
            return found[0]

        return re.sub(r"\bposition (\d+)", place, message)
