"""Findings as HTML. The template escapes every value, and the page's policy lets only its own two scripts run."""

from base64 import b64encode
from dataclasses import asdict
from datetime import UTC, datetime
from hashlib import sha256
from importlib.resources import files
from typing import Any

lazy import jinja2
lazy from plotly.offline import get_plotlyjs

from nbsql.io.readers.values import spell
from nbsql.plurals import counted
from nbsql.report.confusion import arrange
from nbsql.report.findings import Findings
from nbsql.results import Evaluation
from nbsql.settings import SETTINGS


def render(findings: Findings) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"text": _text, "number": "{:,}".format, "percent": _percent, "counted": counted}
    scripts = [get_plotlyjs(), _asset("charts.js") + _asset("tables.js")]
    return environment.from_string(_asset("page.html")).render(
        **vars(findings),
        **(_figures(findings.evaluation) if findings.evaluation else {"charts": None}),
        settings=[(setting, _setting(findings.info[setting.name])) for setting in SETTINGS],
        made=datetime.now(UTC),
        style=_asset("page.css"),
        scripts=scripts,
        script_hashes=[b64encode(sha256(script.encode()).digest()).decode() for script in scripts],
    )


def _figures(evaluation: Evaluation) -> dict[str, Any]:
    pairs = {(_text(row.label), _text(row.predicted)): row.documents for row in evaluation.confusion}
    matrix = arrange([_text(row.label) for row in evaluation.labels], pairs)
    return {
        "matrix": matrix,
        "mistakes": evaluation.largest_confusions,
        "sizes": {row.label: row.documents for row in evaluation.labels},
        "charts": {
            "confusion": asdict(matrix),
            "reliability": list(evaluation.reliability),
            "coverage": list(evaluation.coverage),
        },
    }


def _asset(name: str) -> str:
    return files("nbsql.report").joinpath(name).read_text(encoding="utf-8")


def _text(value: object) -> str:
    """An id or a label as the views spell it."""
    return ", ".join(map(_text, value)) if isinstance(value, list) else spell(value)[0]


def _percent(share: float) -> str:
    """Only a perfect result reads as 100%."""
    return "100%" if share >= 1 else f"{min(share, 0.999):.1%}"


def _setting(value: object) -> str:
    if isinstance(value, list):
        value = ", ".join(value)
    return f"{value:g}" if isinstance(value, float) else "none" if value in ("", None) else str(value)
