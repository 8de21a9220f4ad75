"""The alternatives, given the same tokens as far as their tokenisers allow."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import sqlalchemy as sa
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
lazy import fasttext
lazy from bornrule.sql import BornClassifierSQL

_HAN = "[一-鿿]"
_CELLS = 10**7
"""scikit-learn builds documents × labels densely, so it gets that many at a time."""


def vectorizer(chinese: bool = False) -> CountVectorizer:
    pairs = rf"(?=({_HAN}{{2}}|(?<!{_HAN}){_HAN}(?!{_HAN})|(?<![a-z0-9])[a-z0-9]+))"
    return CountVectorizer(token_pattern=pairs if chinese else r"[^\W_]+")


class ScikitLearn:
    def __init__(self, texts: list[str], labels: list[str], chinese: bool = False) -> None:
        self.vectorizer, self.model = vectorizer(chinese), MultinomialNB()
        counts, classes = self.vectorizer.fit_transform(texts), sorted(set(labels))
        self.step = _CELLS // len(classes)
        for start in range(0, len(labels), self.step):
            self.model.partial_fit(counts[start : start + self.step], labels[start : start + self.step], classes)

    def predict(self, texts: list[str]) -> tuple[list[str], list[float]]:
        counts = self.vectorizer.transform(texts)
        best, sureness = [], []
        for start in range(0, len(texts), self.step):
            probabilities = self.model.predict_proba(counts[start : start + self.step])
            best.append(probabilities.argmax(1))
            sureness.append(probabilities.max(1))
        return self.model.classes_[np.concatenate(best)].tolist(), np.concatenate(sureness).tolist()


def fast_text(texts: list[str], labels: list[str], lines: Path, **options: Any) -> Any:
    """Its `predict(line, 1, 0.0, "strict")` takes a `fast_text_line`. The library's own wrapper fails under NumPy 2."""
    lines.write_text("".join(f"__label__{a} {fast_text_line(b)}" for a, b in zip(labels, texts, strict=True)))
    # With fewer threads, it leaves part of its matrix uninitialised, and may fail on a NaN.
    return fasttext.train_supervised(str(lines), thread=12, verbose=0, **options).f


def fast_text_line(text: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", text.lower())) + "\n"


def born(url: str, table: str) -> Any:
    """BornClassifierSQL over a table, which it tokenises in the database."""
    features = (
        f"SELECT id AS item, term[1] AS feature, count(*) AS weight "
        f"FROM {table}, regexp_matches(lower(text), '[a-z0-9]+', 'g') AS term GROUP BY 1, 2"
    )
    configs = {"class": f"SELECT id AS item, label AS class, 1 AS weight FROM {table}", "features": [features]}
    engine = sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
    return BornClassifierSQL(id="born", engine=engine, configs=configs, type_class=sa.String)
