"""A new model file, read by DuckDB's own command line of an earlier release, from the package duckdb-cli."""

import json
import subprocess
from importlib import metadata

import duckdb

import nbsql

TEXT = "My CARD was refused: Straße, ｃａｒｄ, 日本語の文 🙂"
MODELS = {
    "plain": {},
    "pieces": {"event_model": "bernoulli", "ngrams": 2, "char_ngrams": "3-4", "stop_words": "english"},
}
CALLS = {
    "classify": "SELECT nbsql.classify('{model}', body) AS label FROM inbox",
    "predict": f"FROM nbsql.predict('{{model}}', '{TEXT}', top := 2)",
    "predict_query": "FROM nbsql.predict_query('{model}', 'SELECT id, body FROM inbox', top := 2)",
    "explain": f"FROM nbsql.explain('{{model}}', '{TEXT}')",
    "tags": f"FROM nbsql.tags('{{model}}', '{TEXT}')",
    "tokenize": f"FROM nbsql.tokenize('{TEXT}')",
}


def rounded(rows):
    return json.loads(rows, parse_float=lambda number: round(float(number), 9))


def test_an_earlier_client_gets_the_same_from_every_macro_and_view(tmp_path):
    path = tmp_path / "models.duckdb"
    with nbsql.connect(path) as db:
        for name, settings in MODELS.items():
            db.model(name).train(["card refused 日本語", "app crashes 🙂"], ["billing", "bug"], **settings)
    with duckdb.connect(path) as present:
        present.execute("CREATE TABLE inbox AS FROM (VALUES (1, ?), (2, 'it crashes')) AS v (id, body)", [TEXT])
        public = "WHERE schema_name = 'nbsql' AND NOT starts_with(name, '_')"
        macros = present.sql(f"SELECT function_name AS name FROM duckdb_functions() {public}").fetchall()
        views = present.sql(f"SELECT view_name AS name FROM duckdb_views() {public}").fetchall()
        calls = dict.fromkeys(CALLS[name].format(model=model) for (name,) in macros for model in MODELS)
        queries = [
            f"SELECT CAST(to_json(list(r ORDER BY r)) AS TEXT) FROM ({query}) AS r"
            for query in (*calls, *(f"FROM nbsql.{name}" for (name,) in views))
        ]
        expected = [present.execute(query).fetchone()[0] for query in queries]
    assert len(macros) == len(CALLS)
    assert ("theta_multinomial",) in views

    [client] = (file.locate() for file in metadata.files("duckdb-cli") if file.stem == "duckdb")
    command = [client, "-readonly", "-list", "-noheader", "-nullvalue", "null", "-bail", path]
    script = "; ".join(["SET autoinstall_known_extensions = false", "SELECT version()", *queries])
    ran = subprocess.run([*command, script], capture_output=True, encoding="utf-8")
    assert ran.stderr == ""
    version, *answers = ran.stdout.splitlines()
    assert version.startswith("v1.4")
    for query, answer, wanted in zip(queries, answers, expected, strict=True):
        assert rounded(answer) == rounded(wanted or "null"), query
