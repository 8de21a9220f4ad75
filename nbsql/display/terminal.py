"""Results for a terminal. Users' text is always made inert and passed as `Text`, so it is never taken for markup."""

import io
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from nbsql.display import wording
from nbsql.display.wording import Row
from nbsql.plurals import counted
lazy from nbsql.display.highlights import marked

_WIDEST_COLUMN = 52
_LONGEST_CELL = 200
_BAR = 16
_ANY_WIDTH = 100_000
"""Tables keep their natural width: squeezing one to fit would cut digits off its numbers."""


def show(view: RenderableType) -> None:
    sys.stdout.write(_rendered(view, Console(width=_ANY_WIDTH, force_jupyter=False)) + "\n")


def as_text(view: RenderableType) -> str:
    return _rendered(view, Console(file=io.StringIO(), width=_ANY_WIDTH, color_system=None, force_jupyter=False))


def _rendered(view: RenderableType, console: Console) -> str:
    with console.capture() as captured:
        console.print(view)
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


def table(columns: Sequence[str], rows: Sequence[Row | None]) -> Table:
    """A row of None stands for rows that are left out."""
    view = Table(box=None, pad_edge=False, header_style="bold")
    for name in columns:
        numeric = any(wording.is_number(row[name]) for row in rows if row)
        view.add_column(
            Text(wording.inert(name)), justify="right" if numeric else "left", max_width=_WIDEST_COLUMN, overflow="fold"
        )
    for row in rows:
        cells = {name: _cell(name, row[name]) if row else Text("…") for name in columns}
        # A mistake or a suspect. A prediction may keep the user's own columns of these names.
        if row and row.get("text") and "terms" in row and "known_terms" not in row:
            runs = marked(row["text"], row["terms"], _LONGEST_CELL)
            cells["text"] = Text.assemble(*((wording.inert(run), "bold red" * mark) for run, mark in runs))
        view.add_row(*(cells[name] for name in columns))
    return view


def abridged(columns: Sequence[str], rows: Sequence[Row]) -> Group:
    return Group(table(columns, wording.abridged(rows)), Text(f"({counted(len(rows), 'row')})"))


def fields(record: Row) -> Table:
    view = Table.grid(padding=(0, 2))
    for name, value in record.items():
        view.add_row(Text(wording.inert(name), "bold"), _cell(name, value))
    return view


def explanation(verdict: str, labels: tuple[object, object], rows: Sequence[Row], *, abridge: bool = False) -> Group:
    view = Table(box=None, pad_edge=False, header_style="bold")
    view.add_column("term", max_width=_WIDEST_COLUMN, overflow="fold")
    view.add_column("count", justify="right")
    view.add_column("contribution", justify="right")
    toward, against = (wording.shortened(wording.shown("label", label), _BAR) for label in labels)
    view.add_column(_about_axis(Text(against), Text(toward)), no_wrap=True)
    largest = max((abs(row["contribution"]) for row in rows), default=0) or 1
    for row in wording.abridged(rows) if abridge else rows:
        if row is None:
            view.add_row("…")
            continue
        share = row["contribution"]
        bar = "█" * round(abs(share) / largest * _BAR)
        bars = _about_axis(Text(bar if share < 0 else "", "red"), Text(bar if share > 0 else "", "cyan"))
        view.add_row(_cell("term", row["term"]), _cell("count", row["count"]), f"{share:+.3f}", bars)
    return Group(Text(verdict, "bold"), view)


def evaluation(headline: Row, method: str, sections: Mapping[str, Sequence[Row]], *, abridge: bool = False) -> Group:
    parts: list[RenderableType] = [table(list(headline), [headline]), Text(method)]
    for title, rows in sections.items():
        shown = wording.abridged(rows) if abridge else rows
        parts += [Text(), Text(title, "bold underline"), table(list(rows[0]), shown)]
    return Group(*parts)


def _about_axis(left: Text, right: Text) -> Text:
    return Text.assemble(" " * (_BAR - left.cell_len), left, "│", right)


def _cell(column: str, value: Any) -> Text:
    return Text(wording.shortened(wording.shown(column, value), _LONGEST_CELL))
