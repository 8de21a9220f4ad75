"""Any value as valid JSON."""

import json
import math
from typing import Any

from nbsql.outputs.cells import cell_text

_ENCODERS = {
    indent: json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=cell_text, indent=indent)
    for indent in (None, 2)
}


def as_json(value: Any, *, indented: bool = False) -> str:
    encoder = _ENCODERS[2 if indented else None]
    try:
        return encoder.encode(value)
    except ValueError:
        return encoder.encode(_with_finite_numbers(value))


def _with_finite_numbers(value: Any) -> Any:
    """JSON has no NaN or infinity, so they are written as strings."""
    if isinstance(value, dict):
        return {key: _with_finite_numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_with_finite_numbers(item) for item in value]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value
