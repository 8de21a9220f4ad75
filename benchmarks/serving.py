"""Scoring in the caller's process, beside scikit-learn, fastText, ClickHouse and an earlier release of nbsql."""

import pickle
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial

import psycopg
import pyarrow.csv
import pyarrow.parquet as pq
lazy import chdb.session

import nbsql
from benchmarks import peers
from benchmarks.bulk import start_afresh, warmed_up
from benchmarks.corpora import Corpus
from benchmarks.harness import RELEASED, Bench, duration, header, python, row

_OWN_SIZE = [Corpus(name) for name in ("20ng", "banking77", "sms_spam", "zh_waimai")]
_ENLARGED = [Corpus("20ng", 10), Corpus("banking77", 100)]

_LIVE = """
import statistics, sys, time, nbsql
model = nbsql.connect(sys.argv[1]).model("m")
if sys.argv[2]:
    model.train(sys.argv[2])
times = []
for text in sys.argv[3:]:
    start = time.perf_counter()
    model.classify(text)
    times.append(time.perf_counter() - start)
print(statistics.mean(times))
"""
_SCIKIT_LEARN_COMMAND = """
import pickle, sys, pandas
model, inbox = pickle.load(open(sys.argv[1], "rb")), pandas.read_csv(sys.argv[2], keep_default_na=False)
inbox["label"], inbox["probability"] = model.predict(inbox["text"].tolist())
inbox[["id", "label", "probability"]].to_csv(sys.argv[3], index=False)
"""
_CLICKHOUSE_MODEL = """
CREATE TABLE counts ENGINE = MergeTree ORDER BY tuple() AS
SELECT arrayJoin(tokens(lower(text))) AS ngram, toUInt32(class) AS class_id, count() AS count
FROM (SELECT text, dense_rank() OVER (ORDER BY label) AS class FROM file('{train}')) GROUP BY 1, 2;
CREATE TABLE test ENGINE = MergeTree ORDER BY tuple() AS SELECT assumeNotNull(text) AS text, id FROM file('{test}');
CREATE DICTIONARY model (ngram String, class_id UInt32 DEFAULT 0, count UInt64 DEFAULT 0) PRIMARY KEY ngram
SOURCE(CLICKHOUSE(TABLE 'counts')) LAYOUT(NAIVE_BAYES(class_attribute 'class_id' n 1 mode 'token')) LIFETIME(0);
SYSTEM RELOAD DICTIONARY model"""
_CLICKHOUSE_SCORING = """
CREATE OR REPLACE TABLE scored ENGINE = MergeTree ORDER BY tuple() AS
SELECT id, naiveBayesClassifierWithProb('model', arrayStringConcat(tokens(lower(text)), ' ')) AS best FROM test"""

type Job = Callable[[], object]


def _medians(bench: Bench, **jobs: Job) -> dict[str, float]:
    """The jobs take turns."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(bench.repeats):
        for name, job in jobs.items():
            start = time.perf_counter()
            job()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(each) for name, each in times.items()}


def _report(job: str, corpus: object, peer: str, ours: float, theirs: float, target: float) -> None:
    row(job, corpus, peer, duration(ours), duration(theirs), f"**{theirs / ours:.2f}×**", f"{target:g}×")


def _trained(bench: Bench, corpus: Corpus) -> tuple[str, nbsql.Model, peers.ScikitLearn, list[str]]:
    path = str(bench.folder / "serving.duckdb")
    corpus.load(bench.folder, path)
    model = warmed_up(path).model("m")
    model.train(table="train")
    train, test = (pq.read_table(corpus.file(bench.folder, part)).to_pydict() for part in ("train", "test"))
    return path, model, peers.ScikitLearn(train["text"], train["label"], "zh" in corpus.name), test["text"]


def _one_text(bench: Bench, corpus: Corpus, model: nbsql.Model, peer: peers.ScikitLearn, texts: list[str]) -> None:
    texts, scorer = [" ".join(text.split()) for text in texts[:1000]], model.scorer()
    fast = peers.fast_text(*corpus.parts()["train"][::-1], bench.folder / "fasttext.txt")
    times = _medians(
        bench,
        ours=lambda: [scorer.predict(text) for text in texts],
        scikit=lambda: [peer.model.predict_proba(peer.vectorizer.transform([text])) for text in texts],
        fast=lambda: [fast.predict(text.lower() + "\n", 1, 0.0, "strict") for text in texts],
    )
    ours, scikit, fast_time = (seconds / len(texts) for seconds in times.values())
    _report("One text, `Scorer`", corpus, "scikit-learn", ours, scikit, 20)
    _report("One text, `Scorer`", corpus, "fastText", ours, fast_time, 0.7)
    if RELEASED:
        means: dict[str, list[float]] = {sys.executable: [], RELEASED: []}
        for repeat in range(bench.repeats):
            for number, (program, each) in enumerate(means.items()):
                train = "" if repeat else corpus.file(bench.folder, "train")
                arguments = ("-c", _LIVE, f"live{number}.duckdb", train, *texts[:200])
                each.append(float(python(*arguments, program=program, cwd=bench.folder)))
        ours, theirs = map(statistics.median, means.values())
        _report("One text, live `classify`: a process's first 200", corpus, "nbsql 0.1.0", ours, theirs, 5)


def _command_line(bench: Bench, corpus: Corpus, path: str, peer: peers.ScikitLearn) -> None:
    inbox, pickled, scored = (bench.folder / name for name in ("inbox.csv", "peer.pickle", "scored.csv"))
    pyarrow.csv.write_csv(pq.read_table(corpus.file(bench.folder, "test"), columns=["id", "text"]), inbox)
    pickled.write_bytes(pickle.dumps(peer))
    times = _medians(
        bench,
        ours=partial(python, "-m", "nbsql", "predict", "m", inbox, "--db", path, "--output", scored),
        theirs=partial(python, "-c", _SCIKIT_LEARN_COMMAND, pickled, inbox, scored),
    )
    _report("CSV to CSV, command line", corpus, "scikit-learn", *times.values(), 5)


def _table_to_table(bench: Bench, corpus: Corpus, model: nbsql.Model) -> None:
    files = {part: corpus.file(bench.folder, part) for part in ("train", "test")}
    names = (f"scored{number}" for number in range(bench.repeats))
    with tempfile.TemporaryDirectory() as folder, chdb.session.Session(folder) as clickhouse:
        for statement in _CLICKHOUSE_MODEL.format_map(files).split(";"):
            clickhouse.query(statement)
        times = _medians(
            bench,
            ours=lambda: model.predict(table="test", into=next(names)),
            theirs=partial(clickhouse.query, _CLICKHOUSE_SCORING),
        )
    _report("Table to table", corpus, "ClickHouse", *times.values(), 1.2 if corpus.name == "20ng" else 0.6)


def _on_postgres(bench: Bench, corpus: Corpus) -> None:
    corpus.load(bench.folder, bench.postgres)
    start_afresh(bench.postgres)
    with warmed_up(bench.postgres) as db, psycopg.connect(bench.postgres, autocommit=True) as connection:
        db.model("m").train(table="train")
        in_bulk = "SELECT count(label) FROM nbsql.predict_query('m', 'SELECT id, text FROM test', top := {})"
        queries = {
            "best": in_bulk.format(1),
            "`classify` on each row": "SELECT count(nbsql.classify('m', text)) FROM test",
            "top three labels": in_bulk.format(3),
        }
        times = _medians(bench, **{name: partial(connection.execute, sql) for name, sql in queries.items()})
    best = times.pop("best")
    for name, seconds in times.items():
        _report(f"PostgreSQL, {name}", corpus, "`predict_query`", seconds, best, 0.4)


def run(bench: Bench) -> None:
    """Each model is trained and in memory before the clock starts, but for the command line's."""
    header("Job", "Corpus", "Peer", "nbsql", "Peer", "Speed", "Target")
    for corpus in filter(bench.wants, (*_OWN_SIZE, *_ENLARGED)):
        path, model, peer, texts = _trained(bench, corpus)
        agreed = map(str.__eq__, model.classify(texts[:500]), peer.predict(texts[:500])[0], strict=True)
        assert statistics.mean(agreed) > 0.97
        times = _medians(bench, ours=partial(model.predict, texts), theirs=partial(peer.predict, texts))
        target = 5 if corpus.copies > 1 else 2 if "zh" in corpus.name else 3
        _report("A list of texts, `model.predict`", corpus, "scikit-learn", *times.values(), target)
        if corpus == Corpus("banking77"):
            _one_text(bench, corpus, model, peer, texts)
        if corpus in _OWN_SIZE[:2]:
            _on_postgres(bench, corpus)
        if corpus.copies > 1:
            _command_line(bench, corpus, path, peer)
            _table_to_table(bench, corpus, model)
