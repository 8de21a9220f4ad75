"""Files, frames and iterables, each turned into the same rows. Importing this loads no heavy library."""

from nbsql.sources.reading import read_rows
from nbsql.sources.rows import Rows
from nbsql.sources.values import typed

__all__ = ["Rows", "read_rows", "typed"]
