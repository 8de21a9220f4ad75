"""Files as banks, databases and labelling tools export them, and files that were damaged on the way."""

import json
import subprocess
import sys
from collections import namedtuple

import pandas as pd
import polars as pl
import pytest
from source_helpers import notes, read, values

from nbsql import SourceError


@pytest.mark.parametrize("text", ["карта отклонена", "银行卡被拒绝了", "déjà payé", "it’s late"])
@pytest.mark.parametrize(("before", "after"), [(0, 3), (3, 0), (200, 200)])
@pytest.mark.parametrize("end", ["\n", "\r", "\r\n"])
def test_damaged_utf8_is_refused_with_its_line(text, before, after, end):
    sound = f"x,{text}{end}".encode()
    content = f"label,text{end}".encode() + sound * before + b"y,cut\xd0" + end.encode() + sound * after
    with pytest.raises(SourceError, match=rf"Line {before + 2} .* not valid utf-8.*--encoding"):
        read(content)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("ｽｰﾊﾟｰ ﾏﾙｲﾁ ﾃﾞﾝｷﾀﾞｲ ｶﾞｽﾀﾞｲ ｽｲﾄﾞｳﾀﾞｲ ﾔﾁﾝ", "cp932"),
        ("Crèche municipale", "cp1252"),
        ("Müller GmbH", "cp1252"),
        ("карта отклонена банком", "cp1251"),
        ("银行卡被拒绝了", "gb18030"),
        ("카드가 거절되었습니다", "utf-16"),
    ],
)
def test_other_encodings_are_read_unaided(text, encoding):
    assert values(f"label,text\nx,{text}\n".encode(encoding)) == [("x", text)]


def test_a_weak_guess_at_the_encoding_is_refused():
    with pytest.raises(SourceError, match=r"Line 2 .*--encoding"):
        read("label,text\nx,price £5\n".encode("cp1252"))


def test_a_row_that_lacks_trailing_fields_has_them_empty():
    content = b"Account;0\n\nDay;Purpose;Amount;Kind\n2.1.;Bakery;-4,20;Food\n3.1.;Rent;-60,00;Home\nBalance;1.200,00\n"
    options = {"text": "Purpose", "label": "Kind"}
    assert values(content, **options) == [("Food", "Bakery"), ("Home", "Rent"), (None, "1.200,00")]
    assert "1 row with too few fields, and read the missing ones as empty (first at line 6)" in notes(
        content, **options
    )
    assert values(b"label,text,note\nx,aa\ny,bb,cc\n") == [("x", "aa"), ("y", "bb")]


def test_quote_marks_after_backslashes_are_read_by_the_option_that_the_error_names():
    content = rb'bug,"it says \"full\", in C:\temp\\"'
    with pytest.raises(SourceError, match=r"line 2 .*--input-format csv-backslash"):
        read(b"label,text\n" + content)
    assert values(b"label,text\n" + content, input_format="csv-backslash") == [("bug", 'it says "full", in C:\\temp\\')]


def test_bare_quote_marks_never_merge_rows_unasked():
    content = b'label\ttext\nx\t"aa\ny\tbb"\nfooter\n'
    with pytest.raises(SourceError, match=r"Lines 2 to 3 .*tsv-unquoted"):
        read(content)
    assert values(content, input_format="tsv")[0] == ("x", "aa\ny\tbb")


def test_spellings_of_a_missing_value_that_become_labels_are_noted():
    content = b"label,text\nspam,a\nNULL,b\nNA,c\n\\N,d\n#N/A,e\n"
    assert notes(content).startswith("These became labels: NULL, \\N, #N/A.")
    assert values(content, "label") == ["spam", "NULL", "NA", "\\N", "#N/A"]


@pytest.mark.parametrize(
    "kind", [list, pl.DataFrame, lambda rows: pl.DataFrame(rows).to_pandas(), lambda rows: json.dumps(rows).encode()]
)
def test_a_list_of_one_is_the_label_and_an_empty_list_is_none(kind):
    rows = [{"text": "aa", "label": ["x"]}, {"text": "bb", "label": []}]
    assert values(kind(rows)) == [("x", "aa"), (None, "bb")]
    assert values(kind([*rows, {"text": "cc", "label": ["y", "x", "y"]}]))[2] == ("x\x1fy", "cc")


TASKS = [
    {"data": {"text": "aa"}, "annotations": [{"result": [{"value": {"choices": ["x"]}}]}] * 2},
    {"data": {"text": "bb"}, "annotations": []},
]


@pytest.mark.parametrize("source", [json.dumps(TASKS).encode(), TASKS, pd.DataFrame(TASKS), pl.DataFrame(TASKS)])
@pytest.mark.parametrize(
    "label",
    [
        "annotations.result.value.choices",
        "annotations.0.result.0.value.choices.0",
        "annotations[1].result.value.choices",
    ],
)
def test_a_dotted_path_names_a_nested_field(source, label):
    assert values(source, text="data.text", label=label) == [("x", "aa"), (None, "bb")]
    with pytest.raises(SourceError, match=r"no field 'data\.body'"):
        read(source, text="data.body", label=label)


def test_a_name_with_a_dot_wins_over_a_path():
    assert values([{"a.b": "flat", "a": {"b": "deep"}}], text="a.b", labelled=False) == ["flat"]


def test_only_an_object_that_is_not_itself_a_record_is_unwrapped():
    inner = [{"text": "inner", "label": "y"}]
    assert values(json.dumps({"tickets": inner, "next": None}).encode()) == [("y", "inner")]
    assert values(json.dumps({"text": "outer", "label": "x", "spans": inner}).encode()) == [("x", "outer")]
    with pytest.raises(SourceError, match="Columns found: 'train', 'test'"):
        read(json.dumps({"train": inner, "test": inner}).encode())


@pytest.mark.parametrize("content", ["", "\n\n", "label,text\n", "[]"])
def test_an_empty_file_makes_no_model(db, model, tmp_path, content):
    (path := tmp_path / "export").write_text(content)
    with pytest.raises(SourceError, match="export is empty"):
        model.train(path)
    assert len(db.models()) == 0


def test_reading_leaves_the_csv_modules_limit_alone():
    script = (
        "import csv, io; from nbsql.io.readers import read_rows; before = csv.field_size_limit();"
        "rows = read_rows(io.BytesIO(b'label,text\\nx,' + b'a' * 2 * before), labelled=True);"
        "print(len(next(rows.batches)), csv.field_size_limit() - before)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1 0\n"


def test_rows_and_frames_may_have_any_column_names():
    assert values([namedtuple("Mail", "read text")(True, "aa")], labelled=False) == ["aa"]
    assert values(pd.DataFrame([[1, 2, 3, "aa"]], columns=["read", "read", 0, "text"]), labelled=False) == ["aa"]
