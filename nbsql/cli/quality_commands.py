"""The verbs that measure a model and improve it."""

from pathlib import Path
from typing import Any

import click

from nbsql.cli import options
from nbsql.cli.messages import tell, working
from nbsql.cli.printer import Printer, telling_notes
from nbsql.cli.root import nbsql
lazy from nbsql.database import Database
lazy from nbsql.report import write_report


@nbsql.command()
@options.model
@options.labelled_source
@click.option(
    "--part",
    type=click.Choice(["labels", "confusion", "coverage", "reliability", "thresholds", "mistakes"]),
    help="Print only this table, whole.",
)
@options.top(None, "With --part mistakes, how many to list.")
@options.on_database
def evaluate(database: Database, printer: Printer, name: str, part: str | None, **chosen: Any) -> None:
    """Measure accuracy, by leave-one-out or on a labelled source.

    A training document, in the source too, is scored as if it and its copies had never been trained. CSV gives the
    headline row, and JSON gives everything.

    Examples:
        nbsql evaluate tickets
        nbsql evaluate tickets held_out.csv --text body --label team --format json
        nbsql evaluate tickets --part confusion
        nbsql evaluate tickets held_out.csv --part mistakes --top 20
    """
    given = options.given(chosen)
    if part == "mistakes":
        with telling_notes(), working("Evaluating", wanted=not options.types_input(chosen)) as progress:
            mistakes = database.model(name).mistakes(**given, progress=progress)
        printer.records(mistakes)
        return
    if "top" in given:
        raise click.UsageError("--top goes with --part mistakes.")
    with working("Evaluating", wanted=not options.types_input(chosen)) as progress:
        evaluation = database.model(name).evaluate(**given, progress=progress)
    printer.evaluation(evaluation, part)
    if printer.format == "table" and not part and database.model(name).info().temperature is None:
        tell("This model is not tuned. nbsql train --tune usually makes a more accurate one.")


@nbsql.command()
@options.model
@options.metric
@options.on_database
def tune(database: Database, printer: Printer, name: str, **chosen: Any) -> None:
    """Fit the blend, compare it with plain models, and apply the best.

    It needs no held-out set and no text. To try n-grams too, use train --tune. A table shows the ten best
    candidates; CSV and JSON have them all.

    Examples:
        nbsql tune tickets
        nbsql tune tickets --metric macro_f1
    """
    with working("Tuning"):
        leaderboard = database.model(name).tune(**options.given(chosen))
    tell(f'Tuned model "{name}" in {database.name}.')
    printer.leaderboard(leaderboard)


@nbsql.command()
@options.model
@options.on_database
def calibrate(database: Database, printer: Printer, name: str) -> None:
    """Fit the probabilities to how often the model is right.

    No label changes. It lasts through further training, and a change of settings clears it.

    Examples:
        nbsql calibrate tickets
    """
    with working("Calibrating"):
        fit = database.model(name).calibrate()
    tell(f'Calibrated model "{name}" in {database.name}.')
    printer.record(fit)


@nbsql.command()
@options.model
@options.labelled_source
@options.top(50, "How many documents to list.")
@options.on_database
def audit(database: Database, printer: Printer, name: str, **chosen: Any) -> None:
    """List the training documents most likely to be mislabelled.

    With the source that they were trained from, it shows their texts and the terms that decided.

    Examples:
        nbsql audit tickets --top 20
        nbsql audit tickets tickets.csv --text body --label team
    """
    with working("Auditing", wanted=not options.types_input(chosen)):
        suspects = database.model(name).audit(**options.given(chosen))
    printer.records(suspects)


@nbsql.command()
@options.model
@options.labelled_source
@click.option(
    "--output", type=click.Path(readable=False), default="report.html", show_default=True, help="The page to write."
)
@click.option("--no-texts", is_flag=True, help="Keep the source's texts out of the page.")
@options.on_database
def report(database: Database, printer: Printer, name: str, output: str, no_texts: bool, **chosen: Any) -> None:
    """Write an evaluation with charts, as one HTML page.

    The page works offline. With no source, it is by leave-one-out. With one, it shows the texts of the mistakes.

    Examples:
        nbsql report tickets --output tickets.html
        nbsql report tickets held_out.csv --text body --label team
    """
    given = options.given(chosen)
    options.refuse_overwriting(output, chosen["source"], database.name)
    with working("Evaluating", wanted=not options.types_input(chosen)) as progress:
        write_report(database.model(name), Path(output), texts=not no_texts, **given, progress=progress)
    printer.done(f"Wrote {output}.", database=database.name, model=name, destination=output)
