"""One version of a model's weights, joined to documents as `sql.scoring.join` does and ranked as `ranking` does."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy import sparse
lazy from scipy.special import expit

from nbsql.in_memory import counts
from nbsql.in_memory.terms import Array
from nbsql.in_memory.threads import in_pieces
from nbsql.in_memory.tokeniser import tokeniser_of
from nbsql.sql.model.blend import DAMPING, SCALE_EXPONENT
from nbsql.sql.model.tables import COSTS
from nbsql.sql.scoring.ranking import ROUNDING, THRESHOLD, TIE
from nbsql.value_types import parsed

_DENSE_CELLS, _DENSE_CELLS_A_WEIGHT = 2**20, 16
"""A dense matrix is faster, and is used where it is small or not much larger than the weights that are not zero."""
_PIECE_SCORES, _PIECE_CELLS = 2**19, 2**22
"""How many scores and dense weights a thread works on at a time, which bounds the memory."""
_FEW_TERMS = 256
_ONES = [np.ones(size) for size in range(_FEW_TERMS + 1)]
_NEGLIGIBLE = -700.0
"""e to a lower power is as good as 0, and many times slower to compute."""


class Weights:
    """It never changes, so threads share it."""

    def __init__(self, model: Mapping[str, Any], labels: list[dict[str, Any]], weights: pa.Table) -> None:
        """From the model's row, and its rows in the views `label_weights` and `weights`."""
        self.model = model
        self._tokeniser = tokeniser_of(model)
        labels = sorted(labels, key=lambda row: row["label"])
        self._labels = pa.array([row["label"] for row in labels], pa.string())
        self._typed_labels = [parsed(row["label"], model["label_type"]) for row in labels]
        self._intercepts, self._label_weights = np.array([(r["intercept"], r["label_weight"]) for r in labels]).T.copy()
        terms = weights["term"].combine_chunks().dictionary_encode()
        self._vocabulary = dict(zip(terms.dictionary.to_pylist(), range(len(terms.dictionary)), strict=True))
        rows, places = terms.indices.to_numpy(), pc.index_in(weights["label"], self._labels).to_numpy()
        self._term_weights = np.zeros(len(self._vocabulary))
        self._term_weights[rows] = weights["term_weight"].to_numpy()
        shape = len(self._vocabulary), len(labels)
        self._matrix: Any = sparse.csr_array((weights["weight"].to_numpy(), (rows, places)), shape)
        self._is_dense = shape[0] * shape[1] <= max(_DENSE_CELLS, _DENSE_CELLS_A_WEIGHT * len(weights))
        if self._is_dense:
            self._matrix = self._matrix.toarray()
            self._matrix += self._label_weights
            self._matrix += self._term_weights[:, None]
        self._weighting = "binary" if model["event_model"] == "bernoulli" else model["weighting"]
        self._only_adds = self._is_dense and self._weighting not in ("binary", "log")
        self._stated_costs = self._cost_matrix([row["label"] for row in labels]) if model["cost_values"] else None

    def _cost_matrix(self, labels: list[str]) -> sparse.csr_array:
        """By truth and answer, how much more than 1 a mistake costs."""
        matrix, places = sparse.dok_array((len(labels), len(labels))), {label: n for n, label in enumerate(labels)}
        for truth, answer, cost in zip(*(self.model[name] for name in COSTS), strict=True):
            if truth in places and answer in places:
                matrix[places[truth], places[answer]] = cost - 1
        return matrix.tocsr()

    # What the SQL computes for each document, and so cannot be read from a view.

    def _values(self, counts: Array) -> Array:
        """`estimates.term_value`"""
        return (
            np.log1p(counts) if self._weighting == "log" else np.sign(counts) if self._weighting == "binary" else counts
        )

    def _scores(self, evidence: Array, values: Array, total: Any) -> Array:
        """`join.score`, in place. `total` adds up a number for each term over each document."""
        if self._weighting == "log":
            squares = total(values * values)
            if self.model["event_model"] == "blend":
                evidence /= (squares + DAMPING) ** SCALE_EXPONENT
            else:
                evidence /= np.sqrt(np.where(squares > 0, squares, 1))
        evidence += self._intercepts
        return evidence

    def _log_odds(self, differences: Array, length: Any) -> Array:
        """`ranking.log_odds`, from each score less the best."""
        if (temperature := self.model["temperature"]) is None or self.model["multi_label"]:
            return differences
        softening = temperature * np.maximum(length, 1.0) ** self.model["length_exponent"]
        return (-differences) ** self.model["gap_exponent"] / -softening  # type: ignore[no-any-return]

    # One text. Each call of NumPy costs about a microsecond, so there are as few as can be.

    def _text_scores(self, text: str) -> tuple[Array, int, int]:
        """With the text's known_terms and length."""
        rows = [row for row in map(self._vocabulary.get, self._tokeniser.terms(text)) if row is not None]
        if self._only_adds and len(rows) <= _FEW_TERMS:
            return _ONES[len(rows)].dot(self._matrix.take(rows, 0)) + self._intercepts, len(set(rows)), len(rows)
        counted = Counter(rows)
        known, values = np.fromiter(counted, np.intp), self._values(np.fromiter(counted.values(), float))
        if self._is_dense:
            evidence = values.dot(self._matrix.take(known, 0))
        else:
            starts, ends = self._matrix.indptr[known], self._matrix.indptr[known + 1]
            sizes = ends - starts
            cells = np.arange(sizes.sum()) + (ends - sizes.cumsum()).repeat(sizes)
            own = np.bincount(self._matrix.indices[cells], self._matrix.data[cells] * values.repeat(sizes), len(self))
            evidence = own + values.sum() * self._label_weights + values.dot(self._term_weights[known])
        return self._scores(evidence, values, np.sum), len(known), len(rows)

    def best(self, text: str, min_probability: float | None) -> tuple[Any, float, int]:
        """The label in its own type, the probability and known_terms."""
        if self._stated_costs is not None or self.model["multi_label"]:
            return self.likeliest(text, 1, min_probability)[0][:3]
        scores, known_terms, length = self._text_scores(text)
        best = scores.item(scores.argmax())
        scores -= best
        place = (scores > -TIE * max(abs(best), 1)).argmax()
        odds = np.exp(self._log_odds(scores, length))
        probability = odds.item(place) / float(np.add.reduce(odds))
        is_sure = min_probability is None or probability + ROUNDING >= min_probability
        return self._typed_labels[place] if is_sure else None, probability, known_terms

    def likeliest(self, text: str, top: int | None, min_probability: float | None) -> list[tuple[Any, ...]]:
        """The same for each of the top labels, with rank and log_score."""
        scores, known_terms, length = self._text_scores(text)
        _, _, places, scores, probabilities, _ = self._given(scores[None], length, top, min_probability)
        return [
            (self._typed_labels[place] if p + ROUNDING >= (min_probability or 0) else None, p, known_terms, rank, score)
            for rank, (place, p, score) in enumerate(
                zip(places, probabilities.tolist(), scores.tolist(), strict=True), start=1
            )
        ]

    def deciding_terms(self, text: str, answer: str, other: str) -> list[str]:
        """The terms of a text that favour the label `answer` over `other`, the strongest first. Pieces come last."""
        counted = Counter(term for term in self._tokeniser.terms(text) if term in self._vocabulary)
        rows, labels = self._matrix[[self._vocabulary[term] for term in counted]], self._labels.to_pylist()
        weights = rows if self._is_dense else rows.toarray() + self._label_weights
        # A label that the model lacks has no weights, so the mean label stands in for it.
        won, lost = (weights[:, labels.index(each)] if each in labels else weights.mean(1) for each in (answer, other))
        shares = self._values(np.fromiter(counted.values(), float)) * (won - lost)
        ranked = sorted(zip(counted, shares, strict=True), key=lambda pair: ("#" in pair[0], -round(pair[1], 9)))
        return [term for term, share in ranked if share > TIE]

    # Many documents.

    def __len__(self) -> int:
        """The number of labels."""
        return len(self._intercepts)

    def _ranked(self, scores: Array, lengths: Any, top: int) -> tuple[Array, Array, Array, Array]:
        """For each row of scores: the top labels' places and scores, and every label's odds, with their sum.

        The scores are overwritten, since a new array of that size costs as much as the arithmetic.
        """
        best = np.take_along_axis(scores, scores.argmax(1, keepdims=True), 1)
        differences, tolerance = np.subtract(scores, best, out=scores), TIE * np.maximum(abs(best), 1)
        if self._stated_costs is not None:
            odds = np.exp(self._log_odds(differences, lengths))
            risks = np.floor((odds @ self._stated_costs - odds) / TIE + 0.5)
            places = np.lexsort((np.floor(differences / -tolerance), risks))[:, :top]
        elif top == 1:
            places = (differences > -tolerance).argmax(1, keepdims=True)
        else:
            behind = np.floor(differences / -tolerance).astype(np.int64) * len(self) + np.arange(len(self))
            places = np.sort(np.partition(behind, min(top, len(self)) - 1)[:, :top]) % len(self)
        log_scores, odds = np.take_along_axis(differences, places, 1) + best, self._log_odds(differences, lengths)
        np.exp(np.maximum(odds, _NEGLIGIBLE, out=odds), out=odds)
        if top > 1:
            odds *= odds > np.exp(_NEGLIGIBLE + 1)
        return places, log_scores, odds, np.einsum("ij->i", odds)

    def _own_probabilities(self, scores: Array) -> Array:
        """`ranking.own_probability`"""
        model, best = self.model, scores.max(1, keepdims=True)
        if model["bias"] is not None:
            return expit(scores / model["temperature"] + model["best_weight"] * best + model["bias"])  # type: ignore[no-any-return]
        return expit(scores - best + 1 if model["event_model"] == "blend" else scores)  # type: ignore[no-any-return]

    def _given(self, scores: Array, lengths: Any, top: int | None, min_probability: float | None) -> tuple[Any, ...]:
        """For each label that is given: its row, rank from 0, place, score and probability. And a function from rows
        and places to their probabilities."""
        own, sizes = None, np.array(len(self))
        if self.model["multi_label"]:
            own = self._own_probabilities(scores)
            if top is None:
                threshold = min_probability or self.model["threshold"] or THRESHOLD
                sizes = np.maximum((own >= threshold - ROUNDING).sum(1, keepdims=True), 1)
                top = int(sizes.max())
        places, scores, odds, sums = self._ranked(scores, lengths, top or 1)
        rows, ranks = (np.indices(places.shape)[1] < sizes).nonzero()

        def probability(rows: Array, places: Array) -> Any:
            return odds[rows, places] / sums[rows] if own is None else own[rows, places]

        places = places[rows, ranks]
        return rows, ranks, places, scores[rows, ranks], probability(rows, places), probability

    def _sparse_evidence(self, values: sparse.csc_array, mass: Array) -> Any:
        """Common terms have a weight in most labels, so the rows that these documents use may be worth laying out."""
        used = np.flatnonzero(uses := np.diff(values.indptr))
        values, weights = values[:, used], self._matrix[used]
        dense_work, sparse_work = (
            (values.nnz + len(used)) * len(self),
            uses[used] @ np.diff(weights.indptr).astype(float),
        )
        if len(used) * len(self) <= _PIECE_CELLS and dense_work <= _DENSE_CELLS_A_WEIGHT * sparse_work:
            return values @ (weights.toarray() + self._label_weights + self._term_weights[used, None])
        shared = (values @ self._term_weights[used])[:, None]
        return (values.tocsr() @ weights).toarray() + mass * self._label_weights + shared

    def _predicted(self, documents: pa.RecordBatch, top: int | None, min_probability: float | None) -> pa.Table:
        names = documents.schema.names
        if "terms" in names:
            matrix = counts.of_terms(documents["terms"], documents["counts"], self._vocabulary)
        else:
            matrix = counts.of_texts(documents["text"], self._tokeniser, self._vocabulary)

        def total(of_terms: Array | None) -> Array:
            return np.bincount(matrix.indices, of_terms, len(documents))[:, None]

        known_terms, lengths, matrix.data = total(None), total(matrix.data), self._values(matrix.data)
        evidence = matrix @ self._matrix if self._is_dense else self._sparse_evidence(matrix, total(matrix.data))
        scores = self._scores(evidence, matrix.data, total)
        rows, ranks, places, scores, probability, probability_of = self._given(scores, lengths, top, min_probability)
        is_ranked = top is not None or self.model["multi_label"]
        columns = {
            "label": self._labels.take(pa.array(places, mask=probability + ROUNDING < (min_probability or 0))),
            "probability": probability,
            "known_terms": known_terms[rows, 0],
        }
        if is_ranked or "actual" in names:
            columns |= {"rank": ranks.astype(np.int32) + 1, "log_score": scores}
        if "actual" in names:
            actual = pc.index_in(documents["actual"], self._labels).fill_null(-1).to_numpy()[rows]
            columns["actual_probability"] = probability_of(rows, actual) * (actual >= 0)
        carried = documents.select([n for n in names if n in ("position", "id", "actual") or n.startswith("kept_")])
        carried = carried.take(rows) if is_ranked else carried
        given = dict(zip(carried.schema.names, carried.columns, strict=True))
        return pa.table({name: given.pop(name) for name in ("position", "id") if name in given} | columns | given)

    def predict(
        self, batches: Iterable[pa.RecordBatch], top: int | None = None, min_probability: float | None = None
    ) -> Iterator[pa.Table]:
        """As `Session.predict`, from batches like those of `Rows`. A column `actual` adds `actual_probability`."""
        job = partial(self._predicted, top=top, min_probability=min_probability)
        return in_pieces(job, batches, most_rows=_PIECE_SCORES / len(self))
