"""From raw text to a committed model, and from raw text to stored predictions."""

import shutil
from functools import partial
from pathlib import Path

import psycopg
import pyarrow.parquet as pq
from support.places import Place

import nbsql
from benchmarks import peers
from benchmarks.corpora import Corpus
from benchmarks.harness import Bench, Clock, Result, duration, header, row

_OWN_SIZE = [Corpus(name) for name in ("20ng", "banking77", "sms_spam", "zh_waimai")]
_ENLARGED = [Corpus("20ng", 10), Corpus("banking77", 100), Corpus("sms_spam", 100), Corpus("zh_waimai", 30)]
_MANY_LABELS = Corpus("banking77", 100, label_splits=13)

type Predictions = tuple[list[str], list[float]]


def start_afresh(url: str) -> None:
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("DROP SCHEMA IF EXISTS nbsql CASCADE")
        connection.execute("DROP TABLE IF EXISTS scored, born_corpus, born_params, born_weights")
        connection.execute("CHECKPOINT")


def warmed_up(url: str) -> nbsql.Database:
    """With the schema installed and the library loaded, as the peers' imports are not timed either."""
    db = nbsql.connect(url)
    model = db.model("warm")
    model.train(query="SELECT * FROM (VALUES (1, 'x', 'aa'), (2, 'y', 'bb')) AS rows (id, label, text)")
    model.predict(["aa"])
    model.drop()
    return db


def _nbsql(url: str, clock: Clock) -> Predictions:
    embedded = "://" not in url
    if embedded:
        url = shutil.copy(url, f"{url}.run")
    else:
        start_afresh(url)
    db = warmed_up(url)
    # Closing a DuckDB file writes its checkpoint, which is work that would otherwise be deferred.
    with clock("train"), db:
        db.model("m").train(table="train")
    with clock("score"), db:
        db.model("m").predict(table="test", into="scored")
    rows = Place("duckdb" if embedded else "postgres", url).sql("SELECT label, probability FROM scored ORDER BY id")
    return [label for label, _ in rows], [probability for _, probability in rows]


def _in_memory(train: Path, test: Path, clock: Clock) -> Predictions:
    given, texts = pq.read_table(train).to_pydict(), pq.read_table(test)["text"].to_pylist()
    with clock("train"):
        model = peers.ScikitLearn(given["text"], given["label"], "zh" in train.name)
    with clock("score"):
        return model.predict(texts)


def _round_trip(url: str, chinese: bool, clock: Clock) -> Predictions:
    start_afresh(url)
    with psycopg.connect(url, client_encoding="UTF8") as connection:
        with clock("train"):
            rows = connection.execute("SELECT text, label FROM train").fetchall()
            model = peers.ScikitLearn([text for text, _ in rows], [label for _, label in rows], chinese)
        with clock("score"):
            ids, texts = zip(*connection.execute("SELECT id, text FROM test").fetchall(), strict=True)
            labels, probabilities = model.predict(list(texts))
            connection.execute("CREATE TABLE scored (id bigint, label text, probability float8)")
            with connection.cursor().copy("COPY scored FROM STDIN") as copy:
                for values in zip(ids, labels, probabilities, strict=True):
                    copy.write_row(values)
            connection.commit()
    order = sorted(range(len(ids)), key=ids.__getitem__)
    return [labels[i] for i in order], [probabilities[i] for i in order]


def _born(url: str, clock: Clock) -> None:
    """It is another classifier, so its predictions are not compared. It does not have to store them."""
    start_afresh(url)
    trainer, scorer = peers.born(url, "train"), peers.born(url, "test")
    with clock("train"):
        trainer.fit("SELECT id AS item FROM train")
        trainer.deploy()
    with clock("score"):
        assert len(scorer.predict("SELECT id AS item FROM test"))


def _report(bench: Bench, engine: str, corpus: Corpus, results: dict[str, Result]) -> None:
    ours = results.pop("nbsql")
    for peer, theirs in results.items():
        if theirs.answer:
            # Not all, since the peer's tokeniser differs on the odd character. Labels may differ in a tie.
            same = sum(abs(a - b) < 0.02 for a, b in zip(ours.answer[1], theirs.answer[1], strict=True))
            agree = sum(a == b for a, b in zip(ours.answer[0], theirs.answer[0], strict=True))
            assert min(same, agree if corpus.label_splits == 1 else same) > 0.97 * len(ours.answer[0]), (same, agree)
        cells = []
        for job in ("train", "score"):
            ratio = bench.ratios[f"{engine} {job}, {corpus}|{peer}"] = theirs.seconds[job] / ours.seconds[job]
            cells += [duration(ours.seconds[job]), duration(theirs.seconds[job]), f"**{ratio:.1f}×**"]
        row(corpus, peer, *cells, f"{ours.megabytes:.0f}", f"{theirs.megabytes:.0f}")


def _header() -> None:
    header("Corpus", "Peer", "Train", "Peer", "Ratio", "Score", "Peer", "Ratio", "MB", "Peer")


def on_duckdb(bench: Bench) -> None:
    _header()
    path = str(bench.folder / "bench.duckdb")
    for corpus in filter(bench.wants, (*_OWN_SIZE, *_ENLARGED, _MANY_LABELS)):
        corpus.load(bench.folder, path)
        files = [corpus.file(bench.folder, part) for part in ("train", "test")]
        contenders = {"nbsql": partial(_nbsql, path), "scikit-learn": partial(_in_memory, *files)}
        _report(bench, "DuckDB", corpus, bench.race(contenders))


def on_postgres(bench: Bench) -> None:
    _header()
    for corpus in filter(bench.wants, (*_OWN_SIZE, *_ENLARGED[:2])):
        corpus.load(bench.folder, bench.postgres)
        chinese = corpus.name.startswith("zh")
        contenders = {"nbsql": partial(_nbsql, bench.postgres)}
        if corpus.copies == 1 and not chinese:
            contenders["BornClassifierSQL"] = partial(_born, bench.postgres)
        contenders["scikit-learn"] = partial(_round_trip, bench.postgres, chinese)
        _report(bench, "PostgreSQL", corpus, bench.race(contenders))
