"""The list of mistakes, and the texts and deciding terms that it and audit show."""

import pytest
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
from support.command_line import on_terminal, run
from support.jobs import ODD, tickets
from support.topics import topics

TRAIN, TEST = topics(90, seed=1), topics(60, seed=2)


def test_mistakes_and_their_terms_are_scikit_learns(model):
    model.train(TRAIN)
    words = CountVectorizer()
    bayes = MultinomialNB().fit(words.fit_transform([row[2] for row in TRAIN]), [row[1] for row in TRAIN])
    counts, labels = words.transform([row[2] for row in TEST]), list(bayes.classes_)
    answers = zip(TEST, bayes.predict(counts), bayes.predict_proba(counts).max(1), strict=True)
    wrong = sorted((-p, id, label, answer, text) for (id, label, text), answer, p in answers if answer != label)

    found = model.mistakes(TEST)
    assert [(row.id, row.label, row.predicted, row.text) for row in found] == [row[1:] for row in wrong] != []
    assert found.column("probability") == pytest.approx([-row[0] for row in wrong])
    for row in found:
        gaps = bayes.feature_log_prob_[labels.index(row.predicted)] - bayes.feature_log_prob_[labels.index(row.label)]
        shares = words.transform([row.text]).toarray()[0] * gaps
        strongest = sorted(shares[shares > 0], reverse=True)[:5]
        assert [shares[words.vocabulary_[term]] for term in row.terms] == pytest.approx(strongest)
    assert model.mistakes(TEST, top=2).column("id") == found.column("id")[:2]


def test_training_documents_are_held_out_and_audit_finds_their_texts(place, model):
    rows = [(f"{ODD}\\{id}", label, text) for id, label, text in TRAIN]
    model.train(rows)
    wrong = {row.id for row in model.held_out() if row.label != row.predicted}
    assert set(model.mistakes().column("id")) == set(model.mistakes(rows).column("id")) == wrong != set()
    assert "text" not in model.mistakes().columns

    texts, plain = {id: text for id, _, text in rows[:45]}, model.audit()
    tickets(place, rows=TRAIN[:45])
    for suspects in (model.audit(source=rows[:45]), model.audit(table="t")):
        assert [(row.id, row.text) for row in suspects] == [(row.id, texts.get(row.id)) for row in plain]
        assert all(set(row.terms) <= set((row.text or "").split()) for row in suspects)


def test_unknown_labels_own_terms_and_no_mistakes(model):
    model.train(["card fee", "app crash"], [1, 2])
    [row] = model.mistakes(["app", "my card"], [2, 7])
    assert (row.id, row.label, row.predicted, row.terms) == (2, 7, 1, ["card"])
    assert model.mistakes([["card"]], [2], terms=True).column("text") == [None]
    assert model.mistakes(["nothing known"], [2])[0].terms == []
    assert model.mistakes(["app"], [2]) == []
    long = " ".join(text for *_, text in TRAIN + TEST)
    [row] = model.mistakes([(long, long, long)])
    assert row.id == row.label == row.text == long


@pytest.mark.engines("duckdb")
def test_the_command_line_marks_terms_and_keeps_texts_inert(place, model, tmp_path):
    model.train(["card fee", "app crash"], ["billing", "bug"])
    text = "[bold]\x1b[2J my Crash"
    (file := tmp_path / "checked.csv").write_text(f"label,text\nbilling,{text}\n")
    command = ("evaluate", "m", str(file), "--part", "mistakes", "--db", place.url)
    [row] = run(*command, "--format", "json").json
    assert (row["terms"], row["text"], run(*command).rows[0]["text"]) == (["crash"], text, text)
    assert "[bold]\\x1b[2J my \x1b[1;31mCrash\x1b[0m" in on_terminal(*command)
    assert "text" in run("audit", "m", file, "--db", place.url).out.splitlines()[0]
    assert "--top goes with" in run("evaluate", "m", "--top", "3", "--db", place.url).error
