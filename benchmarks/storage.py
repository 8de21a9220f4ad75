"""Stored bytes for each occurrence, and what 10,000 small updates do to them and to queries."""

import os
import random

from support.places import Place

from benchmarks.bulk import start_afresh
from benchmarks.corpora import Corpus
from benchmarks.harness import Bench, duration, header, median_seconds, row

_UPDATES = 10_000


def _stored_bytes(place: Place) -> int:
    if place.engine == "duckdb":
        place.db.close()
        return os.path.getsize(place.url)
    tables = "FROM pg_class WHERE relkind = 'r' AND relnamespace = 'nbsql'::regnamespace"
    return int(place.sql(f"SELECT sum(pg_total_relation_size(oid)) {tables}")[0][0])


def _on(bench: Bench, place: Place) -> None:
    """Each update gives a document the text of another, so the model stays about the size that it was."""
    corpus, model, chance = Corpus("reuters_r8"), place.db.model("m"), random.Random(0)
    labels, texts = corpus.parts()["train"]
    model.train(corpus.file(bench.folder, "train"))

    def update(_: int) -> None:
        other = chance.randrange(len(texts))
        model.train([texts[other]], [labels[other]], ids=[chance.randrange(len(texts))])

    for when, updates in (("after training", 0), (f"after {_UPDATES:,} updates", _UPDATES)):
        for number in range(updates):
            update(number)
        size, [(occurrences,)] = _stored_bytes(place), place.sql("SELECT count(*) FROM nbsql.occurrences")
        times = [median_seconds(job, 50) for job in (lambda run: model.predict(texts[run][-300:]), update)]
        row(place.engine, when, f"{size / 1e6:.0f} MB", f"{size / occurrences:.0f}", *map(duration, times))
    assert not any(model.check().column("mismatches"))
    place.db.close()


def run(bench: Bench) -> None:
    start_afresh(bench.postgres)
    header("Engine", "`reuters_r8`", "Stored", "Bytes an occurrence", "Score one", "Replace one")
    for place in (Place("postgres", bench.postgres), Place("duckdb", str(bench.folder / "storage.duckdb"))):
        if bench.wants(place.engine):
            _on(bench, place)
