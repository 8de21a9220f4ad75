"""The verbs that look after a model over time. A scheduler reads their verdicts from the exit status."""

from typing import Any

import click

from nbsql.cli import options
from nbsql.cli.messages import tell, working
from nbsql.cli.printer import Printer, telling_notes
from nbsql.cli.root import nbsql
from nbsql.plurals import counted
lazy from nbsql.database import Database

_NEEDS_ATTENTION = 3


@nbsql.command()
@click.argument("name", metavar="CANDIDATE")
@click.argument("live")
@options.labelled_source
@click.option("--tolerance", type=float, metavar="SHARE", help="How much worse it may be, such as 0.005.  [default: 0]")
@click.option("--previous", metavar="NAME", help="Where the replaced model is kept.  [default: LIVE_previous]")
@click.option("--dry-run", is_flag=True, help="Compare, and change nothing.")
@options.on_database
def promote(database: Database, printer: Printer, name: str, live: str, **chosen: Any) -> None:
    """Replace a live model with a candidate that is no worse.

    Both are scored on the source or, with none, on their training documents. Neither gains by having been trained on
    a text. The exit status is 3 if the candidate is worse.

    Examples:
        nbsql promote tickets tickets_live
        nbsql promote tickets tickets_live checked.csv --tolerance 0.005 --format json
    """
    given = options.given(chosen)
    with telling_notes(), working("Comparing", wanted=not options.types_input(chosen)) as progress:
        result = database.model(name).promote(live, **given, progress=progress)
    printer.record(result)
    if not result.promoted:
        tell(f'Model "{name}" is worse than "{live}", which stays as it was.')
        click.get_current_context().exit(_NEEDS_ATTENTION)
    elif chosen["dry_run"]:
        tell(f'This was a dry run. Model "{name}" would be promoted to "{live}".')
    else:
        kept = f' The replaced model is kept as "{result.kept_as}".' if result.kept_as else ""
        tell(f'Model "{live}" in {database.name} is now a copy of "{name}".{kept}')


@nbsql.command()
@options.model
@options.unlabelled_source
@click.option("--min-shift", type=float, metavar="SHARE", help="The least change that matters.  [default: 0.1]")
@options.on_database
def drift(database: Database, printer: Printer, name: str, **chosen: Any) -> None:
    """Test whether new texts are unlike the training texts.

    It needs no labels. It compares unknown terms, confidence and the mix of labels with those of held-out training
    documents. The exit status is 3 if a change is both beyond chance and large.

    Examples:
        nbsql drift tickets this_week.csv --text body
        nbsql drift tickets --table inbox --format json
    """
    given = options.given(chosen, needs_source=True)
    with telling_notes(), working("Comparing", wanted=not options.types_input(chosen)) as progress:
        result = database.model(name).drift(**given, progress=progress)
    printer.record(result)
    if result.drifted:
        tell(f'The texts have drifted from those of model "{name}", in: {", ".join(result.changed)}.')
        click.get_current_context().exit(_NEEDS_ATTENTION)
    tell(f'No drift from model "{name}" shows in {counted(result.documents, "new text")}.')


@nbsql.command()
@options.model
@options.on_database
def history(database: Database, printer: Printer, name: str) -> None:
    """List what changed a model, and when.

    Examples:
        nbsql history tickets
        nbsql history tickets_live --format json
    """
    printer.records(database.model(name).history())
