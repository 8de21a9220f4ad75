"""A small model to try things on. Its support tickets are made up: model-written and model-labelled."""

import csv
from importlib.resources import as_file, files

from nbsql.errors import ModelError
lazy from nbsql.database import Database
lazy from nbsql.results import WriteReport

NAME = "demo"
NEW_TEXTS = (
    "Why was my card charged twice?",
    "The app freezes whenever I open a photo",
    "I am locked out and my password won't reset",
    "My parcel is late and tracking shows nothing",
)
MIXED_TEXT = "The package arrived damaged, so I want a refund"

_SAMPLE = files(__name__) / "tickets.csv"


def train(database: Database) -> WriteReport:
    """A model of this name that holds anything but the sample is the user's, and is left alone."""
    model = database.model(NAME)
    with _SAMPLE.open(encoding="utf-8") as file:
        sample = {(row["id"], row["label"]) for row in csv.DictReader(file)}
    for found in database.models():
        if found.model == NAME and not (
            found.documents == len(sample) and {(row.id, row.label) for row in model.held_out()} == sample
        ):
            raise ModelError(
                f'{database.name} has a model of your own named "{NAME}". Use another --schema, or leave out --db.'
            )
    with as_file(_SAMPLE) as path:
        # With its id column found unaided, training never replaces a document.
        return model.train(path)
