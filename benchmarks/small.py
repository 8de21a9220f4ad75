"""One document at a time: against the peers, and at ten times the corpus."""

import statistics
import subprocess
import sys

from support.places import Place

import nbsql
from benchmarks import peers
from benchmarks.bulk import start_afresh, warmed_up
from benchmarks.corpora import Corpus
from benchmarks.harness import Bench, Clock, duration, header, median_seconds, row

_RUNS = 60
_CHANGES = {
    "Sync, 1% edited": "UPDATE train SET text = text || ' edited' WHERE id % 100 = 0",
    "Sync, 1% rewritten": "UPDATE train SET text = o.text FROM train AS o WHERE o.id = train.id + 1 AND o.id % 100 = 2",
}


def _against_peers(bench: Bench, labels: list[str], texts: list[str]) -> None:
    corpus = Corpus("20ng")
    corpus.load(bench.folder, bench.postgres)
    start_afresh(bench.postgres)
    train_labels, train_texts = corpus.parts()["train"]
    in_process, born = peers.ScikitLearn(train_texts, train_labels), peers.born(bench.postgres, "train")
    born.fit("SELECT id AS item FROM train")
    model = warmed_up(bench.postgres).model("m")
    model.train(table="train")
    assert model.classify(texts[:100]) == in_process.predict(texts[:100])[0]

    times: dict[str, list[float]] = {}
    for run in range(_RUNS):
        clock, text = Clock(), texts[run]
        with clock("learn"):
            model.train([text], [labels[run]], ids=[f"new {run}"])
            model.predict(text)
        model.train([texts[-run - 1]], [labels[-run - 1]], ids=[f"other {run}"])
        with clock("score"):
            model.predict(texts[_RUNS + run])
        with clock("scikit-learn"):
            in_process.predict([texts[_RUNS + run]])
        if run % 20 == 0:
            counts = [dict(model.tokenize(text))]
            with clock("BornClassifierSQL"):
                born.partial_fit(counts, [labels[run]])
                born.predict(counts)
        for job, seconds in clock.seconds.items():
            times.setdefault(job, []).append(seconds)
    header("PostgreSQL, `20ng`", "Peer", "nbsql", "Peer", "Ratio")
    for name, job, peer in (
        ("one 300-character text, model just changed", "score", "scikit-learn"),
        ("learn one document, then score with it", "learn", "BornClassifierSQL"),
    ):
        ours, theirs = statistics.median(times[job]), statistics.median(times[peer])
        bench.ratios[f"PostgreSQL {name}|{peer}"] = theirs / ours
        row(name, peer, duration(ours), duration(theirs), f"**{theirs / ours:.1f}×**")


def _at_two_sizes(bench: Bench, engine: str, url: str, labels: list[str], texts: list[str]) -> None:
    for corpus in (Corpus("20ng"), Corpus("20ng", 10)):
        corpus.load(bench.folder, url)
        if engine == "postgres":
            start_afresh(url)
        with warmed_up(url) as db:
            model, clock = db.model("m"), Clock()
            with clock("train"), db:
                model.train(table="train")
            for change, statement in _CHANGES.items():
                Place(engine, url).sql(statement)
                with clock(change), db:
                    assert model.sync(table="train").replaced
            jobs = (
                lambda run, model=model: model.train([texts[run]], [labels[run]], ids=[f"new {run}"]),
                lambda run, model=model: model.predict(texts[run]),
                lambda run, model=model: model.forget(run * 97),
            )
            small = [duration(median_seconds(job, _RUNS)) for job in jobs]
        syncs = (clock.seconds[change] for change in _CHANGES)
        row(engine, corpus, *small, *(f"{duration(each)} ({each / clock.seconds['train']:.0%})" for each in syncs))


def _command_line(bench: Bench, text: str) -> None:
    path = str(bench.folder / "command.duckdb")
    with nbsql.connect(path) as db:
        db.model("m").train(Corpus("20ng").file(bench.folder, "train"))
    commands = {
        "`nbsql --help`": ["-m", "nbsql", "--help"],
        "`nbsql classify`, DuckDB": ["-m", "nbsql", "classify", "m", "--db", path, "--", text],
        "`nbsql classify`, PostgreSQL": ["-m", "nbsql", "classify", "m", "--db", bench.postgres, "--", text],
        "`import sklearn`": ["-c", "import sklearn"],
        "`import sklearn.naive_bayes`": ["-c", "import sklearn.naive_bayes"],
    }
    header("Command", "Time")
    for name, arguments in commands.items():
        command = [sys.executable, *arguments]
        row(name, duration(median_seconds(lambda _, c=command: subprocess.run(c, check=True, capture_output=True), 7)))


def run(bench: Bench) -> None:
    pairs = [
        (label, text[-300:]) for label, text in zip(*Corpus("20ng").parts()["test"], strict=True) if len(text) > 600
    ]
    labels, texts = map(list, zip(*pairs[::20], strict=True))
    _against_peers(bench, labels, texts)
    _command_line(bench, texts[0])
    header("Engine", "Corpus", "Add one", "Score one", "Forget one", *_CHANGES)
    _at_two_sizes(bench, "postgres", bench.postgres, labels, texts)
    _at_two_sizes(bench, "duckdb", str(bench.folder / "small.duckdb"), labels, texts)
