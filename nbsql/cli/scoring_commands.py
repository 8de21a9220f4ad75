"""The verbs that ask a model about texts and terms."""

import os
import sys
from typing import Any

import click

from nbsql.cli import options
from nbsql.cli.messages import working
from nbsql.cli.printer import Printer, notes
from nbsql.cli.root import nbsql
from nbsql.display.wording import shortened
from nbsql.errors import SourceError
from nbsql.results import Records
lazy from nbsql.database import Database
lazy from nbsql.predictions import answers, is_one_text


@nbsql.command()
@options.model
@click.argument("texts", metavar="[TEXT]...", nargs=-1)
@options.together(options.min_probability, options.encoding)
@options.on_database
def classify(
    database: Database, printer: Printer, name: str, texts: tuple[str, ...], encoding: str | None, **scoring: Any
) -> None:
    """Print the label of each text, or of each line of stdin.

    Without --format, it prints one label a line and nothing else. For files and probabilities, use predict.

    Examples:
        nbsql classify tickets "my card was declined" "the app crashes"
        cat messages.txt | nbsql classify tickets --min-probability 0.8
    """
    model = database.model(name)
    if texts not in ((), ("-",)):
        if encoding:
            raise click.UsageError("--encoding is for lines on stdin.")
        if not is_one_text(texts[0]) and os.path.isfile(texts[0]):
            raise click.UsageError(f"{texts[0]} is a file: to label its rows, use nbsql predict.")
        # One text has a path of its own, which needs no Arrow.
        labels = model.classify(texts, **scoring) if len(texts) > 1 else [model.classify(texts[0], **scoring)]
        if printer.chosen:
            printer.records(Records(["label"], ({"label": label} for label in labels)))
        else:
            printer.labels(labels)
        return
    if not texts and sys.stdin.isatty():
        raise click.UsageError("Give a text, or pipe lines of text in.")
    scoring |= {"source": "-", "input_format": "lines", "encoding": encoding}
    if printer.chosen:
        with printer.stream() as write:
            report = model.predict(**scoring, output=lambda table: write(answers(table).select(["label"])))
    else:
        report = model.predict(**scoring, output=lambda table: printer.labels(answers(table)["label"].to_pylist()))
    notes(report.notes)


@nbsql.command()
@options.model
@options.unlabelled_source
@options.top(None, "Give this many labels for each document, with rank and log_score.")
@options.min_probability
@options.column("keep", "Carry a column of the source into the results. Repeat it for several.", multiple=True)
@click.option("--output", type=click.Path(readable=False), help="Write a .csv, .tsv, .xlsx, .json(l) or .parquet file.")
@click.option("--into", metavar="TABLE", help="Write a table of the database.")
@click.option("--replace", is_flag=True, help="With --into, replace the predictions that the table holds.")
@click.option("--incremental", is_flag=True, help="With --into, score only what is new, changed or another model's.")
@click.option("--rescore", is_flag=True, help="With --incremental, also rows that an older model version scored.")
@options.on_database
def predict(database: Database, printer: Printer, name: str, **chosen: Any) -> None:
    """Label every document of a source, with probabilities.

    SOURCE is a file or - for stdin; or use --table or --query. Rows with no ids are numbered from 1. A known_terms
    of 0 means that the model knows no term of the document.

    Examples:
        nbsql predict tickets inbox.csv --text body --top 2
        nbsql predict tickets inbox.csv --text body --keep body --output labelled.xlsx
        nbsql predict tickets --table inbox --text body --into inbox_teams --incremental
    """
    _refuse_sentence(chosen["source"])
    model, given = database.model(name), options.given(chosen, needs_source=True)
    if "into" in given or "output" in given:
        options.refuse_overwriting(chosen["output"], chosen["source"], database.name)
        with working("Scoring", wanted=not options.types_input(chosen)) as progress:
            report = model.predict(**given, progress=progress)
        printer.report(report)
        return
    # Rows that are streaming to the screen, even through a pager, are progress enough.
    wanted = (printer.format == "table" or printer.is_to_file) and not options.types_input(chosen)
    with printer.stream() as write, working("Scoring", wanted=wanted) as progress:
        report = model.predict(**given, output=write, progress=progress)
    notes(report.notes)


def _refuse_sentence(source: str | None) -> None:
    if source is None or source == "-" or os.path.exists(os.path.expanduser(source)) or "://" in source:
        return
    extension = os.path.splitext(source)[1][1:]
    if not extension.isalnum() and (" " in source or os.sep not in source):
        raise SourceError(f'There is no file "{shortened(source)}". To label a text, use: nbsql classify MODEL "text"')


@nbsql.command()
@options.model
@click.argument("text")
@options.on_database
def explain(database: Database, printer: Printer, name: str, text: str) -> None:
    """Show what each term of a text adds to its label's odds.

    The contributions sum to the log odds of the label against the runner-up.

    Examples:
        nbsql explain tickets "my card was declined"
    """
    printer.explanation(database.model(name).explain(text))


@nbsql.command(options_metavar="[OPTIONS] [MODEL]")
@click.argument("words", metavar="TEXT", nargs=-1, required=True)
@options.on_database
def tokenize(database: Database, printer: Printer, words: tuple[str, ...]) -> None:
    """Show the terms of a text, by default or as a model makes them.

    Examples:
        nbsql tokenize "Don't re-send the e-mail"
        nbsql tokenize tickets "my card was declined"
    """
    *names, text = words
    if len(names) > 1:
        raise click.UsageError("Put the text in quotes.")
    counts = database.model(names[0]).tokenize(text) if names else database.tokenize(text)
    printer.records(Records(["term", "count"], ({"term": term, "count": count} for term, count in counts.items())))


@nbsql.command()
@options.model
@options.top(10, "How many terms for each label.")
@options.on_database
def terms(database: Database, printer: Printer, name: str, top: int) -> None:
    """List each label's most telling terms.

    Examples:
        nbsql terms tickets --top 5
    """
    printer.records(database.model(name).terms(top))
