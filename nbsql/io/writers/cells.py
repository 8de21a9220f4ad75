"""What the writers share: the text of a value that a format has no type for, and a check on column names."""

import json
from datetime import date, time
from decimal import Decimal
from typing import Any

from nbsql.errors import OutputError
lazy from nbsql.io.readers.values import spell


def cell_text(value: Any) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=cell_text)
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, date | time):
        return value.isoformat()
    return spell(value)[0] if isinstance(value, Decimal) else str(value)


def require_distinct_names(names: list[str], file_format: str) -> None:
    if repeated := [name for name in names if names.count(name) > 1]:
        raise OutputError(f"Two columns are named {repeated[0]!r}, which {file_format} cannot hold.")
