"""Choose and order the labels of a confusion matrix, so that it can be read however many there are."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

MOST_LABELS = 100
MOST_CONFUSED = 60
"""How many keep a row of their own, where there are more than `MOST_LABELS`."""
_KEEP_ORDER_UP_TO = 10

type Pairs = Mapping[tuple[str, str], int]
"""Documents by actual and predicted label."""


@dataclass(frozen=True)
class Matrix:
    labels: list[str]
    others: int
    """How many labels share one more row and column, after `labels`."""
    cells: list[tuple[int, int, int]]
    """Row, column and documents. The cell that `others` have in common counts only their mistakes."""
    totals: list[int]
    """The documents of each row."""


def arrange(labels: list[str], pairs: Pairs) -> Matrix:
    mistakes: dict[str, Counter[str]] = defaultdict(Counter)
    for (actual, predicted), documents in pairs.items():
        if actual != predicted:
            mistakes[actual][predicted] += documents
            mistakes[predicted][actual] += documents
    shown = labels
    if len(labels) > _KEEP_ORDER_UP_TO:
        worst_first = sorted(labels, key=lambda label: -mistakes[label].total())
        shown = _chained(worst_first[:MOST_CONFUSED] if len(labels) > MOST_LABELS else worst_first, mistakes)
    places, rest = {label: place for place, label in enumerate(shown)}, len(shown)
    cells: Counter[tuple[int, int]] = Counter()
    totals = [0] * (rest + (rest < len(labels)))
    for (actual, predicted), documents in pairs.items():
        row = places.get(actual, rest)
        totals[row] += documents
        if row != rest or actual != predicted:
            cells[row, places.get(predicted, rest)] += documents
    return Matrix(shown, len(labels) - rest, [(*cell, documents) for cell, documents in cells.items()], totals)


def _chained(labels: Iterable[str], mistakes: Mapping[str, Counter[str]]) -> list[str]:
    """Each label is followed by the one most confused with the last few, so that mistakes gather in blocks."""
    pull = dict.fromkeys(labels, 0.0)
    chain = []
    while pull:
        chain.append(max(pull, key=pull.__getitem__))
        pull = {label: before / 2 + mistakes[chain[-1]][label] for label, before in pull.items() if label != chain[-1]}
    return chain
