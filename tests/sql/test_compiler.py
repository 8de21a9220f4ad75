import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nbsql.engines.duckdb.dialect import DIALECT as DUCKDB
from nbsql.engines.postgres.dialect import DIALECT as POSTGRES
from nbsql.engines.postgres.script import _wrapped
from nbsql.sql.compiler.expressions import column
from nbsql.sql.compiler.templates import spelled_out

DIALECTS = {"duckdb": DUCKDB, "postgres": POSTGRES}
AWKWARD = st.text("a '\"\\\n\t%#{}$-é😀", max_size=60)


@settings(max_examples=10)
@given(texts=st.lists(AWKWARD, min_size=1, max_size=20))
def test_a_text_stays_itself_however_deeply_it_is_indented_and_wrapped(place, texts):
    inner = t"""
        SELECT
            {texts}"""
    outer = t"""
        SELECT * FROM (
            {inner}
        ) AS given ({", ".join(f"c{number}" for number in range(len(texts)))!s})"""
    sql = DIALECTS[place.engine].compile(outer)
    assert place.sql("\n".join(map(_wrapped, sql.split("\n")))) == [tuple(texts)]


def test_an_operation_keeps_its_precedence_in_a_template(place):
    total = column("a") + column("b")
    sql = t"SELECT 2 * {total}, {total} * 2, 10 - {total}, {total} AS plain FROM (SELECT 1 AS a, 2 AS b) AS given"
    assert place.sql(DIALECTS[place.engine].compile(sql)) == [(6, 6, 7, 3)]


@pytest.mark.engines("postgres")
@pytest.mark.parametrize("separator", [",", "+", ""])
@pytest.mark.parametrize("times", [1, 12])
def test_postgres_spells_columns_out_as_python_does(place, separator, times):
    [(sql,)] = place.sql(f"SELECT nbsql._spelled_out({times}, 'a {{{{{separator} x# * y#}}}} b')")
    assert sql.split() == f"a {spelled_out('x# * y#', separator, times)} b".split()
