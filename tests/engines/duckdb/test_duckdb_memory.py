import gc

import duckdb
import pyarrow as pa

import nbsql


def test_rows_are_let_go_before_the_transaction_ends():
    with duckdb.connect() as connection:
        connection.begin()
        before = pa.total_allocated_bytes()
        nbsql.connect(connection).model("m").train(["some words " * 1000] * 200, ["x", "y"] * 100)
        gc.collect()
        assert pa.total_allocated_bytes() - before < 100_000
