"""The examples in the docs run, and their links lead somewhere."""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def pages_with(*languages):
    pages = [page for page in PAGES if any(blocks(page, language) for language in languages)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


@pages_with("sh", "python")
def test_shell_and_python_examples(page, tmp_path):
    environment = os.environ | {"PATH": sysconfig.get_path("scripts") + os.pathsep + os.environ["PATH"]}
    for command, language in ((["bash", "-eo", "pipefail", "-c"], "sh"), ([sys.executable, "-c"], "python")):
        script = "\n".join(blocks(page, language))
        done = subprocess.run([*command, script], cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


@pytest.mark.engines("postgres")
@pages_with("sql")
def test_sql_examples(page, new_place):
    new_place.db.upgrade()
    for block in blocks(page, "sql"):
        new_place.sql(block)
    assert len(new_place.db.models()) > 0


@pytest.mark.parametrize(("event_model", "block"), [("multinomial", 1), ("bernoulli", 2)])
def test_the_plain_joins_give_the_scores_of_predict(place, event_model, block):
    model = place.db.model("china")
    texts = ["Chinese Beijing Chinese", "Chinese Chinese Shanghai", "Chinese Macao", "Tokyo Japan Chinese"]
    model.train(texts, ["yes", "yes", "yes", "no"], event_model=event_model)

    joined = dict(place.sql(blocks(ROOT / "docs" / "model.md", "sql")[block]))
    predicted = {row.label: row.log_score for row in model.predict("Chinese Chinese Chinese Tokyo Japan", top=2)}
    assert joined == pytest.approx(predicted, abs=1e-12)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)(?:#([^)]+))?\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)$", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
