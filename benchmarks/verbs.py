"""Every verb through every interface, for each event model, on a large model and on a small one among 200 others."""

import subprocess
import sys
from collections.abc import Callable
from itertools import count

from support.places import Place, literal

from benchmarks.bulk import start_afresh, warmed_up
from benchmarks.corpora import Corpus
from benchmarks.harness import Bench, duration, header, median_seconds, row

_EVENT_MODELS = ("multinomial", "bernoulli", "complement")
_ids = count()


def _jobs(bench: Bench, place: Place, name: str, text: str, label: str) -> dict[str, Callable[[], object]]:
    model, quoted = place.db.model(name), literal(text)
    own, held_out = (
        f"SELECT * FROM {t}" + (" WHERE id % 100 = 0" if name == "small" else "") for t in ("train", "test")
    )

    def command(*arguments: str) -> None:
        place.db.close()
        nbsql = [sys.executable, "-m", "nbsql", arguments[0], name, "--db", place.url]
        subprocess.run([*nbsql, *arguments[1:]], check=True, capture_output=True)

    def add_and_forget() -> None:
        id = f"new {next(_ids)}"
        model.train([text], [label], ids=[id])
        model.classify(text)
        model.forget(id)

    return {
        "Python: predict one text": lambda: model.predict(text),
        "Python: explain": lambda: model.explain(text),
        "Python: predict a table": lambda: model.predict(query=held_out),
        "Python: add one, score, forget it": add_and_forget,
        "Python: sync, nothing changed": lambda: model.sync(query=own),
        "Python: evaluate a table": lambda: model.evaluate(query=held_out),
        "Python: leave-one-out": model.evaluate,
        "Python: audit": model.audit,
        "Python: terms": model.terms,
        "Python: check": model.check,
        "Python: export": lambda: model.export(bench.folder / "model.parquet"),
        "Python: report": lambda: model.report(bench.folder / "report.html"),
        "SQL: θ of one term": lambda: place.sql(
            f"SELECT * FROM nbsql.theta_multinomial WHERE model = '{name}' AND term = 'the'"
        ),
        "SQL: explain": lambda: place.sql(f"SELECT * FROM nbsql.explain('{name}', {quoted})"),
        "SQL: classify over a table": lambda: place.sql(
            f"SELECT count(nbsql.classify('{name}', text)) FROM ({held_out}) AS t"
        ),
        "SQL: predict_query": lambda: place.sql(
            f"SELECT count(label) FROM nbsql.predict_query('{name}', 'SELECT id, text FROM ({held_out}) AS t')"
        ),
        "Command line: explain": lambda: command("explain", "--", text),
        "Command line: predict a table": lambda: command("predict", "--query", held_out),
    }


def _on(bench: Bench, place: Place) -> None:
    corpus = Corpus("20ng")
    corpus.load(bench.folder, place.url)
    labels, texts = corpus.parts()["train"]
    db = warmed_up(place.url)
    db.model("large").train(table="train")
    for number in range(200):
        db.model(f"other {number}").train(query=f"SELECT * FROM train WHERE id % 200 = {number}")
    db.model("small").train(query="SELECT * FROM train WHERE id % 100 = 0")
    db.close()
    columns: list[dict[str, float]] = []
    for name, event_model in [*(("large", each) for each in _EVENT_MODELS), ("small", "multinomial")]:
        model = place.db.model(name)
        model.configure(event_model=event_model)
        column = {}
        for job, work in _jobs(bench, place, name, texts[0][-300:], labels[0]).items():
            first = median_seconds(lambda _, work=work: work(), 1)
            column[job] = first if first > 1 else median_seconds(lambda _, work=work: work(), bench.repeats)
        if event_model == "multinomial":
            column["Python: tune"] = median_seconds(lambda _, model=model: model.copy("tuned", replace=True).tune(), 1)
        columns.append(column)
        print(name, event_model, {job: duration(seconds) for job, seconds in column.items()}, file=sys.stderr)
    header(f"{place.engine}, `20ng`", *_EVENT_MODELS, "114 documents among 200 models")
    for job in columns[0]:
        row(job, *(duration(column[job]) if job in column else "" for column in columns))
    place.db.close()


def _short_texts(bench: Bench, place: Place) -> dict[str, float]:
    Corpus("banking77", 100).load(bench.folder, place.url)
    model = place.db.model("short")
    model.train(table="train")
    place.db.close()
    jobs = {
        "Python": lambda _: model.predict(table="test"),
        "Python, top 3": lambda _: model.predict(table="test", top=3),
        "Python, evaluate": lambda _: model.evaluate(table="test"),
        "SQL, predict_query": lambda _: place.sql(
            "SELECT count(label) FROM nbsql.predict_query('short', 'SELECT id, text FROM test')"
        ),
    }
    times = {job: median_seconds(work, 1) for job, work in jobs.items()}
    place.db.close()
    return times


def run(bench: Bench) -> None:
    start_afresh(bench.postgres)
    both = (Place("duckdb", str(bench.folder / "verbs.duckdb")), Place("postgres", bench.postgres))
    places = [place for place in both if bench.wants(place.engine)]
    for place in places:
        _on(bench, place)
    columns = [_short_texts(bench, place) for place in places]
    header("`banking77` × 100", *(place.engine for place in places))
    for job in columns[0] if columns else ():
        row(job, *(duration(column[job]) for column in columns))
