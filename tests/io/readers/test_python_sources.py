from collections import Counter, namedtuple
from datetime import date
from decimal import Decimal
from itertools import repeat
from uuid import UUID

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sqlalchemy as sa
from hypothesis import given
from hypothesis import strategies as st
from source_helpers import quick, read, values

from nbsql.errors import SourceError
from nbsql.io.readers import read_rows, typed
from nbsql.io.readers.frames import is_frame, like

COLUMNS = {"id": [7, 8], "label": ["x", "y"], "text": ["aa", None]}
Ticket = namedtuple("Ticket", "text id label")


@pytest.mark.parametrize(
    "source",
    [
        [(7, "x", "aa"), (8, "y", None)],
        [Ticket("aa", 7, "x"), Ticket(None, 8, "y")],
        [{"ID": 7, "label": "x", "text": "aa"}, {"ID": 8, "label": "y", "text": float("nan")}],
        pd.DataFrame(COLUMNS, index=[5, 3]),
        pd.DataFrame(COLUMNS, dtype=object),
        pd.DataFrame(COLUMNS).astype("category"),
        pl.DataFrame(COLUMNS).with_columns(pl.col("label").cast(pl.Categorical)),
        pl.LazyFrame(COLUMNS),
        pa.table(COLUMNS),
        pa.concat_tables([pa.table(COLUMNS).slice(0, 1), pa.table(COLUMNS).slice(1)]),
        pa.record_batch(COLUMNS),
    ],
)
def test_rows_of_every_kind(source):
    found, rows = read(source, "position", "id", "label", "text")
    assert found == [(1, "7", "x", "aa"), (2, "8", "y", None)]
    assert (rows.has_ids, rows.ids_named, rows.id_type, rows.label_type) == (True, False, "bigint", "text")


def test_pairs_and_database_rows():
    assert values([("aa", "x")]) == [("x", "aa")]
    assert values([(1, "aa")], "id", "text", labelled=False) == [("1", "aa")]
    with sa.create_engine("sqlite://", poolclass=sa.NullPool).connect() as connection:
        assert values(connection.execute(sa.text("SELECT 'x' AS label, 'aa' AS text"))) == [("x", "aa")]


@pytest.mark.parametrize(
    "kind", [list, iter, np.array, pd.Series, pl.Series, pa.array, lambda v: pa.chunked_array([v])]
)
def test_parallel_sequences(kind):
    options = {"labels": kind([1, 2]), "ids": kind(["a", "b"]), "weights": kind([2, 3])}
    found, rows = read(kind(["aa", "bb"]), "id", "label", "weight", "text", **options)
    assert found == [("a", "1", 2, "aa"), ("b", "2", 3, "bb")]
    assert (rows.ids_named, rows.label_type) == (True, "bigint")


@pytest.mark.parametrize(
    ("labels", "stored", "label_type"),
    [
        ([True, None], ["true", None], "boolean"),
        ([1.0, float("nan"), 2.5], ["1", None, "2.5"], "double precision"),
        ([np.int8(1), pd.NA, " \t"], ["1", None, None], "bigint"),
        (pd.Series([1, None], dtype="Int64"), ["1", None], "bigint"),
        (pd.Series([1, "a"], dtype="category"), ["1", "a"], "text"),
        ([1, True], ["1", "true"], "text"),
        ([2**70], [str(2**70)], "text"),
        ([Decimal("1.50"), Decimal("1E+2")], ["1.5", "100"], "numeric"),
    ],
)
def test_labels_become_text(labels, stored, label_type):
    found, rows = read([""] * len(labels), "label", labels=labels)
    assert (found, rows.label_type) == (stored, label_type)


@quick
@given(
    st.sampled_from(
        [st.integers(-(2**63), 2**63 - 1), st.booleans(), st.floats(allow_nan=False), st.dates(), st.uuids()]
    ).flatmap(lambda kind: st.lists(kind | st.none(), min_size=1, max_size=4))
)
def test_labels_come_back_as_they_went_in(labels):
    stored, rows = read([""] * len(labels), "label", labels=labels)
    back = typed(pa.array(stored, pa.string()), rows.label_type).to_pylist()
    assert [(value, type(value)) for value in back] == [(value, type(value)) for value in labels]


def test_texts_are_joined_and_cleaned():
    frame = pd.DataFrame({"subject": ["a\0b", None, None], "body": ["c\ud800d", "e", None]}, dtype=object)
    assert values(frame, labelled=False, text=["subject", "body"]) == ["a b\nc d", "e", None]


def test_the_callers_own_terms():
    documents = [["a", "b", "a"], Counter(c=2, d=0), None, np.array([1, 1])]
    expected = [(["a", "b"], [2, 1]), (["c"], [2]), ([], []), (["1"], [2])]
    assert values(documents, "terms", "counts", labelled=False, terms=True) == expected
    frame = pl.DataFrame({"words": [["a", "b", "a"]]})
    assert values(frame, "terms", "counts", labelled=False, terms="words") == expected[:1]
    assert values(frame["words"], "terms", "counts", labelled=False, terms=True) == expected[:1]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (["a", "b"], {"labels": ["x"]}, "more documents than labels"),
        (["a"], {"labels": ["x", "y"]}, "more labels than documents"),
        ([], {"labels": ["x"]}, "more labels than documents"),
        (["a"], {"labels": "x"}, "label= names a column"),
        (["a"], {}, "no labels"),
        (["a", "b"], {"labels": ["x", "\udc00"]}, "Row 2: the label holds"),
        (["a", b"b"], {"labels": [1, 2]}, "Row 2: the text is of type bytes"),
        (["a"], {"labels": [1], "weights": ["heavy"]}, "Row 1: the weight 'heavy'"),
        (["a"], {"labels": [1], "weights": [None]}, "Row 1: the weight is blank"),
        ([["a", "b"]], {"labels": [1]}, "terms=True"),
        ([["a"], ["\0"]], {"labels": [1, 2], "terms": True}, "Row 2: a term holds"),
        ([{"a": 0.5}], {"labels": [1], "terms": True}, "not a whole number"),
        (["ab"], {"labels": [1], "terms": True}, "not a list"),
        ([("a", "x"), ("b",)], {}, "Row 2 is not a row of 2"),
        ({"text": ["a"]}, {}, "type dict"),
    ],
)
def test_bad_input_is_explained(source, options, message):
    with pytest.raises(SourceError, match=message):
        read(source, **options)


def test_an_endless_generator_streams():
    assert next(read_rows(repeat("a" * 2**20), labelled=False).batches).num_rows == 8


def test_a_frame_of_long_texts_is_split_by_size():
    texts = [letter * 3_000_000 for letter in "abcdefg"]
    batches = list(read_rows(pa.array(texts), labelled=False).batches)
    assert [batch.num_rows for batch in batches] == [3, 3, 1]
    assert pa.Table.from_batches(batches)["text"].to_pylist() == texts


def test_kept_columns_hold_one_type():
    records = [{"text": "", "a": 1, "b": 1, "c": date(2020, 1, 2)}, {"text": "", "a": None, "b": "x", "c": None}]
    found = values(records, "kept_0", "kept_1", "kept_2", labelled=False, keep=["a", "b", "c"])
    assert found == [(1, "1", date(2020, 1, 2)), (None, "x", None)]


def test_results_come_back_as_the_kind_that_went_in():
    expected = {"label": [2**60 + 1, None, 3], "sure": [True, None, False], "id": [UUID(int=0)] * 3}
    ids = typed([str(UUID(int=0))] * 3, "uuid")
    table = pa.table({"position": [1, 1, 2], **expected, "id": ids})

    frame = like(pd.Series(["aa", "bb"], index=pd.Index(["p", "q"], name="key")), table)
    assert (frame.index.tolist(), frame.index.name) == (["p", "p", "q"], "key")
    assert [str(dtype) for dtype in frame.dtypes] == ["Int64", "boolean", "object"]
    assert frame.to_dict("list") == expected
    assert like(pl.Series(["aa", "bb"]), table).to_dict(as_series=False) == expected
    assert like(pa.array(["aa", "bb"]), table).to_pydict() == expected
    assert like(pd.DataFrame({"text": []}), table.slice(0, 0)).shape == (0, 3)
    assert not is_frame(["aa"])
