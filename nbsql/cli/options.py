"""The arguments and options that commands share."""

import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from nbsql.cli.printer import Printer
from nbsql.errors import SourceError
from nbsql.settings import METRICS, SETTINGS, Setting
lazy from nbsql.database import Database, connect
lazy from nbsql.io.readers.paths import is_among

type Function = Callable[..., None]
type Decorator = Callable[[Function], Function]


def together(*decorators: Decorator) -> Decorator:
    return lambda function: functools.reduce(lambda inner, decorate: decorate(inner), reversed(decorators), function)


common = together(
    click.option("--db", metavar="PATH|URL", help="A DuckDB file or a URL.  [default: NBSQL_DB, or models.duckdb]"),
    click.option("--schema", metavar="NAME", help="Where nbsql keeps its models.  [default: NBSQL_SCHEMA, or nbsql]"),
    click.option(
        "--format",
        type=click.Choice(["table", "csv", "json"]),
        help="How to print results.  [default: table on a terminal, csv in a pipe]",
    ),
)


def connected(db: str | None, schema: str | None) -> Database:
    """Closed when the command ends."""
    return click.get_current_context().with_resource(connect(db, schema=schema))


def on_database(function: Function) -> Function:
    """Turns the common options into the arguments `database` and `printer`. It goes last, next to the function."""

    @common
    @functools.wraps(function)
    def command(db: str | None, schema: str | None, format: Any, **others: Any) -> None:
        function(database=connected(db, schema), printer=Printer(format), **others)

    return command


model = click.argument("name", metavar="MODEL")
source = together(
    click.argument("source", metavar="[SOURCE]...", required=False, type=click.Path(readable=False)),
    click.argument("more_sources", metavar="", nargs=-1, type=click.Path(readable=False)),
)


def column(name: str, help: str, **more: Any) -> Decorator:
    return click.option(f"--{name}", metavar="COLUMN", help=help, **more)


def top(default: int | None, help: str) -> Decorator:
    return click.option("--top", type=int, metavar="K", default=default, show_default=True, help=help)


table = click.option("--table", metavar="NAME", help="Read this table or view of the database.")
query = click.option("--query", metavar="SQL", help="Read the rows of this query.")
id_and_text = together(
    column("id", "The documents' ids: a name, or a position from 1.  [default: id, if there is one]"),
    column("text", "The text. Repeat it to join several columns.  [default: text]", multiple=True),
)
label = column("label", "The label.  [default: label]")
weight = column("weight", "How much each document counts.")
encoding = click.option("--encoding", metavar="NAME", help="Such as utf-8 or cp1252.  [default: detected]")
min_probability = click.option(
    "--min-probability", type=float, metavar="P", help="Give no label where the probability is below this."
)
allow_shrink = click.option(
    "--allow-shrink", is_flag=True, help="Go on even if over half of the documents, labels or vocabulary would go."
)
metric = click.option("--metric", type=click.Choice(METRICS), help="What tuning makes best.  [default: accuracy]")

_no_ids = click.option("--no-ids", is_flag=True, help="Ignore a column named id.")
_separator = click.option("--label-separator", metavar="TEXT", help="What stands between several labels in one cell.")
_own_terms = together(
    column("terms", "Lists of your own terms, in place of a text."),
    column("term", "Your own terms, for a table or a query with a row for each document and term."),
    column("count", "With --term, how often it occurs."),
)
_file = together(
    encoding,
    click.option("--delimiter", metavar="CHARACTER", help="What separates the fields, or tab.  [default: detected]"),
    click.option("--no-header", is_flag=True, help="The first row is a document; give the columns by position."),
    click.option("--sheet", metavar="NAME", help="The sheet of a workbook: a name, or a position from 1."),
    click.option(
        "--input-format",
        metavar="FORMAT",
        help="csv, csv-backslash, tsv, tsv-unquoted, json, jsonl, parquet, xlsx, fasttext, lines or documents.",
    ),
)
in_database = together(table, query, id_and_text, _no_ids, _own_terms)
unlabelled_source = together(source, in_database, _file)
labelled_source = together(source, table, query, id_and_text, label, _separator, weight, _no_ids, _own_terms, _file)


def _setting(setting: Setting) -> Decorator:
    if setting.name == "features":
        return click.option("--feature", "features", metavar="COLUMN[:KIND]", multiple=True, help=setting.help)
    if setting.type is bool:
        return click.option("--multi-label/--single-label", default=None, help=setting.help)
    return click.option(
        "--" + setting.name.replace("_", "-"),
        type=click.Choice(setting.choices) if 0 < len(setting.choices) <= 4 else setting.type,
        help=f"{setting.help}  [new model: {'none' if setting.default == '' else setting.default}]",
    )


settings = together(*map(_setting, SETTINGS))


def given(options: dict[str, Any], *, needs_source: bool = False) -> dict[str, Any]:
    """The options that the user gave, as the methods of a model take them."""
    chosen = {
        name: value
        for name, value in options.items()
        if value is not None and (value is not False or name == "multi_label") and value != ()
    }
    sources = len(chosen.keys() & {"source", "table", "query"})
    name = click.get_current_context().params.get("name", "")
    if needs_source and not sources and os.path.isfile(name):
        raise click.UsageError(f"Give the model's name first, and then {name}.")
    if sources > 1 or (needs_source and not sources):
        raise click.UsageError("Give one source: files, - for stdin, --table or --query.")
    if chosen.pop("no_ids", False):
        if "id" in chosen:
            raise click.UsageError("Give either --id or --no-ids.")
        chosen["id"] = False
    if chosen.pop("no_header", False):
        chosen["header"] = False
    if "source" in chosen:
        paths = [_path(name) for name in (chosen["source"], *chosen.pop("more_sources", ()))]
        chosen["source"] = paths[0] if len(paths) == 1 else [sys.stdin.buffer if p == "-" else p for p in paths]
    return chosen


def types_input(options: dict[str, Any]) -> bool:
    """A spinner would draw over what the user is typing."""
    return options.get("source") == "-" and sys.stdin.isatty()


def refuse_overwriting(output: str | None, *inputs: str | None) -> None:
    more = click.get_current_context().params.get("more_sources", ())
    if output and is_among(output, [Path(name) for name in (*inputs, *more) if name]):
        raise click.UsageError(f"Writing {output} would overwrite what this command reads.")


def _path(name: str) -> Path | str:
    if not os.path.exists(os.path.expanduser(name)):
        if "://" in name:
            raise SourceError("SOURCE is a file or -, not a URL. To name the database, use --db.")
        if not name:
            raise SourceError("SOURCE is empty. Give a file, or - for stdin.")
    return name if name == "-" else Path(name)
