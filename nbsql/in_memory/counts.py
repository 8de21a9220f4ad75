"""From documents to a sparse matrix of their counts, with a column for each term that a model knows."""

from collections.abc import Mapping
from functools import reduce
from itertools import repeat
from operator import add

import numpy as np
import pyarrow as pa
from scipy import sparse

from nbsql.errors import SourceError
from nbsql.in_memory.terms import Array, found_in, parents
from nbsql.in_memory.tokeniser import Tokeniser

type Vocabulary = Mapping[str, int]
"""Each known term's column."""


def _columns(terms: list[str], vocabulary: Vocabulary) -> Array:
    """-1 for an unknown term."""
    return np.fromiter(map(vocabulary.get, terms, repeat(-1)), np.int32, len(terms))


def _matrix(rows: Array, columns: Array, shape: tuple[int, int], counts: Array | None = None) -> sparse.csc_array:
    """Of the entries whose column is known. The rows are in order, so gathering by column sorts them in linear time."""
    known = columns >= 0
    rows, columns = rows.compress(known), columns.compress(known)
    return sparse.csc_array((np.ones(len(rows)) if counts is None else counts.compress(known), (rows, columns)), shape)


def of_texts(texts: pa.Array, tokeniser: Tokeniser, vocabulary: Vocabulary) -> sparse.csc_array:
    matrices = (
        _matrix(rows, _columns(terms.to_pylist(), vocabulary).take(numbers), (len(texts), len(vocabulary)))
        for rows, numbers, terms in found_in(texts, tokeniser)
    )
    return reduce(add, matrices)


def of_terms(terms: pa.Array, counts: pa.Array, vocabulary: Vocabulary) -> sparse.csc_array:
    """For documents that come with their own terms."""
    given = counts.flatten().fill_null(0).to_numpy().astype(float)
    if (given < 0).any():
        raise SourceError(f"a term's count cannot be negative, as {given.min():.0f} is")
    columns = np.where(given > 0, _columns(terms.flatten().to_pylist(), vocabulary), -1)
    return _matrix(parents(terms.value_lengths().fill_null(0)), columns, (len(terms), len(vocabulary)), given)
