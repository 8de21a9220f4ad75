"""Findings as HTML. The template escapes every value, and the page's policy lets only its own two scripts run."""

from base64 import b64encode
from dataclasses import asdict
from datetime import UTC, datetime
from hashlib import sha256
from importlib.resources import files
from typing import Any

lazy import jinja2
lazy from plotly.offline import get_plotlyjs

from nbsql.display.highlights import marked
from nbsql.io.readers.values import spell
from nbsql.plurals import counted
from nbsql.report.confusion import arrange
from nbsql.report.findings import Findings
from nbsql.results import Evaluation, Records
from nbsql.settings import SETTINGS

_EXCERPT = 400


def render(findings: Findings) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"text": _text, "number": "{:,}".format, "percent": _percent, "counted": counted}
    environment.filters["marked"] = lambda row: marked(row["text"], row["terms"], _EXCERPT)
    shown = [*findings.documents, *(findings.suspects or ())]
    scripts = [get_plotlyjs(), _asset("charts.js") + _asset("tables.js")]
    return environment.from_string(_asset("page.html")).render(
        **vars(findings),
        **(_figures(findings.evaluation, findings.priors) if findings.evaluation else {"charts": None}),
        settings=[(setting, _setting(findings.info[setting.name])) for setting in SETTINGS],
        texts=len({row["text"] for row in shown if row.get("text")}),
        made=datetime.now(UTC),
        style=_asset("page.css"),
        scripts=scripts,
        script_hashes=[b64encode(sha256(script.encode()).digest()).decode() for script in scripts],
    )


def _figures(evaluation: Evaluation, priors: Records) -> dict[str, Any]:
    pairs = {(_text(row.label), _text(row.predicted)): row.documents for row in evaluation.confusion}
    matrix = arrange([_text(row.label) for row in evaluation.labels], pairs)
    tested = [row for row in evaluation.labels if row.documents]
    places, names = {label: place for place, label in enumerate(matrix.labels)}, {row.label for row in tested}
    return {
        "tested": tested,
        "untested": [row.label for row in priors if row.label not in names],
        "cell": lambda row: ",".join(str(places.get(_text(name), len(places))) for name in (row.label, row.predicted)),
        "thresholds": evaluation.sections.get("Accuracy against coverage", []),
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
