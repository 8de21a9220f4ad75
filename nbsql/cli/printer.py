"""What goes to stdout: results as a table, CSV or JSON."""

import io
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal

lazy import pyarrow as pa

from nbsql.cli.messages import tell
from nbsql.display import wording
from nbsql.errors import NbsqlWarning
from nbsql.io.writers import stream_output
from nbsql.io.writers.cells import cell_text
from nbsql.io.writers.json_values import as_json
from nbsql.plurals import counted
from nbsql.results import Evaluation, Explanation, Records, ScoringReport, WriteReport
from nbsql.value_types import python_rows
lazy from nbsql.display import terminal

type Format = Literal["table", "csv", "json"]

_MOST_TABLE_ROWS = 1000
_LEADERS = 10
_FEW_TO_TUNE = 50


def emit(text: str) -> None:
    """Exact and in UTF-8 in a pipe; inert on a terminal."""
    if sys.stdout.isatty():
        sys.stdout.write(wording.inert_lines(text))
    else:
        sys.stdout.flush()
        sys.stdout.buffer.write(text.encode("utf-8", "backslashreplace"))


class _Stdout(io.BytesIO):
    """Stdout for the writers of `nbsql.io.writers`, which write whole rows of UTF-8."""

    def write(self, data: Any) -> int:
        emit(bytes(data).decode())
        return len(data)


class Printer:
    def __init__(self, chosen: Format | None) -> None:
        # The same notes come with each result, and are printed with it.
        warnings.simplefilter("ignore", NbsqlWarning)
        self.chosen = chosen
        self.format: Format = chosen or ("table" if sys.stdout.isatty() else "csv")

    @property
    def is_to_file(self) -> bool:
        return sys.stdout.seekable() and not sys.stdout.isatty()

    def records(self, rows: Records) -> None:
        if self.format == "table":
            terminal.show(terminal.table(rows.columns, rows))
        elif self.format == "json":
            emit(as_json(list(rows), indented=True) + "\n")
        else:
            with stream_output(_Stdout(), "csv") as write:
                write(rows.to_arrow())

    def record(self, row: Mapping[str, Any]) -> None:
        if self.format == "table":
            terminal.show(terminal.fields({name: value for name, value in row.items() if value is not None}))
        elif self.format == "json":
            emit(as_json(row, indented=True) + "\n")
        else:
            self.records(Records(row, [row]))

    @contextmanager
    def stream(self) -> Iterator[Callable[[pa.Table], object]]:
        """Takes tables of any length. A table for the eye keeps only its first rows."""
        if self.format != "table":
            with stream_output(sys.stdout.buffer if not sys.stdout.isatty() else _Stdout(), self.format) as write:
                yield write
            return
        first: list[dict[str, Any]] = []
        columns, total = [], 0

        def keep_first(table: pa.Table) -> None:
            nonlocal columns, total
            first.extend(python_rows(table.slice(0, _MOST_TABLE_ROWS - len(first))))
            columns, total = table.column_names, total + len(table)

        yield keep_first
        self.records(Records(columns, first))
        if total > len(first):
            tell(
                f"These are the first {len(first):,} of {total:,} rows. For all, use --output, --into or --format csv."
            )

    def labels(self, labels: Iterable[Any]) -> None:
        """One a line, for the shell. An empty line is no label."""
        texts = ("" if label is None else cell_text(label) for label in labels)
        emit("".join(text.replace("\n", "\\n").replace("\r", "\\r") + "\n" for text in texts))

    def explanation(self, result: Explanation) -> None:
        if self.format == "table":
            terminal.show(terminal.explanation(result.verdict, (result.label, result.runner_up), result))
        else:
            pair = {"label": result.label, "runner_up": result.runner_up}
            self.records(Records([*result.columns, *pair], (row | pair for row in result)))

    def evaluation(self, result: Evaluation, part: str | None) -> None:
        notes(result.notes)
        if part:
            self.records(getattr(result, part))
        elif self.format == "table":
            terminal.show(terminal.evaluation(result.shown_figures, result.method_in_words, result.sections))
        elif self.format == "json":
            self.record(result.to_dict())
        else:
            self.record(result.headline | {"method": result.method, "trained": result.trained} | result.further_figures)

    def leaderboard(self, board: Records) -> None:
        tell(f"Applied the best of {counted(len(board), 'candidate')}, and calibrated the probabilities.")
        if board[0].documents < _FEW_TO_TUNE:
            notes([f"{board[0].documents} distinct documents are too few to tell the candidates apart."])
        if self.format == "table":
            leaders = board[:_LEADERS]
            # Settings that every candidate shares would only push the metrics off the screen.
            shared = {name: board[0][name] for name in board.columns if len(set(board.column(name))) == 1}
            if shared and len(board) > 1:
                tell(f"Common to all: {wording.assignments(shared)}")
                leaders = Records([name for name in board.columns if name not in shared], leaders)
            board = leaders
        self.records(board)

    def models(self, rows: Records) -> None:
        for row in rows:
            if row["stale"]:
                tell(f'Warning: the model "{row.model}" is stale: {row.stale}')
        if not rows:
            tell("There are no models yet. Make one with nbsql train, or try nbsql demo.")
        if self.format != "table":
            self.records(rows)
        elif rows:
            columns = ["model", "documents", "labels", "vocabulary_size", "event_model"]
            marked = [row | {"stale": "STALE" if row["stale"] else None} for row in rows]
            self.records(Records(columns + [name for name in ("follows", "stale") if any(rows.column(name))], marked))

    def report(self, report: WriteReport | ScoringReport) -> None:
        notes(report.notes)
        tell(report.summary)
        if self.format == "json":
            self.record({k: list(v) if isinstance(v, Records) else v for k, v in vars(report).items()})
        elif isinstance(report, WriteReport) and report.leaderboard:
            self.leaderboard(report.leaderboard)

    def done(self, message: str, **facts: Any) -> None:
        """The report of a write that has no counts."""
        tell(message)
        if self.format == "json":
            self.record(facts)


def notes(lines: Iterable[str]) -> None:
    for line in lines:
        tell(f"Note: {line}")


@contextmanager
def telling_notes() -> Iterator[None]:
    """For a verb whose result is plain rows, so that its notes come only as warnings."""
    with warnings.catch_warnings(record=True, action="always", category=NbsqlWarning) as caught:
        yield
    notes(str(each.message) for each in caught)
