"""Results as HTML for a notebook. Every value is escaped, and colours are translucent so as to suit a dark theme."""

from collections.abc import Mapping, Sequence
from html import escape
from itertools import groupby

from nbsql.display import wording
from nbsql.display.highlights import shares_by_character
from nbsql.display.wording import Row
from nbsql.plurals import counted

_LONGEST_CELL = 200
_LONGEST_TEXT = 5000
_TOWARD, _AGAINST = "0,114,178", "213,94,0"


def table(columns: Sequence[str], rows: Sequence[Row | None]) -> str:
    """A row of None stands for rows that are left out."""
    sides = {name: "right" if any(wording.is_number(row[name]) for row in rows if row) else "left" for name in columns}
    head = "".join(_cell("th", sides[name], wording.inert(name)) for name in columns)
    body = "".join(
        "<tr>"
        + "".join(_cell("td", sides[name], wording.shown(name, row[name]) if row else "…") for name in columns)
        + "</tr>"
        for row in rows
    )
    return _block(f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>")


def abridged(columns: Sequence[str], rows: Sequence[Row]) -> str:
    return table(columns, wording.abridged(rows)) + lines(counted(len(rows), "row"))


def fields(record: Row) -> str:
    rows = "".join(
        f"<tr>{_cell('th', 'left', wording.inert(name))}{_cell('td', 'left', wording.shown(name, value))}</tr>"
        for name, value in record.items()
    )
    return _block(f"<table>{rows}</table>")


def lines(*texts: str) -> str:
    return _block("".join(f"<p>{escape(wording.inert(text))}</p>" for text in texts))


def evaluation(headline: Row, method: str, sections: Mapping[str, Sequence[Row]], notes: Sequence[str]) -> str:
    parts = [table(list(headline), [headline]), lines(method, *notes)]
    for title, rows in sections.items():
        parts += [f"<h4>{title}</h4>", table(list(rows[0]), wording.abridged(rows))]
    return "".join(parts)


def explanation(verdict: str, labels: tuple[object, object], rows: Sequence[Row], text: str) -> str:
    # The prior and the absent terms have no count, and no place in the text.
    terms = {row["term"]: row["contribution"] / row["count"] for row in rows if row["count"]}
    characters, shares = shares_by_character(wording.shortened(text, _LONGEST_TEXT), terms)
    largest = max(map(abs, shares), default=0)
    marked = []
    for share, run in groupby(zip(characters, shares, strict=True), key=lambda pair: pair[1]):
        piece = escape(wording.inert_lines("".join(character for character, _ in run)))
        marked.append(_mark(piece, share / largest, f"{share:+.3f}") if share else piece)
    key = [
        _mark(escape(wording.shown("label", label)), side, "")
        for label, side in zip(labels, (1, -1), strict=True)
        if label is not None
    ]
    return (
        lines(verdict)
        + _block(f'<p dir="auto" style="white-space:pre-wrap;line-height:1.8">{"".join(marked)}</p>')
        + _block(f"<p>Evidence for: {' '.join(key)}</p>")
        + table(("term", "count", "contribution"), wording.abridged(rows))
    )


def _mark(html: str, strength: float, title: str) -> str:
    colour = f"rgba({_TOWARD if strength > 0 else _AGAINST},{0.08 + 0.47 * abs(strength):.2f})"
    return f'<mark title="{title}" style="color:inherit;padding:0;background:{colour}">{html}</mark>'


def _cell(tag: str, side: str, text: str) -> str:
    return f'<{tag} style="text-align:{side}">{escape(wording.shortened(text, _LONGEST_CELL))}</{tag}>'


def _block(html: str) -> str:
    """Without these classes, Jupyter would typeset whatever stands between two dollar signs."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'
