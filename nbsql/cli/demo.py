"""A first run that needs no data and no server."""

from typing import Any

from nbsql.cli import options
from nbsql.cli.messages import tell, working
from nbsql.cli.printer import Printer, emit
from nbsql.cli.root import nbsql
from nbsql.results import Records
lazy from nbsql import demo as sample

_NEXT_STEPS = """
Now with your own data: a CSV, Excel, JSON or Parquet file, or a table.

  nbsql train tickets tickets.csv --text body --label team --tune
  nbsql evaluate tickets
  nbsql classify tickets "my card was declined"
  nbsql predict tickets inbox.csv --text body --output labelled.csv

Models go in models.duckdb. For PostgreSQL, add --db postgresql://host/name.
"""


@nbsql.command()
@options.common
def demo(db: str | None, schema: str | None, format: Any) -> None:
    """Train on a bundled sample, classify new texts and explain one.

    It runs in memory and leaves nothing behind, whatever NBSQL_DB says. With --db, it keeps a model named demo there,
    and never touches one of your own of that name. CSV and JSON give only the predictions.

    Examples:
        nbsql demo
        nbsql demo --db demo.duckdb
    """
    database, printer = options.connected(db or ":memory:", schema), Printer(format or "table")
    model = database.model(sample.NAME)
    with working("Training"):
        report = sample.train(database)
    predictions = Records(
        ["text", "label", "probability"], ({"text": text} | model.predict(text) for text in sample.NEW_TEXTS)
    )
    if db:
        tell(report.summary)
    if printer.format != "table":
        printer.records(predictions)
        return
    emit(f"Trained on {report.documents} support tickets: {', '.join(model.priors().column('label'))}.\n")
    emit("\nTexts that it has not seen:\n\n")
    printer.records(predictions)
    emit(f'\nWhy it labels "{sample.MIXED_TEXT}" as it does:\n\n')
    printer.explanation(model.explain(sample.MIXED_TEXT))
    emit(_NEXT_STEPS)
