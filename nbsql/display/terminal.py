"""Results for a terminal. Users' text is always made inert and passed as `Text`, so it is never taken for markup."""

import io
from collections.abc import Mapping, Sequence
from typing import IO, Any

from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from nbsql.display import wording
lazy from nbsql.results import Evaluation, Explanation, Records

_WIDEST_COLUMN = 52
_LONGEST_CELL = 200
_BAR = 16
_ANY_WIDTH = 100_000


def show(view: RenderableType, file: IO[str] | None) -> None:
    """At its natural width: squeezing a table to fit would cut digits off its numbers."""
    console = Console(file=file, width=_ANY_WIDTH, force_jupyter=False)
    with console.capture() as captured:
        console.print(view)
    console.file.write("".join(line.rstrip() + "\n" for line in captured.get().splitlines()))


def as_text(view: RenderableType) -> str:
    console = Console(file=io.StringIO(), width=_ANY_WIDTH, color_system=None, force_jupyter=False)
    with console.capture() as captured:
        console.print(view)
    return "\n".join(line.rstrip() for line in captured.get().splitlines())


def table(columns: Sequence[str], rows: Sequence[Mapping[str, Any] | None]) -> Table:
    """A row of None stands for rows that are left out."""
    view = Table(box=None, pad_edge=False, header_style="bold")
    for name in columns:
        numeric = any(wording.is_number(row[name]) for row in rows if row)
        view.add_column(
            Text(wording.inert(name)), justify="right" if numeric else "left", max_width=_WIDEST_COLUMN, overflow="fold"
        )
    for row in rows:
        view.add_row(*(_cell(name, row[name]) if row else Text("…") for name in columns))
    return view


def records(rows: Records) -> Table:
    return table(rows.columns, list(rows))


def abridged(rows: Records) -> Group:
    return Group(table(rows.columns, wording.abridged(rows)), Text(f"({wording.counted(len(rows), 'row')})"))


def fields(record: Mapping[str, Any]) -> Table:
    view = Table.grid(padding=(0, 2))
    for name, value in record.items():
        view.add_row(Text(wording.inert(name), "bold"), _cell(name, value))
    return view


def explanation(result: Explanation, *, abridge: bool = False) -> Group:
    view = Table(box=None, pad_edge=False, header_style="bold")
    view.add_column("term", max_width=_WIDEST_COLUMN, overflow="fold")
    view.add_column("count", justify="right")
    view.add_column("contribution", justify="right")
    against, toward = (
        wording.shortened(wording.shown("label", label), _BAR) for label in (result.runner_up, result.label)
    )
    view.add_column(_about_axis(Text(against), Text(toward)), no_wrap=True)
    largest = max(map(abs, result.column("contribution")), default=0) or 1
    for row in wording.abridged(result) if abridge else result:
        if row is None:
            view.add_row("…")
            continue
        share = row["contribution"]
        bar = "█" * round(abs(share) / largest * _BAR)
        bars = _about_axis(Text(bar if share < 0 else "", "red"), Text(bar if share > 0 else "", "cyan"))
        view.add_row(_cell("term", row["term"]), _cell("count", row["count"]), f"{share:+.3f}", bars)
    return Group(Text(wording.verdict(result), "bold"), view)


def evaluation(result: Evaluation, *, abridge: bool = False) -> Group:
    summary = wording.headline(result)
    parts: list[RenderableType] = [table(list(summary), [summary]), Text(wording.method(result))]
    for title, part in wording.sections(result).items():
        rows = wording.abridged(part) if abridge else list(part)
        parts += [Text(), Text(title, "bold underline"), table(part.columns, rows)]
    return Group(*parts)


def _about_axis(left: Text, right: Text) -> Text:
    return Text.assemble(" " * (_BAR - left.cell_len), left, "│", right)


def _cell(column: str, value: Any) -> Text:
    return Text(wording.shortened(wording.shown(column, value), _LONGEST_CELL))
