"""What keeps the code, and the SQL that it installs, small enough to read."""

import ast
import re
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import nbsql

PACKAGE = Path(__file__).parents[1] / "nbsql"
LAYERS = [
    {"errors", "plurals", "settings", "value_types"},
    {"sql"},
    {"io", "in_memory"},
    {"engines", "display"},
    {"predictions", "evaluations", "mistakes", "source_options", "advice", "exports", "results", "scorer"},
    {"verbs", "report"},
    {"database", "model"},
]


@cache
def imports():
    """Each module with those that it imports, lazily or not."""
    files = {
        ".".join(f.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): f
        for f in PACKAGE.rglob("*.py")
    }
    found = {}
    for module, file in files.items():
        statements = [node for node in ast.walk(ast.parse(file.read_text("utf-8"))) if isinstance(node, ast.ImportFrom)]
        named = [(node.module, f"{node.module}.{alias.name}") for node in statements for alias in node.names]
        found[module] = {inner if inner in files else outer for outer, inner in named} & files.keys()
    return found


def test_no_imports_run_in_a_circle():
    graph = imports()
    assert set(TopologicalSorter(graph).static_order()) == graph.keys()


@pytest.mark.parametrize("height", range(len(LAYERS)))
def test_imports_run_one_way(height):
    allowed = set().union(*LAYERS[: height + 1])
    layer = {module: others for module, others in imports().items() if f"{module}.".split(".")[1] in LAYERS[height]}
    assert layer
    for module, others in layer.items():
        assert {other.split(".")[1] for other in others} <= allowed, module


def test_the_compiler_knows_nothing_of_the_model():
    for module, others in imports().items():
        if module.startswith("nbsql.sql.compiler"):
            assert all(other.startswith(("nbsql.sql.compiler", "nbsql.errors")) for other in others), module


def test_the_install_script_can_be_reviewed():
    script = nbsql.install_script()
    assert script.count("\n") <= 6500
    assert len(script.encode("ascii")) <= 450_000
    objects = {re.search(r"nbsql\.(\w+)", text)[1]: text for text in re.split(r"\n(?=CREATE OR REPLACE)", script)[1:]}
    assert {name: text.count("\n") for name, text in objects.items() if text.count("\n") > 250} == {}
    for name, formula in {
        "multinomial": "alpha * V + T_c",
        "bernoulli": "2 * alpha + N_c",
        "complement": "alpha * V",
    }.items():
        assert formula in objects[f"theta_{name}"]
        assert objects[f"theta_{name}"].count("\n") <= 25
