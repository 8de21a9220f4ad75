import subprocess
import sys
import unicodedata
from collections import Counter
from importlib.resources import files
from itertools import batched
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.reference import age, words
from support.sizes import FULL

import nbsql

FOLDINGS = pytest.mark.parametrize("folding", ["full", "basic"])

# A text, its terms under full folding, and its terms under basic folding.
SPELLINGS = [
    ("ＡＭＡＺＯＮ", "amazon", "ａｍａｚｏｎ"),
    ("ｽｰﾊﾟｰ", "スー ーパ パー", "ｽｰ ｰﾊ ﾊﾟ ﾟｰ"),
    ("oﬃce 𝐅𝐑𝐄𝐄 Straße", "office free strasse", "oﬃce 𝐅𝐑𝐄𝐄 straße"),
    ("⽇本⽂ ⓂⒶⓟ", "日本 本文 map", "本"),
    ("جمـــيل جَمِيل ﻻ ا\u064e\u0654", "جميل جميل لا أ", "جمـــيل جَمِيل ﻻ أ\u064e"),
    ("שָׁלוֹם", "שלום", "שָׁלוֹם"),
    ("🩷🫨 𱍐 a\U0001e4d0b", "🩷 🫨 𱍐 a\U0001e4d0b", "a b"),
    (
        "so\xadft wo\u2060rd ti\u2062mes jo\u200din e\u200d\u0301",
        "soft word times join é",
        "so ft wo rd ti mes jo in e",
    ),
    ("Acme™x 5㎏ 👩\u200d💻", "acme ™ x 5 👩 💻", "acme ™ x 5 👩 💻"),
    ("CAFÉ İz I\u0307z i\u0307z J\u030c", "café iz iz iz ǰ", "café iz iz i\u0307z j\u030c"),
    ("\U000105c9 \U000105d2\u0307", "\U000105d2\u0307 \U000105d2\u0307", ""),
    ("x\u0378y \ua7cb", "x y ɤ", "x y"),
]


def trained_terms(place, texts, folding):
    place.db.model("m").sync(texts, ["x"] * len(texts), ids=range(len(texts)), allow_shrink=True, folding=folding)
    found = [Counter() for _ in texts]
    for document, term, count in place.sql("SELECT document_id, term, count FROM nbsql.occurrences"):
        found[int(document)][term] = count
    return found


@pytest.mark.core
@FOLDINGS
def test_spellings_of_one_word(place, folding):
    texts = [text for text, _, _ in SPELLINGS]
    expected = [Counter((full if folding == "full" else basic).split()) for _, full, basic in SPELLINGS]
    assert trained_terms(place, texts, folding) == expected
    assert place.db.model("m").tokenize(" ".join(texts)) == sum(expected, Counter())


ALPHABET = "aIJZ9 .\n_'-éİıΣςß\u0301\u0307\u030c\u0323雨天あーｶﾞกั่ำहि😀🏽🇩™🩷\ufe0f\u200d\xad\0²한ㅎㅏاـ\u064e\u0654ﬃＡ"
RECENT_MARKS = "\u1ac1\U0001e08f\U000105d2\U0001611e"


@FOLDINGS
@pytest.mark.parametrize("spaces", [0, 500], ids=["short", "long"])
@settings(max_examples=60 if FULL else 5)
@given(data=st.data())
def test_any_text_gives_the_terms_of_the_definition(place, folding, spaces, data):
    # Basic folding leaves it to the engine to order the marks that are newer than itself.
    alphabet = ALPHABET + (RECENT_MARKS if folding == "full" else "")
    texts = data.draw(st.lists(st.text(alphabet, max_size=15) | st.text(max_size=8), min_size=30, max_size=60))
    texts = [text + " " * spaces for text in texts]
    assert trained_terms(place, texts, folding) == [Counter(words(text, folding)) for text in texts]


@pytest.mark.core
@FOLDINGS
def test_every_code_point(place, folding):
    def is_tried(c):
        changes = unicodedata.combining(c) or unicodedata.decomposition(c) or c.casefold() != c
        return FULL or ord(c) % 199 == 0 or (changes and (age(c) > 13 or ord(c) % 7 == 0))

    tried = filter(is_tried, map(chr, [*range(0xD800), *range(0xE000, 0x110000)]))
    around = "{0} x{0}y a\u0301{0}\u0323" if folding == "full" else "{0} x{0}y"
    texts = [" ".join(map(around.format, some)) for some in batched(tried, 200, strict=False)]
    for text, found in zip(texts, trained_terms(place, texts, folding), strict=True):
        assert found == Counter(words(text, folding))


@pytest.mark.core
@FOLDINGS
def test_a_long_run_of_marks_takes_linear_time(place, folding):
    """Sorted whole, these runs would take any engine many times as long as all the tests."""
    marks = "\u0301" * 200_000 + "\u0323" * 200_000
    texts = [f"x a{marks} y", f"x a{'\u0301\ufe0f\u0323' * 100_000} y", "ก" + "้" * 1000, f"a{'\u0301\u0323' * 49}"]
    assert trained_terms(place, texts, folding) == [
        {"x": 1, "y": 1},
        {"x": 1, "y": 1},
        {"ก้": 1, "้้": 999},
        {unicodedata.normalize("NFC", texts[-1]): 1},
    ]


@pytest.mark.engines("postgres")
def test_a_long_run_of_marks_stays_within_a_statement_timeout(place):
    marks = "repeat(U&'\\0301', 80000) || repeat(U&'\\0323', 80000) || repeat(U&'\\FF9E\\00AD', 80000)"
    timed = "BEGIN; SET LOCAL statement_timeout = '20s'; CREATE TABLE found AS {}; COMMIT"
    place.sql(timed.format(f"SELECT * FROM nbsql.tokenize('x a' || {marks})"))
    assert ("x", 1) in place.sql("SELECT * FROM found")


@pytest.mark.parametrize("ngrams", [1, 2])
def test_every_way_of_scoring_folds_as_its_model_does(place, ngrams):
    place.table("inbox", "id INTEGER, text TEXT", [(1, "Straße")])
    for folding, label, term in (("full", "folded", "strasse"), ("basic", "unfolded", "straße")):
        model = place.db.model(folding)
        model.train(["strasse strasse", "straße und weg"], ["folded", "unfolded"], folding=folding, ngrams=ngrams)
        assert model.classify("Straße") == label
        assert set(model.predict(["Straße" + " " * 1000] * 600).column("label")) == {label}
        assert term in model.explain("Straße").column("term")
        assert place.sql(f"SELECT nbsql.classify('{folding}', text) FROM inbox") == [(label,)]
        assert place.sql(f"SELECT label FROM nbsql.predict_query('{folding}', 'SELECT * FROM inbox')") == [(label,)]
        assert (term,) in place.sql(f"SELECT term FROM nbsql.explain('{folding}', 'Straße')")
    assert place.sql("SELECT term FROM nbsql.tokenize('Straße')") == [("strasse",)]


@pytest.mark.engines("postgres")
def test_a_followed_table_is_folded_as_its_model_is(place, model):
    place.table("t", "id INTEGER PRIMARY KEY, label TEXT, text TEXT", [(1, "x", "Straße")])
    model.follow("t", folding="basic")
    place.sql("INSERT INTO t VALUES (2, 'y', 'Maß')")
    assert sorted(place.sql("SELECT term FROM nbsql.vocabulary")) == [("maß",), ("straße",)]


def test_another_folding_needs_the_text_and_refolds_the_stop_words(model):
    model.train(["daß Maß"], ["x"], ids=[1], folding="basic", stop_words="Daß")
    assert model.tokenize("daß dass Maß") == {"dass": 1, "maß": 1}
    with pytest.raises(nbsql.SettingError, match="needs the text"):
        model.configure(folding="full")
    assert model.sync(["daß Maß"], ["x"], ids=[1], folding="full").replaced == 1
    assert model.tokenize("daß dass Maß") == {"mass": 1}


def test_an_export_keeps_its_folding_and_one_without_is_basic(db, model, tmp_path):
    path = tmp_path / "m.parquet"
    model.train(["Maß"], ["x"])
    model.export(path)
    db.model("new").import_(path)
    table = pq.read_table(path)
    stored = table.schema.metadata[b"nbsql"].replace(b'"format": 2', b'"format": 1')
    pq.write_table(table.replace_schema_metadata({"nbsql": stored.replace(b'"folding": "full", ', b"")}), path)
    db.model("old").import_(path)
    assert [db.model(name).tokenize("Maß") for name in ("new", "old")] == [{"mass": 1}, {"maß": 1}]


def test_the_character_classes_are_what_their_script_writes():
    script = Path(__file__).parents[2] / "scripts" / "write_unicode_ranges.py"
    written = subprocess.run([sys.executable, script], capture_output=True, check=True, text=True).stdout
    assert written == files("nbsql.sql.model").joinpath("unicode_ranges.txt").read_text()
