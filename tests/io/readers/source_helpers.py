import io

from hypothesis import settings

from nbsql.io.readers import read_rows

quick = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def read(source, *fields, labelled=True, **options):
    """The named fields of every row (label and text unless told), and the spent Rows. Bytes are read as a pipe."""
    rows = read_rows(io.BytesIO(source) if isinstance(source, bytes) else source, labelled=labelled, **options)
    fields = fields or (("label", "text") if labelled else ("text",))
    values = [tuple(row[field] for field in fields) for batch in rows.batches for row in batch.to_pylist()]
    return [value[0] for value in values] if len(fields) == 1 else values, rows


def values(source, *fields, **options):
    return read(source, *fields, **options)[0]


def notes(source, **options):
    return " ".join(read(source, **options)[1].notes)
