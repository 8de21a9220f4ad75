"""The tokeniser and the models, written the slow and obvious way from their definitions, to test the SQL against."""

import math
import random
import unicodedata
from collections import Counter
from dataclasses import dataclass
from functools import cache
from itertools import groupby
from pathlib import Path

import regex

UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}〆〱-〵〼\u3099\u309aーｰﾞﾟ]"
IGNORED = (
    r"(?![\u0653-\u0655])(\p{Default_Ignorable_Code_Point}|\N{ARABIC TATWEEL}|"
    r"(?=\p{Mn})[\u0590-\u06ff\u0870-\u08ff\ufb1e\U00010ec0-\U00010eff])"
)
AGES = Path(__file__).parents[2] / "scripts" / "unicode_ages.txt"


@cache
def _ages():
    """For each code point, the first of Unicode 13, 14 and 17 that has it; or 255."""
    ages = bytearray([255]) * 0x110000
    for version, *spans in map(str.split, AGES.read_text().splitlines()[1:]):
        for first, last in ([int(end, 16) for end in span.split("-")] for span in spans):
            ages[first : last + 1] = [int(version)] * (last + 1 - first)
    return ages


def age(character):
    return _ages()[ord(character)]


@cache
def _kind(character):
    category = unicodedata.category(character)[0]
    if regex.match(r"\p{Regional_Indicator}", character):
        return "flag"
    if not character.isascii() and regex.match(r"(?![\p{Emoji_Modifier}Ⓜ])\p{Emoji}", character):
        return "emoji"
    if category in "LNM" and regex.match(UNSPACED, character):
        return "unspaced"
    return {"L": "letter", "N": "letter", "M": "mark"}.get(category, "other")


def _basic(text):
    text = "".join(c if age(c) <= 17 else " " for c in text)
    text = unicodedata.normalize("NFC", regex.sub(r"[\p{Variation_Selector}\ua7cb\ua7d2\ua7d4\ua7dc]", "", text))
    return "".join(c if age(c) <= 14 else " " for c in text.replace("İ", "i").lower().replace("ς", "σ"))


@cache
def _nfkc_casefold(character):
    if age(character) > 17:
        return " "
    form = unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", character).casefold())
    is_letter = len(form) == 1 and unicodedata.category(form)[0] in "LN"
    if _kind(character) == "emoji" or (_kind(character) == "other" and not is_letter):
        form = character
    # Case folding takes Cherokee to its capitals.
    return regex.sub(IGNORED, "", unicodedata.normalize("NFD", form)).lower()


def _full(text):
    text = "".join(map(_nfkc_casefold, text.replace("İ", "i"))).replace("i\u0307", "i")
    runs = groupby(text, key=lambda c: age(c) > 13)
    return "".join("".join(run) if recent else unicodedata.normalize("NFC", "".join(run)) for recent, run in runs)


def words(text, folding="full"):
    runs, previous = [], "other"
    for character in {"full": _full, "basic": _basic}[folding](text or ""):
        kind = _kind(character)
        if (kind == previous and kind in ("letter", "unspaced", "flag")) or (kind == "mark" and previous == "letter"):
            runs[-1][1] += character
            continue
        if kind not in ("mark", "other"):
            runs.append([kind, character])
        previous = kind
    found = []
    for kind, run in runs:
        if kind == "flag" or (kind == "unspaced" and len(run) > 1):
            found += [run[i : i + 2] for i in range(0, len(run) - 1, 2 if kind == "flag" else 1)]
        else:
            found.append(run)
    return [word for word in found if len(word) <= 100]


def ascii_words(text):
    """The same, and quick enough for a corpus."""
    return [w for w in regex.findall("[a-z0-9]+", text.lower()) if len(w) <= 100] if text.isascii() else words(text)


@dataclass
class Reference:
    """Dense, with no sparse trick. `documents` are (label, text, weight)."""

    documents: list
    event_model: str = "multinomial"
    alpha: float = 1.0
    smoothing: str = "uniform"
    priors: object = "fitted"
    weighting: str = "count"
    min_df: int = 1

    def __post_init__(self):
        self.labels = sorted({label for label, _, _ in self.documents})
        in_documents = Counter(term for _, text, _ in self.documents for term in set(words(text)))
        self.vocabulary = sorted(term for term, df in in_documents.items() if df >= self.min_df)
        self.N, self.n, self.df = Counter(), Counter(), Counter()
        for label, text, weight in self.documents:
            self.N[label] += weight
            for term, value in self.values(Counter(words(text))).items():
                self.n[label, term] += weight * value
                self.df[label, term] += weight
        self.T = {c: sum(self.n[c, k] for k in self.vocabulary) for c in self.labels}

    def values(self, counts):
        if self.weighting == "log":
            norm = math.sqrt(sum(math.log(1 + f) ** 2 for f in counts.values()))
            return {term: math.log(1 + f) / norm for term, f in counts.items()}
        return {term: 1 if self.weighting == "binary" else f for term, f in counts.items()}

    def theta(self, c, k):
        a, V = self.alpha, len(self.vocabulary)
        if self.event_model == "bernoulli":
            return (a + self.df[c, k]) / (2 * a + self.N[c])
        if self.event_model == "complement":
            others = [o for o in self.labels if o != c]
            return (a + sum(self.n[o, k] for o in others)) / (a * V + sum(self.T[o] for o in others))
        if self.smoothing == "uniform":
            return (a + self.n[c, k]) / (a * V + self.T[c])
        rates = [self.n[o, k] / self.T[o] for o in self.labels if self.T[o]]
        p, m = sum(rates) / len(rates), a * self.T[c]
        return (self.n[c, k] + m * p) / (self.T[c] + m) if self.T[c] else p

    def prior(self, c):
        shares = self.priors if isinstance(self.priors, dict) else self.N if self.priors == "fitted" else None
        return shares[c] / sum(shares[o] for o in self.labels) if shares else 1 / len(self.labels)

    def score(self, c, text):
        known = self.values(Counter(term for term in words(text) if term in self.vocabulary))
        if self.event_model == "bernoulli":
            terms = sum(math.log(self.theta(c, k) if k in known else 1 - self.theta(c, k)) for k in self.vocabulary)
        else:
            terms = sum(value * math.log(self.theta(c, k)) for k, value in known.items())
        return math.log(self.prior(c)) + (-terms if self.event_model == "complement" else terms)

    def probabilities(self, text):
        scores = {c: self.score(c, text) for c in self.labels}
        odds = {c: math.exp(score - max(scores.values())) for c, score in scores.items()}
        return {c: value / sum(odds.values()) for c, value in odds.items()}


VARIANTS = [
    {},
    {"event_model": "bernoulli", "alpha": 0.3},
    {"event_model": "complement", "weighting": "log", "priors": "uniform"},
    {"event_model": "complement", "alpha": 2.0},
    {"smoothing": "corpus", "alpha": 0.5},
    {"smoothing": "corpus", "weighting": "log"},
    {"weighting": "binary", "alpha": 0.01},
]


def made_up_documents(count, labels=3, seed=0, weighted=False):
    """(label, text, weight), with common, telling and once-only words, and some empty texts."""
    chance = random.Random(seed)
    documents = []
    for number in range(count):
        label = number % labels if number < labels else min(chance.randrange(labels), chance.randrange(labels))
        pool = [f"w{i}" for i in range(8)] + [f"t{label}x{i}" for i in range(3)] + [f"t{chance.randrange(labels)}x0"]
        found = chance.choices(pool, k=chance.choice([0, 1, 3, 6, 12])) + [f"once{number}"] * chance.choice(
            [0, 0, 1, 2]
        )
        documents.append((f"label{label}", " ".join(found), chance.choice([0.1, 1, 1, 2.7]) if weighted else 1))
    return documents


def train(model, documents, first_id=0, **settings):
    labels, texts, weights = zip(*documents, strict=True)
    return model.train(texts, labels, weights=weights, ids=range(first_id, first_id + len(texts)), **settings)
