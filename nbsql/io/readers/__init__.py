"""Files, frames and iterables, each turned into the same rows. Importing this loads no heavy library."""

from nbsql.io.readers.reader import read_rows
from nbsql.io.readers.rows import Rows
from nbsql.io.readers.values import typed

__all__ = ["Rows", "read_rows", "typed"]
