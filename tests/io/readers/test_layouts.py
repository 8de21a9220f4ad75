"""The same records give the same model, however they were saved."""

import csv
import io
import json
import tempfile
from collections import Counter
from compression import bz2, gzip, lzma, zstd
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from source_helpers import values
from support.sizes import FULL

WORDS = ["card", "Gebühr", "café crème", "карта", "雨", "😀", 'say "hi"', "a,b;c|d", "C:\\temp\\", "x\ty", "two\nlines"]
PACKERS = {"": bytes, ".gz": gzip.compress, ".bz2": bz2.compress, ".xz": lzma.compress, ".zst": zstd.compress}


def delimited(records, end, **dialect):
    file = io.StringIO()
    writer = csv.DictWriter(file, list(records[0]), lineterminator=end, **dialect)
    writer.writeheader()
    writer.writerows(records)
    return file.getvalue()


def dumped(value, **options):
    return json.dumps(value, ensure_ascii=False, **options)


def nested(record):
    return {"id": record["id"], "data": {"text": record["text"]}, "notes": [{"choices": [record["label"]]}]}


def parquet(records, end):
    pq.write_table(pa.Table.from_pylist(records), file := io.BytesIO())
    return file.getvalue()


def workbook(records, end):
    book = openpyxl.Workbook()
    for row in (records[0], *map(dict.values, records)):
        book.active.append(list(row))
    book.save(file := io.BytesIO())
    return file.getvalue()


NESTED = {"text": "data.text", "label": "notes.choices"}
BACKSLASH = {"input_format": "csv-backslash"}
# For each layout: its extension, what writes it given a line end, and the options that read it.
LAYOUTS = {
    "csv": (".csv", delimited, {}),
    "all quoted": (".csv", lambda records, end: delimited(records, end, quoting=csv.QUOTE_ALL), {}),
    "semicolons": (".csv", lambda records, end: f"Title{end}{end}" + delimited(records, end, delimiter=";"), {}),
    "backslashes": (
        ".csv",
        lambda records, end: delimited(records, end, doublequote=False, escapechar="\\"),
        BACKSLASH,
    ),
    "tsv": (".tsv", lambda records, end: delimited(records, end, delimiter="\t"), {}),
    "json lines": (".jsonl", lambda records, end: end.join(map(dumped, records)), {}),
    "objects on one line": (".json", lambda records, end: "".join(map(json.dumps, records)), {}),
    "array on one line": (".json", lambda records, end: json.dumps(records), {}),
    "indented array": (".json", lambda records, end: dumped(records, indent=1).replace("\n", end), {}),
    "wrapped": (".json", lambda records, end: dumped({"page": {"tickets": records}, "next": None}), {}),
    "nested json": (".json", lambda records, end: dumped(list(map(nested, records))), NESTED),
    "parquet": (".parquet", parquet, {}),
    "nested parquet": (".parquet", lambda records, end: parquet(list(map(nested, records)), end), NESTED),
    "xlsx": (".xlsx", workbook, {}),
}

texts = st.lists(st.sampled_from(WORDS), min_size=1, max_size=4).map(" ".join)
records = st.lists(st.tuples(st.sampled_from(["bug", "été"]), texts), min_size=2, max_size=6).map(
    lambda pairs: [{"id": n, "label": label, "text": text} for n, (label, text) in enumerate(pairs)]
)


def saved(folder, layout, rows, draw):
    """A source of one or two files, and the options that read it."""
    extension, write, options = LAYOUTS[layout]
    cut = draw(st.integers(0, len(rows) - 1))
    paths = []
    for number, part in enumerate(filter(None, [rows[:cut], rows[cut:]])):
        content = write(part, draw(st.sampled_from(["\n", "\r\n", "\r"])))
        if isinstance(content, str):
            content = content.encode(draw(st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"])))
        ending = draw(st.sampled_from(list(PACKERS)))
        paths.append(Path(folder, f"{number}{extension}{ending}"))
        paths[-1].write_bytes(PACKERS[ending](content))
    return draw(st.sampled_from([paths, Path(folder), f"{folder}/*"])), options


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=15)
@given(rows=records, data=st.data())
def test_every_layout_gives_the_same_rows_at_rising_positions(layout, rows, data):
    with tempfile.TemporaryDirectory() as folder:
        source, options = saved(folder, layout, rows, data.draw)
        found = values(source, "position", "id", "label", "text", **options)
    assert [row[1:] for row in found] == [(str(row["id"]), row["label"], row["text"]) for row in rows]
    assert [row[0] for row in found] == sorted({row[0] for row in found})


@pytest.mark.filterwarnings("ignore:.*Skipped 1 title row")
@settings(max_examples=5 if FULL else 1, phases=[Phase.generate])
@given(rows=records.filter(lambda rows: len({row["text"] for row in rows}) > 2), data=st.data())
def test_every_layout_gives_the_same_occurrences(place, model, rows, data):
    def occurrences(source, **options):
        model.train(source, **options)
        found = Counter(map(tuple, place.sql("SELECT document_id, term, count FROM nbsql.occurrences")))
        model.drop()
        return found

    expected = occurrences(rows)
    assert expected
    for layout in LAYOUTS:
        with tempfile.TemporaryDirectory() as folder:
            source, options = saved(folder, layout, rows, data.draw)
            assert occurrences(source, **options) == expected, layout


@pytest.mark.core
@pytest.mark.parametrize("content", [b'["aa", "bb"]', b'{"text": "aa"}\r{"text": "bb"}\r'])
def test_records_on_one_line_are_scored_apart(model, content):
    model.train(io.BytesIO(b'[{"label": "x", "text": "aa"}, {"label": "y", "text": "bb"}]'))
    found = model.predict(io.BytesIO(content))
    assert [(row.id, row.label, row.known_terms) for row in found] == [(1, "x", 1), (2, "y", 1)]


def test_records_that_start_to_share_lines_still_get_positions_of_their_own():
    assert values(b'{"text":"a"}\n{"text":"b"}{"text":"c"}\n{"text":"d"}', "position", labelled=False) == [1, 2, 3, 4]
