"""Sending DuckDB only the branches of a statement that will run, since planning is much of what it costs."""

import re
from collections.abc import Callable
from functools import lru_cache
from itertools import count

from nbsql.engines.duckdb.dialect import DuckDialect
from nbsql.sql.compiler.expressions import Expr, is_constant

_MARK = re.compile(r"\x01(if|when|else|end)(\d*)\x01")
_NUMBERS: dict[str, int] = {}
_CONDITIONS: dict[int, str] = {}
_next_number = count()


class MarkingDialect(DuckDialect):
    """Marks each choice that variables settle."""

    def choice(self, conditions: list[Expr], branches: Callable[[], list[str]]) -> str | None:
        if not all(map(is_constant, conditions)):
            return None
        marks: list[str] = []
        for sql in map(self.compile, conditions):
            number = _NUMBERS.setdefault(sql, next(_next_number))
            _CONDITIONS[number] = sql
            marks.append(f"\1{'when' if marks else 'if'}{number}\1")
        return "".join(mark + sql for mark, sql in zip([*marks, "\1else\1"], branches(), strict=True)) + "\1end\1"


MARKING = MarkingDialect()


@lru_cache(maxsize=1024)
def conditions_in(sql: str) -> dict[int, str]:
    return {int(number): _CONDITIONS[int(number)] for _, number in _MARK.findall(sql) if number}


@lru_cache(maxsize=1024)
def pruned(sql: str, holding: frozenset[int]) -> str:
    """With only the first branch of each choice whose condition is among those that hold."""
    first, *rest = _MARK.split(sql)
    kept = [first]
    choices: list[str] = []
    for mark, number, text in zip(rest[::3], rest[1::3], rest[2::3], strict=True):
        state = "undecided" if mark == "if" else choices.pop()
        if mark != "end":
            holds = mark == "else" or int(number) in holding
            choices.append("past" if state != "undecided" else "inside" if holds else "undecided")
        if all(state == "inside" for state in choices):
            kept.append(text)
    return "".join(kept)
