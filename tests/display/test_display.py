"""How results look in a terminal and in a notebook."""

import re
import unicodedata
from html import unescape

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nbsql import Explanation, Record, Records, ScoringReport, WriteReport
from nbsql.display.highlights import shares_by_character
from nbsql.display.wording import inert

ACTIVE = "<script>[red]\x1b[2J"


def highlighted(explanation):
    marks = re.findall(r'<mark title="([+-])[^>]*>(.*?)</mark>', explanation._repr_html_())
    return [(unescape(text), sign) for sign, text in marks]


def test_records_are_a_table_that_rounds_only_measures():
    rows = Records(
        ["id", "label", "probability", "price"], [Record(id=12345, label=None, probability=2 / 3, price=0.123456)]
    )
    assert repr(rows).split() == ["id", "label", "probability", "price", "12345", "0.6667", "0.123456", "(1", "row)"]
    assert repr(rows[0]).startswith("Record(id=12345, label=None, probability=0.66666")
    assert repr(rows[:0]).endswith("(0 rows)")


def test_a_million_rows_are_abridged_without_being_made():
    rows = Records(["id"], pa.table({"id": pa.array(range(1_000_000))}))
    for shown in (repr(rows), rows._repr_html_()):
        assert all(part in shown for part in ("999999", "…", "1,000,000 rows"))
        assert len(shown) < 3000
    assert "_rows" not in vars(rows)
    assert rows[5:1:-2] == [{"id": 5}, {"id": 3}]


def test_every_result_shows_users_text_as_text(model):
    model.train(["aa", "bb", "aa"], [ACTIVE, "[/]", "[/]"])
    for result in (
        Record({ACTIVE: ACTIVE}),
        Records([ACTIVE], [{ACTIVE: ACTIVE}]),
        WriteReport("db", ACTIVE, 1, 0, 0, 0, 0, 0, 1, [ACTIVE]),
        ScoringReport("db", "m", ACTIVE, 1, notes=[ACTIVE]),
        model.evaluate(),
        model.explain(f"aa {ACTIVE}"),
    ):
        assert "<script>[red]\\x1b[2J" in repr(result)
        assert "&lt;script&gt;[red]" in result._repr_html_()
        assert "<script" not in result._repr_html_()
        assert "\x1b" not in repr(result) + result._repr_html_()


def test_bars_have_the_sign_and_size_of_the_contributions():
    rows = [Record(term="aa", count=1, contribution=2.0), Record(term="bb", count=1, contribution=-1.0)]
    verdict, _, toward, against = repr(Explanation("aa bb", "x", "y", rows)).splitlines()
    assert verdict == "x rather than y, by log odds of 1.000"
    assert toward.endswith(" │" + "█" * 16)
    assert against.endswith(" " + "█" * 8 + "│")


@pytest.mark.parametrize(
    ("settings", "toward", "against", "text", "expected"),
    [
        ({}, "card", "app", "Card, CARD_app cards", [("Card", "+"), ("CARD", "+"), ("app", "-")]),
        ({}, "istanbul café", "οδος", "İstanbul ΟΔΟΣ cafe\u0301", [("İstanbul", "+"), ("ΟΔΟΣ", "-"), ("café", "+")]),
        ({}, "下雨 हिन्दी", "👍", "今天下雨 हिन्दी👍🏽", [("下雨", "+"), ("हिन्दी", "+"), ("👍", "-")]),
        ({}, "strasse office", "ガス", "Straße ｶﾞｽ oﬃ\xadce", [("Straße", "+"), ("ｶﾞｽ", "-"), ("oﬃ\xadce", "+")]),
        ({}, "جميل 𱍐", "🩷", "جَمــيلٌ 🩷 𱍐", [("جَمــيلٌ", "+"), ("🩷", "-"), ("𱍐", "+")]),
        ({"folding": "basic"}, "straße", "ft", "Straße strasse so\xadft", [("Straße", "+"), ("ft", "-")]),
        ({"ngrams": 2}, "not bad", "bad not", "so not bad", [("not", "+"), ("bad", "+")]),
        ({"char_ngrams": 4}, "refund", "crash", "refunded crashes", [("refunded", "+"), ("crashes", "-")]),
    ],
)
def test_a_notebook_highlights_the_terms_in_the_text(model, settings, toward, against, text, expected):
    model.train([toward, against], ["x", "y"], priors={"x": 0.99, "y": 0.01}, **settings)
    assert highlighted(model.explain(text)) == expected


def test_a_model_of_one_label_is_explained(model):
    model.train(["aa"], ["x"])
    assert "only label" in repr(model.explain("aa"))
    assert "only label" in model.explain("")._repr_html_()


@given(st.text())
def test_any_text_is_made_inert_and_keeps_its_characters(text):
    assert not any(unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") for character in inert(text))
    characters, shares = shares_by_character(text, {"a": 1.0})
    assert characters == unicodedata.normalize("NFC", text)
    assert len(shares) == len(characters)
