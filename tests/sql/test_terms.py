from collections import Counter

import pytest

import nbsql

STRINGS = {
    "snake_case don't well-known a.b,c": "snake case don t well known a b c",
    "आधुनिक मानक हिन्दी": "आधुनिक मानक हिन्दी",
    "今天下雨": "今天 天下 下雨",
    "雨 と、コーヒーを2杯abc": "雨 と コー ーヒ ヒー ーを 2 杯 abc",
    "ที่นี่": "ที ี่ ่น นี ี่",
    "한국어 텍스트": "한국어 텍스트",
    "İstanbul ISTANBUL ıs": "istanbul istanbul ıs",
    "caf\u00e9 cafe\u0301 CAF\u00c9": "café café café",
    "ΟΔΟΣ οδος Straße ẞ": "οδοσ οδοσ strasse ss",
    "\u2c2f \U00010570 \ua7c0": "\u2c5f \U00010597 \ua7c1",
    "aa\0bb é\0é": "aa bb é é",
    "ok👍🏽👍ok ❤️ 🇩🇪🇫🇷": "ok 👍 👍 ok ❤ 🇩🇪 🇫🇷",
    "\u0301a \u0301 x²\u00a0٣\x02é\x03": "a x2 ٣ é",
    f"{'a' * 100} {'b' * 101}": "a" * 100,
    f"{'é' * 100} {'è' * 101}": "é" * 100,
    "% \\ '' $$ :name ? {0} \\1 &": "name 0 1",
    "": "",
}


@pytest.mark.core
def test_the_same_terms_on_every_engine(db):
    assert {text: db.tokenize(text) for text in STRINGS} == {text: Counter(t.split()) for text, t in STRINGS.items()}


def test_a_long_run_with_no_spaces_is_split_in_linear_time(model):
    model.train(["今天下雨" * 100_000], ["x"])
    assert model.info().occurrences == 399_999


@pytest.mark.core
@pytest.mark.parametrize(
    ("chosen", "expected"),
    [
        ({"ngrams": 3}, ["the", "big", "cat", "the big", "big cat", "the big cat"]),
        ({"ngrams": 2, "stop_words": ["BIG"]}, ["the", "cat", "the cat"]),
        ({"ngrams": 0, "char_ngrams": (4, 5), "stop_words": "the, big"}, ["#_cat", "#cat_", "#_cat_"]),
        ({"char_ngrams": 5, "stop_words": "english"}, ["big", "cat", "#_big_", "#_cat_"]),
    ],
)
def test_ngrams_and_stop_words(model, chosen, expected):
    model.train(["The big, cat", ""], ["x", "y"], **chosen)

    assert model.tokenize("The big, cat") == Counter(expected)
    assert model.predict("the big cat").known_terms == model.info().vocabulary_size == len(expected)


def test_a_setting_that_needs_the_text_says_so_and_changes_nothing(place, model):
    model.train(["aa bb", "cc"], ["x", "y"], ids=[1, 2])
    before = place.state("m"), model.info()

    with pytest.raises(nbsql.SettingError, match="needs the text"):
        model.configure(ngrams=2, alpha=3)
    with pytest.raises(nbsql.SettingError, match="needs the text"):
        model.train(["dd"], ["x"], ids=[3], stop_words="english")
    assert (place.state("m"), model.info()) == before

    assert model.sync(["aa bb", "cc"], ["x", "y"], ids=[1, 2], ngrams=2).replaced == 2
    assert model.info().vocabulary_size == 4


def test_a_callers_own_terms_are_taken_as_they_are(place, model):
    place.table(
        "given",
        "id INTEGER, label TEXT, term TEXT, count INTEGER",
        [(1, "x", "A b", 2), (1, "x", "A b", 1), (2, "y", "É", 1)],
    )
    model.train(table="given", term="term")
    place.db.model("lists").train([["A b"] * 3, {"É": 1}], ["x", "y"], terms=True, ids=[1, 2])

    assert place.state("m") == place.state("lists")
    assert place.state("m")["vocabulary"] == [("A b", 3, 1), ("É", 1, 1)]
    from_rows, from_lists = model.predict(table="given", term="term"), model.predict([{"A b": 3}, ["É"]], terms=True)
    assert from_rows == from_lists
    assert from_rows.column("label") == ["x", "y"]
