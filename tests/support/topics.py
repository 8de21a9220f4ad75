"""Made-up documents on three overlapping topics, which a model gets mostly right."""

import random


def topics(count, seed, word="w"):
    """Rows of id, label and text. Each text has a word of its own, so a model can learn it by heart."""
    chance, rows = random.Random(seed), []
    for id in range(seed * 10_000, seed * 10_000 + count):
        words = [f"{word}{int(chance.gauss(id % 3 * 10, 11)) + 99}" for _ in range(chance.randint(5, 12))]
        rows.append((id, "abc"[id % 3], " ".join([*words, f"only{id}"])))
    return rows
