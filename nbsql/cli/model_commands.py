"""The verbs that list, move, check and remove models, and install the schema."""

from typing import Any

import click

from nbsql.cli import options
from nbsql.cli.messages import tell, working
from nbsql.cli.printer import Printer, emit
from nbsql.cli.root import nbsql
from nbsql.errors import ModelError
from nbsql.plurals import counted
lazy from nbsql.database import Database, install_script

_file = click.argument("file", type=click.Path(readable=False))


@nbsql.command()
@options.on_database
def models(database: Database, printer: Printer) -> None:
    """List the models, with their sizes.

    CSV and JSON have every setting too. A followed model that has fallen behind its table is marked as stale.

    Examples:
        nbsql models
        nbsql models --db postgresql://localhost/shop --format json
    """
    printer.models(database.models())


@nbsql.command()
@options.model
@click.argument("target")
@click.option("--replace", is_flag=True, help="If TARGET exists, take its place atomically.")
@options.on_database
def copy(database: Database, printer: Printer, name: str, target: str, replace: bool) -> None:
    """Freeze a model under another name.

    Examples:
        nbsql copy tickets tickets_before
        nbsql copy tickets tickets_live --replace
    """
    with working("Copying"):
        database.model(name).copy(target, replace=replace)
    message = f'Copied model "{name}" to "{target}" in {database.name}.'
    printer.done(message, database=database.name, model=name, target=target)


@nbsql.command()
@options.model
@_file
@options.on_database
def export(database: Database, printer: Printer, name: str, file: str) -> None:
    """Write a whole model to a Parquet file.

    Examples:
        nbsql export tickets tickets.parquet
    """
    options.refuse_overwriting(file, database.name)
    with working("Exporting"):
        documents = database.model(name).export(file)
    message = f'Exported model "{name}" in {database.name}, with {counted(documents, "document")}, to {file}.'
    printer.done(message, database=database.name, model=name, destination=file, documents=documents)


@nbsql.command("import")
@options.model
@_file
@click.option("--replace", is_flag=True, help="If MODEL exists, take its place atomically.")
@options.on_database
def import_(database: Database, printer: Printer, name: str, file: str, replace: bool) -> None:
    """Create a model from a file that export wrote, on any engine.

    Examples:
        nbsql import tickets tickets.parquet --replace
        nbsql import tickets tickets.parquet --db postgresql://localhost/shop
    """
    with working("Importing"):
        report = database.model(name).import_(file, replace=replace)
    printer.report(report)


@nbsql.command()
@options.model
@click.option("--repair", is_flag=True, help="Rebuild the counts from the occurrences.")
@options.on_database
def check(database: Database, printer: Printer, name: str, repair: bool) -> None:
    """Verify a model's counts against its occurrences.

    The exit status is 1 if they disagree and were not repaired.

    Examples:
        nbsql check tickets
        nbsql check tickets --repair
    """
    with working("Checking"):
        parts = database.model(name).check(repair=repair)
    printer.records(parts)
    damaged = any(parts.column("mismatches"))
    if damaged and not repair:
        raise ModelError(f'the model "{name}" in {database.name} is damaged; --repair rebuilds its counts')
    tell(f'Model "{name}" in {database.name} {"was repaired" if damaged else "is sound"}.')


@nbsql.command()
@options.model
@options.on_database
def drop(database: Database, printer: Printer, name: str) -> None:
    """Remove a model with all that it was trained on.

    Examples:
        nbsql drop tickets
    """
    with working("Dropping"):
        database.drop(name)
    printer.done(f'Dropped model "{name}" from {database.name}.', database=database.name, model=name)


@nbsql.command()
@options.on_database
def purge(database: Database, printer: Printer) -> None:
    """Erase forgotten documents from the database's files.

    What forget and drop delete stays on disk until its space is used again. This rewrites the files without it.
    Other work on the models waits meanwhile.

    Examples:
        nbsql purge
    """
    with working("Purging"):
        database.purge()
    printer.done(f"Purged {database.name}.", database=database.name)


@nbsql.command()
@options.on_database
def upgrade(database: Database, printer: Printer) -> None:
    """Install nbsql's schema, or bring it to this release.

    Examples:
        nbsql upgrade
        nbsql upgrade --db postgresql://localhost/shop --schema classifiers
    """
    with working("Upgrading"):
        before, after = database.upgrade()
    change = "is installed at" if before is None else "is already at" if before == after else f"went from {before} to"
    message = f'Schema "{database.schema}" in {database.name} {change} revision {after}.'
    printer.done(message, database=database.name, schema=database.schema, before=before, after=after)


@nbsql.command()
@click.argument("name", metavar="[MODEL]", required=False)
@click.option("--dialect", type=click.Choice(["postgresql"]), help="The install script's engine.")
@click.option("--from", "start", metavar="REVISION", help="Print only the upgrade from this revision.")
@options.together(options.in_database, options.top(None, "Give this many labels for each document."))
@options.min_probability
@options.common
def sql(
    name: str | None,
    dialect: str | None,
    start: str | None,
    db: str | None,
    schema: str | None,
    format: Any,
    **chosen: Any,
) -> None:
    """Print the install script, or a model's scoring query.

    With no MODEL: the whole PostgreSQL install, to review or to pipe to psql. It makes no connection.

    With MODEL and --table or --query: one plain query that scores those rows, as predict does.

    Examples:
        nbsql sql --dialect postgresql > install.sql
        nbsql sql tickets --table inbox --text body
    """
    given = options.given(chosen)
    if name is None:
        if given:
            raise click.UsageError("A scoring query needs a MODEL.")
        text = install_script(start=start, schema=schema)
    elif dialect or start:
        raise click.UsageError("--dialect and --from are for the install script, which takes no MODEL.")
    elif not given.keys() & {"table", "query"}:
        raise click.UsageError("Give the rows to score, with --table or --query.")
    else:
        text = options.connected(db, schema).model(name).sql(**given)
    if format in ("csv", "json"):
        Printer(format).record({"sql": text})
    else:
        emit(text.rstrip("\n") + "\n")
