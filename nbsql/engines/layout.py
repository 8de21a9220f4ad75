"""Line breaks and indentation for generated SQL, which analysts read and DBAs review."""

import re

_WIDTH = 100
_STEP = "  "
_TOKEN = re.compile(r"""E'(?:[^'\\]|\\.|'')*'|'(?:[^']|'')*'|"(?:[^"]|"")*"|\s+|[(),]|[^\s(),'"]+""")
_CLAUSE = re.compile(r"(FROM|WHERE|GROUP|HAVING|ORDER|UNION|EXCEPT|LIMIT|OFFSET|SELECT|WITH|LEFT|FULL|JOIN)$")
_JOIN_WORDS = ("OUTER", "LEFT", "FULL", "CROSS", "DISTINCT", "QUERY")
_SOFT_BREAK = ("WHEN", "ELSE", "AND", "OR", "ON")

type Node = str | list[Node]


def _parse(sql: str) -> list[Node]:
    stack: list[list[Node]] = [[]]
    for token in _TOKEN.findall(sql):
        if token == "(":
            stack.append([])
        elif token == ")":
            stack[-2].append(stack.pop())
        else:
            stack[-1].append(("\n" if "\n" in token else " ") if token.isspace() else token)
    return stack[0]


def _flat(nodes: list[Node]) -> str:
    return "".join(node.replace("\n", " ") if isinstance(node, str) else f"({_flat(node)})" for node in nodes)


def _split(nodes: list[Node], starts: list[bool]) -> list[list[Node]]:
    parts: list[list[Node]] = [[]]
    for node, is_start in zip(nodes, starts, strict=True):
        if is_start and _flat(parts[-1]).strip():
            parts.append([])
        parts[-1].append(node)
    return parts


def _lines(nodes: list[Node], margin: str) -> list[str]:
    """Break at the widest joint that there is: clauses, then commas, then conditions, then brackets."""
    flat = _flat(nodes).strip()
    if len(flat) <= _WIDTH - min(len(margin), 40):
        return [margin + flat]
    words = [node if isinstance(node, str) else "" for node in nodes]
    before = ["", "", *words][:-2]
    clauses = [w == "\n" or bool(_CLAUSE.match(w) and b not in _JOIN_WORDS) for w, b in zip(words, before, strict=True)]
    if len(parts := [part for part in _split(nodes, clauses) if _flat(part).strip()]) > 1:
        return [line for part in parts for line in _lines(part, margin)]
    for starts in ([word == "," for word in ["", *words[:-1]]], [word in _SOFT_BREAK for word in words]):
        if len(parts := _split(nodes, starts)) > 1:
            return _filled(parts, margin)
    groups = [index for index, node in enumerate(nodes) if isinstance(node, list)]
    if not groups:
        return [margin + flat]
    widest = max(groups, key=lambda index: len(_flat(nodes[index : index + 1])))
    inner = nodes[widest]
    assert isinstance(inner, list)
    return [
        *_lines([*nodes[:widest], "("], margin),
        *_lines(inner, margin + _STEP),
        *_lines([")", *nodes[widest + 1 :]], margin),
    ]


def _filled(parts: list[list[Node]], margin: str) -> list[str]:
    """Short parts share a line."""
    lines = _lines(parts[0], margin)
    for part in parts[1:]:
        flat = _flat(part).strip()
        if len(lines[-1].lstrip()) + len(flat) < _WIDTH - min(len(margin), 40):
            lines[-1] += " " + flat
        else:
            lines += _lines(part, margin + _STEP)
    return lines


def laid_out(sql: str) -> str:
    return "\n".join(_lines(_parse(sql), ""))
