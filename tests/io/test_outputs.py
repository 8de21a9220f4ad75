import csv
import gzip
import io
import json
from compression import bz2, lzma, zstd
from datetime import date

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nbsql.errors import OutputError
from nbsql.io.writers import open_output, stream_output

RISKY = ["=1+1", "+a", "-a", "@a", "\ta", " =a", "-1", "+2.5e3", "a;=b", "café", "<r><t>a</t></r>", "{=1}"]
RESULTS = pa.table({"=label": RISKY, "score": [-0.1] * len(RISKY)})
EXTENSIONS = ["csv", "tsv", "csv.gz", "xlsx", "json", "jsonl", "parquet"]


def save(path, *tables):
    with open_output(path) as write:
        for table in tables:
            write(table)
    return path


def piped(output_format, *tables):
    stream = io.BytesIO()
    with stream_output(stream, output_format) as write:
        for table in tables:
            write(table)
    return stream.getvalue().decode()


@pytest.mark.parametrize(
    ("name", "delimiter"),
    [("a.csv", ","), ("a.TSV", "\t"), ("a.csv.gz", ","), ("a.csv.bz2", ","), ("a.tsv.xz", "\t"), ("a.csv.zst", ",")],
)
def test_text_in_a_delimited_file_is_never_a_formula(tmp_path, name, delimiter):
    content = save(tmp_path / name, RESULTS.slice(0, 3), RESULTS.slice(3)).read_bytes()
    library = {"gz": gzip, "bz2": bz2, "xz": lzma, "zst": zstd}.get(name.rpartition(".")[2])
    text = (library.decompress(content) if library else content).decode()
    assert text.startswith("\ufeff")
    assert '"a;=b"' in text
    safe = [f"'{label}" for label in RISKY[:6]] + RISKY[6:]
    expected = [["'=label", "score"], *([label, "-0.1"] for label in safe)]
    assert list(csv.reader(io.StringIO(text[1:]), delimiter=delimiter)) == expected


def test_text_in_a_workbook_is_exact_and_never_a_formula(tmp_path):
    sheet = openpyxl.load_workbook(save(tmp_path / "a.xlsx", RESULTS)).active
    assert [(cell.value, cell.data_type) for cell in sheet["A"]] == [(text, "s") for text in ["=label", *RISKY]]
    assert sheet["B2"].value == -0.1


def test_a_workbook_does_not_round_long_ids(tmp_path):
    sheet = openpyxl.load_workbook(save(tmp_path / "a.xlsx", pa.table({"id": [5, None, 2**60]}))).active
    assert [cell.value for cell in sheet["A"]] == ["id", 5, None, str(2**60)]


def test_the_limits_of_a_sheet_are_errors(tmp_path):
    with pytest.raises(OutputError, match="Row 2 of 'text' is longer"):
        save(tmp_path / "a.xlsx", pa.table({"text": ["a", "😀" * 16_384]}))
    with pytest.raises(OutputError, match="1,048,575 rows"):
        save(tmp_path / "a.xlsx", pa.table({"text": pa.nulls(1_048_576)}))
    assert not list(tmp_path.iterdir())


def test_json_lines_and_parquet_are_exact(tmp_path):
    assert pq.read_table(save(tmp_path / "a.parquet", RESULTS, RESULTS)) == pa.concat_tables([RESULTS] * 2)
    lines = save(tmp_path / "a.jsonl", RESULTS).read_bytes().splitlines()
    assert list(map(json.loads, lines)) == RESULTS.to_pylist()


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_a_failure_leaves_the_old_file(tmp_path, extension):
    path = save(tmp_path / f"a.{extension}", RESULTS.slice(0, 0))
    before = path.read_bytes()

    def interrupted():
        with open_output(path) as write:
            write(RESULTS)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)


def test_a_bad_destination_is_refused_before_any_work(tmp_path):
    with pytest.raises(OutputError, match=r"\.parquet"):
        open_output(tmp_path / "a.doc")
    with pytest.raises(OutputError, match="No such file"):
        save(tmp_path / "absent" / "a.csv")


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.text('a=,"\n\r é'), st.floats(allow_nan=False, allow_infinity=False)), max_size=4))
def test_pipes_are_exact(rows):
    records = [{"text": text, "score": score} for text, score in rows]
    table = pa.Table.from_pylist(records, pa.schema({"text": pa.string(), "score": pa.float64()}))
    header, *parsed = csv.reader(io.StringIO(piped("csv", table, table), newline=""))
    assert (header, [(text, float(score)) for text, score in parsed]) == (["text", "score"], rows * 2)
    assert json.loads(piped("json", table, table)) == records * 2


def test_csv_is_quoted_only_where_needed():
    table = pa.table({"a": ["x y", "", None], "b": [True, None, False], "c": [[1, 2], None, None]})
    assert piped("csv", table) == 'a,b,c\nx y,true,"[1, 2]"\n"",,\n,false,\n'


def test_values_that_json_has_no_type_for():
    table = pa.table({"day": [date(2020, 1, 2)], "score": [float("-inf")]})
    assert json.loads(piped("jsonl", table)) == {"day": "2020-01-02", "score": "-Infinity"}
