"""The verbs that change what a model knows."""

from typing import Any

import click

from nbsql.cli import options
from nbsql.cli.messages import tell, working
from nbsql.cli.printer import Printer
from nbsql.cli.root import nbsql
lazy from nbsql.database import Database


@nbsql.command()
@options.model
@options.labelled_source
@options.settings
@click.option("--replace", is_flag=True, help="The source becomes the whole model; its settings stay.")
@click.option("--allow-repeats", is_flag=True, help="Add rows with no ids even if the model has most of them already.")
@click.option("--tune", is_flag=True, help="Then search the settings that are not given, and calibrate.")
@options.metric
@options.on_database
def train(database: Database, printer: Printer, name: str, **chosen: Any) -> None:
    """Create a model, or add documents to it.

    SOURCE is one or more files, a glob, a folder, or - for stdin; or use --table or --query. With --id, a
    document that was trained before is replaced, so a job can be rerun. With no ids, a source whose texts are mostly
    in the model already is refused: after editing a file, use sync or --replace.

    Examples:
        nbsql train tickets tickets.csv --text body --label team
        nbsql train tickets tickets.csv --id id --text subject --text body --label team --tune
        nbsql train tickets --table tickets --text body --label team --db postgresql://localhost/shop
    """
    given = options.given(chosen, needs_source=True)
    with working(
        "Training and tuning" if chosen["tune"] else "Training", wanted=not options.types_input(chosen)
    ) as progress:
        report = database.model(name).train(**given, progress=progress)
    printer.report(report)


@nbsql.command()
@options.model
@options.labelled_source
@options.settings
@options.allow_shrink
@click.option("--dry-run", is_flag=True, help="Report what would change, and change nothing.")
@options.on_database
def sync(database: Database, printer: Printer, name: str, **chosen: Any) -> None:
    """Make a model equal to a source: add, replace and remove.

    Only what changed is tokenised. A source is refused if the model would lose over half of its documents, its
    labels or its vocabulary, or all its labels but one.

    Examples:
        nbsql sync tickets tickets.csv --text body --label team
        nbsql sync tickets --query "SELECT id, team AS label, body AS text FROM tickets" --dry-run
    """
    given = options.given(chosen, needs_source=True)
    with working("Syncing", wanted=not options.types_input(chosen)) as progress:
        report = database.model(name).sync(**given, progress=progress)
    printer.report(report)


@nbsql.command()
@options.model
@click.option("--table", metavar="NAME", required=True, help="The table to follow.")
@options.together(options.id_and_text, options.label, options.weight, options.settings, options.allow_shrink)
@click.option(
    "--wait",
    metavar="SECONDS",
    type=float,
    help="The longest that a commit waits for the model; at first 1. With 0, a commit only records its changes.",
)
@options.on_database
def follow(database: Database, printer: Printer, name: str, **chosen: Any) -> None:
    """Keep a model equal to a PostgreSQL table as it changes.

    Syncs, then puts triggers on the table. A commit applies its changes if the model is free, and otherwise leaves
    them for the next writer or for catch_up. It never fails because of the model.

    Examples:
        nbsql follow tickets --table tickets --text body --label team --db postgresql://localhost/shop
    """
    with working("Syncing"):
        report = database.model(name).follow(**options.given(chosen))
    printer.report(report)
    tell(f"It now follows {chosen['table']}.")


@nbsql.command("catch_up")
@options.model
@options.on_database
def catch_up(database: Database, printer: Printer, name: str) -> None:
    """Apply the changes to a followed table that wait.

    Rows that cannot be trained are counted as rejected. The view nbsql.rejected lists them.

    Examples:
        nbsql catch_up tickets --db postgresql://localhost/shop
    """
    with working("Catching up"):
        outcome = database.model(name).catch_up()
    printer.record(outcome)


@nbsql.command()
@options.model
@options.on_database
def unfollow(database: Database, printer: Printer, name: str) -> None:
    """Stop following a table, and keep what was learnt.

    Examples:
        nbsql unfollow tickets --db postgresql://localhost/shop
    """
    database.model(name).unfollow()
    printer.done(f'Model "{name}" in {database.name} follows no table now.', database=database.name, model=name)


@nbsql.command()
@options.model
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option("--query", metavar="SQL", help="A query that gives the ids.")
@options.on_database
def forget(database: Database, printer: Printer, name: str, ids: tuple[str, ...], query: str | None) -> None:
    """Remove documents, as if they had never been trained.

    Examples:
        nbsql forget tickets 17 42
        nbsql forget tickets --query "SELECT id FROM tickets WHERE team = 'bug'"
    """
    if bool(ids) == (query is not None):
        raise click.UsageError("Give either ids or --query.")
    with working("Forgetting"):
        report = database.model(name).forget(*ids, query=query)
    printer.report(report)


@nbsql.command()
@options.model
@options.settings
@options.on_database
def configure(database: Database, printer: Printer, name: str, **chosen: Any) -> None:
    """Show a model's settings, or change them with no retraining.

    A change of anything but --costs clears the calibration. --ngrams, --char-ngrams, --stop-words and --folding need
    the text again: give them to sync.

    Examples:
        nbsql configure tickets
        nbsql configure tickets --event-model bernoulli --alpha 0.1 --priors uniform
    """
    given = options.given(chosen)
    with working("Configuring", wanted=bool(given)):
        info = database.model(name).configure(**given)
    if given:
        tell(f'Configured model "{name}" in {database.name}.')
    printer.record(info)
