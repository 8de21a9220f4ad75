import gzip
import io
import json
from unittest.mock import patch

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from source_helpers import notes, quick, read, values

from nbsql.errors import SourceError


@quick
@given(
    st.lists(st.tuples(st.integers(), st.text('ab"\\\n{],😀')), min_size=1, max_size=5),
    st.booleans(),
    st.integers(4, 40),
)
def test_json_reads_the_same_wherever_its_blocks_end(pairs, as_array, block_size):
    records = [{"label": label, "text": text, "score": -1.5e-7} for label, text in pairs]
    content = json.dumps(records, indent=1) if as_array else "\n".join(map(json.dumps, records))
    with patch("nbsql.io.readers.streams.HEAD_BYTES", block_size):
        found = values(content.encode(), input_format="json", encoding="utf-8")
    assert found == [(str(label), text) for label, text in pairs]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"text":"a","label":1}\n\n{"text":"b",label}\n', "line 3 is not valid JSON"),
        (b'[{"text":"a","label":1},\n{"text":"b","label":1}', "Line 2 is not valid JSON"),
        (b'[{"text":"a","label":1}]\n[]', "Line 2: more follows"),
        (b'{"text":"a","label":1}\n3', "Line 2 is of type int"),
        (b'{"text":"a","label":{"a":1}}', "Line 1: the label is of type dict"),
    ],
)
def test_broken_json_is_named_by_its_line(content, message):
    with pytest.raises(SourceError, match=message):
        read(content)


def test_json_keys_may_be_absent_or_change_case():
    content = b'{"text":"a"}\n{"Text":"b","label":1}\n{"label":2}'
    assert values(content) == [(None, "a"), ("1", "b"), ("2", None)]
    assert "1 missing field" in notes(content)


def test_terms_in_json():
    content = b'{"label":"x","words":["a","b","a"]}\n{"label":"y","words":{"c":3}}'
    assert values(content, "terms", "counts", terms="words") == [(["a", "b"], [2, 1]), (["c"], [3])]


def test_parquet_from_a_path_and_from_a_pipe(tmp_path):
    path = tmp_path / "a.parquet"
    table = pa.table({"n": [1.5, None], "text": ["a\0b", None], "label": pa.array([True, False]), "id": [7, 8]})
    pq.write_table(table, path, row_group_size=1)
    for source in (path, gzip.compress(path.read_bytes())):
        found, rows = read(source, "position", "id", "label", "text", "kept_0", keep=["n"])
        assert found == [(1, "7", "true", "a b", 1.5), (2, "8", "false", None, None)]
        assert (rows.id_type, rows.label_type, rows.kept) == ("bigint", "boolean", ["n"])
    with pytest.raises(SourceError, match="cannot be read as Parquet"):
        read(path.read_bytes()[:-9])


def test_a_workbook_with_a_cover_sheet_a_title_and_a_margin():
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = "Read me"
    workbook.create_sheet("Empty")
    sheet = workbook.create_sheet("Data")
    for row in ([], [None, "Title"], [None, "Label", "Text"], [None, 1, "aa"], [], [None, 2.0, 404]):
        sheet.append(row)
    file = io.BytesIO()
    workbook.save(file)
    content = file.getvalue()
    expected = [(4, "1", "aa"), (6, "2", "404")]
    assert values(content, "position", "label", "text") == expected
    assert values(content, "position", "label", "text", sheet="data", label=2, text=3) == expected
    assert values(content, sheet=2, labelled=False) == []
    assert "sheet 'Data'" in notes(content)
    with pytest.raises(SourceError, match="Sheets found: 'Sheet', 'Empty', 'Data'"):
        read(content, sheet="other")


def test_a_folder_for_each_label(tmp_path):
    for name, content in {"y/deep/2.txt": "bb\ncc", "x/1.txt": "café", "x/.DS_Store": "", "README": "about"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content.encode())
    expected = [("README", None, "about"), ("x/1.txt", "x", "café"), ("y/deep/2.txt", "y", "bb\ncc")]
    assert values(tmp_path, "id", "label", "text") == expected
    assert values(tmp_path / "x", "id", "text", labelled=False) == [("1.txt", "café")]
    with pytest.raises(SourceError, match="no folders"):
        read(tmp_path / "x")
