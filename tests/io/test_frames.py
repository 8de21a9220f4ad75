"""Frames in, and the same kind out."""

import subprocess
import sys

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from nbsql import NbsqlError, SettingError, SourceError, connect
from nbsql.io.readers.chunks import BATCH_ROWS

COLUMNS = ["id", "label", "probability", "known_terms"]


@pytest.fixture(params=[pd.DataFrame, pl.DataFrame, pa.table], ids=["pandas", "polars", "arrow"])
def frame(request):
    return request.param


def arrow(result):
    return pa.Table.from_pandas(result, preserve_index=False) if isinstance(result, pd.DataFrame) else pa.table(result)


def test_a_frame_comes_back_as_its_own_kind_in_its_own_order(model, frame):
    assert model.train(frame({"ID": [1, 2], "Label": ["x", "y"], "Text": ["aa", "bb"]})).added == 2
    source = frame({"id": [9, 3, 7, 3], "body": ["bb", None, "aa aa zz", "aa"], "price": [1.5, None, 3.0, 4.0]})

    result = model.predict(source, text="body", keep=["price", "body"])
    assert type(result) is type(source)
    assert arrow(result).to_pydict() == {
        "id": [9, 3, 7, 3],
        "label": ["y", "x", "x", "x"],
        "probability": pytest.approx([2 / 3, 1 / 2, 4 / 5, 2 / 3]),
        "known_terms": [1, 0, 1, 1],
        "price": [1.5, None, 3.0, 4.0],
        "body": ["bb", None, "aa aa zz", "aa"],
    }

    ranked = arrow(model.predict(source, text="body", top=5, keep="price"))
    assert ranked.column_names == [*COLUMNS, "rank", "log_score", "price"]
    assert ranked["id"].to_pylist() == [9, 9, 3, 3, 7, 7, 3, 3]
    assert ranked["rank"].to_pylist() == [1, 2] * 4
    assert ranked["label"].to_pylist() == list("yxxyxyxy")


@pytest.mark.parametrize(("labels", "kind"), [([2, 10], pa.int64()), ([True, False], pa.bool_())])
def test_labels_keep_their_type_where_some_or_all_are_withheld(model, frame, labels, kind):
    model.train(frame({"label": labels, "text": ["aa", "bb"]}))
    source = frame({"text": ["bb", "zz", "aa"]})
    for least, expected in [(None, None), (0.6, [labels[1], None, labels[0]]), (1, [None] * 3)]:
        found = arrow(model.predict(source, min_probability=least))["label"]
        assert found.type == kind
        assert found.to_pylist() == expected if least else found.null_count == 0


@pytest.mark.parametrize("top", [None, 2])
def test_an_empty_frame_gives_an_empty_one_with_the_same_columns_and_types(model, frame, top):
    model.train(["aa", "bb"], [1, 2])
    source = frame({"id": [5], "text": ["aa"], "price": [1.5]})
    full, empty = (model.predict(rows, top=top, keep="price") for rows in (source, source[:0]))
    assert type(empty) is type(source)
    assert len(empty) == 0
    assert arrow(empty).schema.remove_metadata() == arrow(full).schema.remove_metadata()


def test_an_empty_query_gives_the_same_types_as_a_full_one(model):
    model.train(["aa", "bb"], [1, 2])
    full, empty = (
        model.predict(query=f"SELECT 'k' AS id, 'aa' AS text WHERE {holds}", top=2).to_arrow()
        for holds in ("true", "false")
    )
    assert (len(empty), empty.schema) == (0, full.schema)


def test_order_holds_across_batches(model, frame):
    model.train(["aa", "bb"], [0, 1])
    ids = list(range(2 * BATCH_ROWS + 5, 0, -1))
    source = frame({"id": ids, "text": ["bb" if id % 3 else "aa" for id in ids]})
    if isinstance(source, pd.DataFrame):
        source.index = ids
    result = model.predict(source)
    assert arrow(result)["id"].to_pylist() == ids
    assert arrow(result)["label"].to_pylist() == [int(id % 3 > 0) for id in ids]
    assert not isinstance(source, pd.DataFrame) or result.index.equals(source.index)


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(["c", "a", "c"], name="key"),
        pd.MultiIndex.from_tuples([(2, "a"), (1, "b"), (1, "a")], names=["one", "two"]),
        pd.to_datetime(["2020-03-01", "2020-01-01", "2020-02-01"], utc=True),
    ],
    ids=["repeats", "levels", "dates"],
)
def test_pandas_keeps_its_index(model, index):
    model.train(pd.Series(["aa", "bb"], index=[1, 0]), labels=pd.Series(["x", "y"], index=[1, 0], dtype="category"))
    source = pd.DataFrame({"text": ["bb", float("nan"), "aa"]}, index=index)
    source["team"] = model.predict(source)["label"]
    assert source["team"].tolist() == ["y", "x", "x"]
    pd.testing.assert_index_equal(model.predict(source["text"]).index, index)
    pd.testing.assert_index_equal(model.predict(source, top=2).index, index.repeat(2))


def test_series_and_lazy_sources_give_their_librarys_frame(model):
    model.train(["aa", "bb"], ["x", "y"])
    texts = ["bb", "aa"]
    for source, kind in [
        (pd.Series(texts), pd.DataFrame),
        (pl.Series(texts), pl.DataFrame),
        (pl.LazyFrame({"text": texts}), pl.DataFrame),
        (pa.chunked_array([texts[:1], texts[1:]]), pa.Table),
        (pa.table({"text": texts}).to_reader(1), pa.Table),
    ]:
        result = model.predict(source)
        assert type(result) is kind
        assert arrow(result).select(["id", "label"]).to_pydict() == {"id": [1, 2], "label": ["y", "x"]}


def test_records_turn_into_each_kind_of_frame(model):
    model.train(["aa", "bb"], [1, 2])
    records = model.predict(["bb", "aa"])
    for result in (records.to_pandas(), records.to_polars(), records.to_arrow()):
        assert arrow(result).to_pylist() == list(records)


def test_a_kept_column_never_hides_a_prediction(model, frame):
    model.train(["aa", "bb"], ["x", "y"])
    with pytest.raises(SettingError, match='"label" cannot be kept'):
        model.predict(frame({"text": ["aa"], "label": ["y"]}), keep="label")


WITHOUT_OPTIONAL_LIBRARIES = """
import sys

class Absent:
    def find_spec(self, name, path=None, target=None):
        if name.partition(".")[0] in ("pandas", "polars", "sklearn"):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)

sys.meta_path.insert(0, Absent())
import nbsql, pyarrow
from nbsql.report import write_report

model = nbsql.connect(sys.argv[1]).model("m")
model.train(["aa", "aa cc", "bb", "bb cc"], [1, 1, 2, 2])
print(model.classify(["bb", "aa"]), model.predict(pyarrow.table({"text": ["bb"]}))["label"].to_pylist())
write_report(model, "report.html")
try:
    import nbsql.sklearn
except ImportError as error:
    print(error)
"""


def test_nbsql_works_without_pandas_polars_and_scikit_learn(place, tmp_path):
    place.db.close()
    command = [sys.executable, "-c", WITHOUT_OPTIONAL_LIBRARIES, place.url]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ran.stdout == "[2, 1] [2]\nnbsql.sklearn needs scikit-learn: pip install scikit-learn\n", ran.stderr
    assert (tmp_path / "report.html").exists()


@pytest.mark.parametrize(("options", "rows"), [({"keep": "rank"}, 2), ({"top": 2}, 4)], ids=str)
def test_frames_sent_to_a_function_are_counted_by_document(model, options, rows):
    model.train(["aa", "bb"], ["x", "y"])
    tables = []
    report = model.predict(pa.table({"text": ["aa", "bb"], "rank": [7, 8]}), output=tables.append, **options)
    assert (report.scored, sum(map(len, tables))) == (2, rows)


def test_classify_reads_a_frames_rows_and_never_its_column_names(model, frame):
    model.train(["aa", "bb"], ["x", "y"])
    assert model.classify(frame({"aa": [1, 2, 3], "text": ["bb", "aa", "zz"]}), min_probability=0.6) == ["y", "x", None]
    with pytest.raises(SourceError, match="no column 'text'"):
        model.classify(frame({"aa": ["bb"], "bb": ["aa"]}))


@pytest.mark.engines("duckdb")
@pytest.mark.parametrize(
    ("slip", "message"),
    [
        (lambda model: model.classify({"aa": "bb"}), "not a dict"),
        (lambda model: model.explain(["aa"]), "one text"),
        (lambda model: model.train(pd.Series(["aa", "bb"]), label=pd.Series(["x", "y"])), "labels="),
        (lambda model: connect(object()), "a path, a URL"),
    ],
)
def test_a_value_of_the_wrong_kind_is_one_of_our_errors(model, slip, message):
    model.train(["aa", "bb"], ["x", "y"])
    with pytest.raises(NbsqlError, match=message):
        slip(model)
