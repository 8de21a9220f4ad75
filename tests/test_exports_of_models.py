import json

import pyarrow.parquet as pq
import pytest
from support.jobs import ODD, many

import nbsql

TEXTS = ["the card was declined", "app crashes crashes", "", None, "今天下雨 the", ODD]
DOCUMENTS = {"source": TEXTS, "labels": [1, 2, 1, 2, 2, 1], "ids": range(6), "weights": [1, 2.5, 1, 0.1, 1, 1]}


@pytest.mark.parametrize(
    "settings",
    [
        {"priors": {1: 0.3, 2: 0.7}, "stop_words": ["the", "was"], "ngrams": 2, "weighting": "log", "alpha": 0.1},
        {"event_model": "bernoulli", "priors": "uniform", "max_terms": 4, "char_ngrams": "3-4"},
    ],
)
def test_a_model_moves_whole_to_the_other_engine(place, model, installed_places, tmp_path, settings):
    other = installed_places("duckdb" if place.engine == "postgres" else "postgres")
    model.train(**DOCUMENTS, **settings)
    model.calibrate()
    assert model.export(tmp_path / "m.parquet") == 6
    moved = other.db.model("m")
    try:
        assert moved.import_(tmp_path / "m.parquet").added == 6
        assert other.state("m") == place.state("m")
        unstamped = {"version": 0, "updated_at": None}
        assert moved.info() | unstamped == model.info() | unstamped
        for there, here in zip(moved.predict(TEXTS, top=2), model.predict(TEXTS, top=2), strict=True):
            assert there == pytest.approx(here)
        assert not any(moved.check().column("mismatches"))
        assert moved.sync(**DOCUMENTS).unchanged == 6
    finally:
        other.clear()


def test_import_replaces_only_when_asked(place, db, model, tmp_path):
    model.train(query=many(1, 300))
    model.export(tmp_path / "m.parquet")
    live = db.model("live")
    live.train(["aa"], ["x"], stop_words="english", alpha=3)
    with pytest.raises(nbsql.ModelError, match="exists"):
        live.import_(tmp_path / "m.parquet")
    live.import_(tmp_path / "m.parquet", replace=True)
    assert place.state("live") == place.state("m")


def test_a_model_of_empty_documents(place, db, model, tmp_path):
    model.train(["", None], ["x", "y"])
    model.export(tmp_path / "m.parquet")
    db.model("n").import_(tmp_path / "m.parquet")
    assert place.state("n") == place.state("m")


def with_metadata(**changes):
    def change(path):
        table = pq.read_table(path)
        stored = json.loads(table.schema.metadata[b"nbsql"]) | changes
        pq.write_table(table.replace_schema_metadata({"nbsql": json.dumps(stored)}), path)

    return change


def flip_a_bit(path):
    digests = pq.read_metadata(path).row_group(0).column(3)
    content = bytearray(path.read_bytes())
    content[digests.dictionary_page_offset + 100] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "no file"),
        (lambda path: path.write_bytes(path.read_bytes()[:-50]), "not a model"),
        (lambda path: pq.write_table(pq.read_table(path).replace_schema_metadata(), path), "not a model"),
        (lambda path: pq.write_table(pq.read_table(path).slice(1), path), "was changed"),
        (flip_a_bit, "damaged"),
        (with_metadata(format=3), "newer nbsql"),
        (with_metadata(label_type="no such type"), "was changed"),
        (with_metadata(alpha=-1), "alpha must be"),
    ],
)
def test_a_bad_file_is_refused_and_the_live_model_stays(place, model, tmp_path, damage, message):
    model.train(query=many(1, 50))
    state, path = place.state("m"), tmp_path / "m.parquet"
    model.export(path)
    damage(path)
    with pytest.raises(nbsql.NbsqlError, match=message):
        model.import_(path, replace=True)
    assert place.state("m") == state


@pytest.mark.engines("duckdb")
def test_an_export_replaces_only_an_export_and_keeps_it_private(model, tmp_path):
    model.train(["aa", "bb"], ["x", "y"])
    model.export(path := tmp_path / "m.parquet")
    path.chmod(0o600)
    model.export(path)
    assert path.stat().st_mode & 0o777 == 0o600

    pq.write_table(pq.read_table(path).replace_schema_metadata(), tmp_path / "data.parquet")
    (tmp_path / "data.csv").write_text("label,text\nx,aa\n")
    for data in (tmp_path / "data.parquet", tmp_path / "data.csv"):
        before = data.read_bytes()
        with pytest.raises(nbsql.OutputError, match="not an earlier export"):
            model.export(data)
        assert data.read_bytes() == before


def test_a_failed_export_leaves_nothing(model, tmp_path):
    model.train(["aa"], ["x"])
    (tmp_path / "folder").mkdir()
    for path in ("absent/m.parquet", "folder"):
        with pytest.raises(nbsql.OutputError, match="cannot write"):
            model.export(tmp_path / path)
    assert [path.name for path in tmp_path.rglob("*")] == ["folder"]
