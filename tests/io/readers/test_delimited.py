import csv
import gzip
import io
import os
import threading
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from source_helpers import notes, quick, read, values

from nbsql.errors import SettingError, SourceError
from nbsql.io.readers import read_rows
from nbsql.io.readers.streams import HEAD_BYTES

AS_SAVED = Path(__file__).resolve().parents[4] / "shared" / "corpora" / "as-saved"
CLEAN = 'label,text\nx,"aa, ""bb"""\ny,café crème\n'
EXPECTED = [("x", 'aa, "bb"'), ("y", "café crème")]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        gzip.compress(CLEAN.encode()),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("\n", ",\n\n,,\n").encode(),
        CLEAN.rstrip().encode(),
        ("Tickets,\nExported,today\n\n" + CLEAN).encode(),
        'sep=;\nLabel;TEXT\nx;"aa, ""bb"""\ny ;café crème\n'.encode(),
        'label, text\nx, "aa, ""bb"""\ny, café crème\n'.encode(),
        'label\ttext\nx\taa, "bb"\nlabel\ttext\ny\tcafé crème\n'.encode(),
    ],
    ids=range(13),
)
def test_a_file_reads_the_same_however_it_was_saved(content):
    assert values(content) == EXPECTED


@quick
@given(
    st.lists(st.text(st.sampled_from('ab ,;\t|"\n\r\0é雨\u2028\x0c'), max_size=12), min_size=1, max_size=6),
    st.sampled_from(",;|"),
)
def test_what_a_csv_writer_wrote_comes_back(texts, delimiter):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter).writerows([("label", "text"), *(("x", text) for text in texts)])
    assert values(file.getvalue().encode(), "text") == [text.replace("\0", " ") for text in texts]


@quick
@given(st.text(st.characters(codec="utf-8", exclude_characters="\r\n\0\ufeff"), min_size=1))
def test_utf8_is_never_misread(text):
    assert values(f"{text}\n".encode(), labelled=False, input_format="lines") == [text]


@pytest.mark.parametrize("text", ["1+AGE-2 +AOk-", "~{<:Ky2;S{#,~}", "\x1b$B$3$s\x1b(B", "\x01\x02\x03é"])
def test_ascii_that_spells_another_encoding_is_left_alone(text):
    assert values(text.encode(), labelled=False) == [text]


@pytest.mark.parametrize("start", ["a", "é", "\x0c\x1b[0m\x01\x7f"])
@pytest.mark.parametrize("shift", [-4, -3, -2, -1, 0, 1000])
def test_a_character_at_or_past_the_end_of_the_head(start, shift):
    text = start + "a" * (HEAD_BYTES + shift - len(start.encode())) + "😀"
    assert values(f"{text}\r\nb".encode(), labelled=False) == [text, "b"]


@pytest.mark.parametrize("start", [b"a", b"a\0b", b"\x0c\x1b$B\x7f"])
def test_ascii_needs_no_note_on_its_encoding(start):
    assert not notes(start + b" and some more words" * 50, labelled=False)


def test_a_line_end_split_between_blocks_is_one_line_end():
    text = "a" * (HEAD_BYTES - 1)
    assert values(f"{text}\r\nb".encode(), labelled=False) == [text, "b"]


def test_bytes_that_do_not_decode_name_the_line_and_the_option():
    content = b"label,text\nx," + b"a" * HEAD_BYTES + b"\ny,caf\xe9\n"
    with pytest.raises(SourceError, match=r"Line 3 .*--encoding"):
        read(content)
    assert values(content, encoding="cp1252")[1] == ("y", "café")


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (b"x,a,b", "Line 4 has 3 fields"),
        (b'x,"never closed', "line 4 opens a quote"),
        (b'x,"a" b', "line 4 has a stray quote"),
        (b"x\0,a", "Line 4: the label holds a NUL"),
    ],
)
def test_a_broken_row_is_named_by_its_line(row, message):
    with pytest.raises(SourceError, match=message):
        read(b'label,text\nx,"two\nlines"\n' + row + b"\ny,last\n")


def test_values_stay_as_written_and_positions_are_lines():
    content = b'id,label,text,"w\nw"\n007,NA,"a\nb",2\n , ,c,0.5\n'
    assert values(content, "position", "id", "label", "weight", weight=4) == [(3, "007", "NA", 2), (5, None, None, 0.5)]


def test_bare_quotes_in_a_tab_separated_file_merge_no_rows():
    assert values(b'label\ttext\nx\t"aa\ny\tbb"\n') == [("x", '"aa'), ("y", 'bb"')]
    assert values(b'label\ttext\nx\t"aa\nbb"\n') == [("x", "aa\nbb")]


def test_a_first_row_is_never_lost_silently():
    assert values(b"aa,1\nbb,2\ncc,1\n", text="1", label="2") == [("1", "aa"), ("2", "bb"), ("1", "cc")]
    assert "--no-header" in notes(b"aa,x\nbb,y\n", text=1, label=2)
    assert values(b"aa,x\nbb,y\n", text=1, label=2, header=False) == [("x", "aa"), ("y", "bb")]
    with pytest.raises(SourceError, match="--no-header"):
        read(b"aa,x\nbb,x\n")


def test_what_is_passed_over_or_doubtful_is_noted():
    noted = notes(b"Title\nlabel,text,\nx,aa,more\n,,\nX ,bb,\n")
    for part in ("1 title row", "1 row spilling", "1 row with no values", "Spaces around", "'x' and 'X'"):
        assert part in noted


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"my card failed\n", ["my card failed"]),
        (b"text\n", ["text"]),
        (b"call,text,write\nthanks\n", ["call,text,write", "thanks"]),
        (b'[urgent] "card\n\nfailed, twice', ['[urgent] "card', "", "failed, twice"]),
        (b'id,text\n1,"aa\nbb"\n', ["aa\nbb"]),
        (b"text\naa\n\nbb\n", ["aa", "", "bb"]),
        (b'{"text": "aa"}\n', ["aa"]),
        (b"", []),
    ],
)
def test_stdin_is_lines_unless_it_has_a_text_column(content, expected, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert values("-", labelled=False) == expected


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_named_pipe(tmp_path):
    path = tmp_path / "pipe"
    os.mkfifo(path)
    writer = threading.Thread(target=path.write_bytes, args=[gzip.compress(CLEAN.encode())])
    writer.start()
    assert values(path) == EXPECTED
    writer.join()


def test_batches_are_bounded_and_a_long_field_fits():
    totals = []
    content = b"label,text\nx," + b"a" * 11_000_000 + b"\n" + b"y,b\n" * 70_000
    rows = read_rows(io.BytesIO(content), labelled=True, progress=totals.append)
    assert [batch.num_rows for batch in rows.batches] == [1, 65_536, 4464]
    assert totals == [1, 65_537, 70_001]


def test_a_document_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr("nbsql.io.readers.batches.DOCUMENT_BYTES", 10)
    with pytest.raises(SourceError, match="Line 3: the text is larger"):
        read(b"label,text\nx,aa\ny,aaaaaaaaaaaaa\n")


def test_unreadable_files_are_explained(tmp_path):
    with pytest.raises(SourceError, match="No such file"):
        read(tmp_path / "absent.csv")
    with pytest.raises(SourceError, match="name is empty"):
        read("")
    with pytest.raises(SourceError, match="cut short"):
        read(gzip.compress(CLEAN.encode())[:-10])
    with pytest.raises(SourceError, match="--encoding utf-16-le"):
        read("label,text\nx,aa\n".encode("utf-16-le"))
    with pytest.raises(SourceError, match="text mode"):
        read(io.StringIO(CLEAN))


@pytest.mark.parametrize("option", [{"sheet": "a"}, {"delimiter": "ab"}, {"encoding": "hex"}, {"input_format": "doc"}])
def test_an_option_that_cannot_be_honoured_is_refused(option):
    with pytest.raises(SettingError, match=next(iter(option)).replace("_", "-")):
        read(CLEAN.encode(), **option)


@pytest.mark.skipif(not AS_SAVED.is_dir(), reason="the public corpora are not in ../shared/corpora")
@pytest.mark.parametrize(
    ("name", "text", "label", "counts", "note"),
    [
        ("SMSSpamCollection", 2, 1, {"ham": 4827, "spam": 747}, "Line 1 looks like a document"),
        ("spam.csv", "v2", "v1", {"ham": 4825, "spam": 747}, "50 rows spilling"),
        ("spam.csv", 2, 1, {"ham": 4825, "spam": 747}, "taken as the header"),
        ("e-ticaret_urun_yorumlari.csv", "Metin", "Durum", {"0": 6978, "1": 6799, "2": 1393}, ""),
        ("AJGT.xlsx", "Feed", "Sentiment", {"Positive": 900, "Negative": 900}, ""),
    ],
)
def test_files_as_their_publishers_saved_them(name, text, label, counts, note):
    labels, rows = read(AS_SAVED / name, "label", text=text, label=label)
    assert Counter(labels) == counts
    assert note in " ".join(rows.notes)
