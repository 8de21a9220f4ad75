"""The public corpora, which are not part of the project. NBSQL_CORPORA names their folder."""

import csv
import gzip
import os
from functools import cache
from pathlib import Path

import pytest

from support.sizes import FULL

FOLDER = Path(os.environ.get("NBSQL_CORPORA") or Path(__file__).parents[3] / "shared" / "corpora")


def corpus_file(corpus, part):
    path = FOLDER / corpus / f"{part}.csv.gz"
    if not path.exists():
        pytest.skip(f"the corpus {corpus} is not here: set NBSQL_CORPORA")
    return path


@cache
def corpus(name, part):
    """Its ids, labels and texts."""
    csv.field_size_limit(2**30)
    with gzip.open(corpus_file(name, part), "rt", encoding="utf-8", newline="") as file:
        return tuple(map(list, zip(*list(csv.reader(file))[1:], strict=True)))


def sampled_file(name, part, folder):
    """Every tenth document, or all of them in a full run."""
    if FULL:
        return corpus_file(name, part)
    path = folder / f"{part}.csv.gz"
    with gzip.open(path, "wt", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("id", "label", "text"), *list(zip(*corpus(name, part), strict=True))[::10]])
    return path
