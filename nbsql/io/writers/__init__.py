"""Results written to a file or a pipe, a batch at a time. Importing this loads no heavy library."""

from nbsql.io.writers.destinations import Write, open_output, stream_output

__all__ = ["Write", "open_output", "stream_output"]
