"""The report: what it says, how it is written, and how it behaves in a browser."""

import html
import json
import re
import shutil
import uuid
from contextlib import contextmanager

import pytest
import sqlalchemy as sa
from hypothesis import given, settings
from hypothesis import strategies as st
from support.corpora import corpus
from support.sizes import FULL

import nbsql
from nbsql.report import write_report
from nbsql.report.confusion import MOST_CONFUSED, MOST_LABELS, arrange

TEXTS = ["card fee", "card refund", "card fee refund", "app crash", "app login", "app crash login", "app crash app"]
LABELS = ["billing"] * 3 + ["bug"] * 3 + ["billing"]
MARKUP = [
    "<script>",
    "</script><script>document.title='ran'</script>",
    "<b>x</b>",
    '<a href="#x">link</a>',
    '<img src="x" onerror="f()">',
    "<!-- &amp; %{x} {{ 1 }} $a$",
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "report.html"


def words(path, part):
    """The text of the element with this id."""
    inside = re.search(rf'<(\w+)[^<>]* id="{part}">(.*?)</\1>', path.read_text("utf-8"), re.DOTALL)[2]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", inside)).split())


def figures(path):
    return json.loads(words(path, "figures"))


def test_it_shows_what_the_verbs_give(model, path):
    model.train(TEXTS, LABELS, ids=range(11, 18), alpha=0.5)
    assert write_report(model, path) == path.resolve()
    evaluation = model.evaluate()
    assert "Accuracy 85.7% Always giving the commonest label scores 57.1%" in words(path, "headline")
    assert f"Log loss {evaluation.log_loss:.3f}" in words(path, "headline")
    assert "leave-one-out cross-validation on 7 training documents" in words(path, "method")
    assert "billing 4 100% 75.0% 85.7%" in words(path, "labels")
    assert "billing bug 1 25.0%" in words(path, "mistakes")
    assert "billing 4 documents card 75%" in words(path, "terms")
    assert "Probability 17 billing bug" in words(path, "suspects")
    assert "alpha 0.5" in words(path, "settings")
    charts = figures(path)
    assert sorted(charts["confusion"]["cells"]) == [[0, 0, 3], [0, 1, 1], [1, 1, 3]]
    assert charts["reliability"] == [pytest.approx(row) for row in evaluation.reliability]
    assert charts["coverage"] == [pytest.approx(row) for row in evaluation.coverage]


def test_it_names_its_source_and_its_method(place, model, path):
    model.train(TEXTS, [label == "bug" for label in LABELS], min_df=2)
    write_report(model, path)
    assert "10-fold" in words(path, "method")

    file = path.with_name("held out.csv")
    file.write_text("body,team\ncard,false\napp,unseen\n")
    write_report(model, path, file, text="body", label="team")
    assert "2 labelled documents of held out.csv" in words(path, "method")
    assert figures(path)["confusion"]["labels"] == ["false", "true", "unseen"]
    assert str(path.parent) not in path.read_text("utf-8")

    place.table("held", "label boolean, text text", [(False, "card")])
    write_report(model, path, table="held")
    assert "1 labelled document of the table held" in words(path, "method")


def test_it_holds_texts_only_from_a_source_and_says_so(model, path):
    model.train(TEXTS, LABELS, ids=range(11, 18))
    write_report(model, path, (text for text in [*TEXTS, "my crash"]), [*LABELS, "billing"])
    assert "holds the text of 2 documents" in words(path, "holds-texts")
    assert "billing taken for bug" in words(path, "documents")
    assert "my <mark>crash</mark>" in path.read_text("utf-8")
    assert "17 app crash app billing bug" in words(path, "suspects")
    write_report(model, path, [*TEXTS, "my crash"], [*LABELS, "billing"], texts=False)
    assert not re.search('id="holds-texts"|<mark>|my crash|app crash app', path.read_text("utf-8"))


@pytest.mark.engines("postgres")
def test_a_read_only_connection_gets_a_report_without_texts(place, model, path):
    model.train(TEXTS, LABELS)
    with place.sqlalchemy_engine().connect() as connection:
        connection.execute(sa.text("SET TRANSACTION READ ONLY"))
        write_report(nbsql.connect(connection).model("m"), path, ["crash"], ["billing"])
    assert "The mistakes are not listed" in path.read_text("utf-8")


@pytest.mark.engines("duckdb")
def test_labels_with_no_test_documents_are_untested(model, path):
    model.train([*TEXTS, "a quote"], [*LABELS, "sales"])
    write_report(model, path, ["card", "crash"], ["billing", "billing"])
    assert words(path, "labels").endswith("billing 2 100% 50.0% 66.7% bug 0 untested sales 0 untested")


def test_one_document_and_one_label(model, path):
    model.train(["aa"], ["x"])
    write_report(model, path)
    assert "There are no metrics: the model has one label" in words(path, "method")
    assert "the model has one label" in words(path, "suspects")
    model.train(["bb"], ["x"])
    write_report(model, path, ["aa", "bb"], ["x", "y"])
    assert "There are no metrics" in words(path, "method")
    assert "the model has one label" in words(path, "suspects")


def test_it_counts_the_documents_of_its_source_that_were_trained_on(model, path):
    model.train(TEXTS, LABELS)
    write_report(model, path, [*TEXTS[2:4], "card"], [*LABELS[2:4], "billing"])
    assert "was trained on 2 of the source's documents" in words(path, "method")
    write_report(model, path, ["card"], ["billing"])
    assert "was trained on none of them" in words(path, "method")


@pytest.mark.engines("duckdb")
def test_it_shows_no_term_of_a_single_document(model, path):
    model.train(["card zelinski", "card", "app", "app"], ["billing", "billing", "bug", "bug"])
    write_report(model, path)
    assert "card" in words(path, "terms")
    assert "zelinski" not in path.read_text("utf-8")


@pytest.mark.engines("postgres")
def test_a_role_that_only_scores_gets_a_report_without_suspects(place, model, path):
    model.train(TEXTS, LABELS)
    role = f"scorer_{uuid.uuid4().hex[:12]}"
    # The role lasts only as long as this transaction, which is rolled back.
    with place.sqlalchemy_engine().connect() as connection:
        for statement in (f"CREATE ROLE {role}", f"SELECT nbsql.grant_scoring('{role}')", f"SET LOCAL ROLE {role}"):
            connection.execute(sa.text(statement))
        scorer = nbsql.connect(connection).model("m")
        with pytest.raises(nbsql.DatabaseError, match="give a labelled source"):
            write_report(scorer, path)
        write_report(scorer, path, ["card", "crash"], ["billing", "bug"])
        # The one training document that is a mistake is left out, since this role cannot hold it out.
        assert scorer.mistakes([*TEXTS, "my app"], [*LABELS, "billing"]).column("text") == ["my app"]
    assert "Accuracy 100%" in words(path, "headline")
    assert "the role that made this report may not read" in words(path, "suspects")


def test_a_change_of_the_model_meanwhile_is_noted(place, model, path):
    model.train(TEXTS, LABELS)

    def texts():
        model.train(["new"], ["other"])
        yield "card"

    write_report(model, path, texts(), ["billing"])
    assert "The model changed while this report was made" in path.read_text("utf-8")


@pytest.mark.engines("duckdb")
def test_a_failure_leaves_every_file_as_it_was(model, path):
    path.write_text("the last report")
    with pytest.raises(nbsql.ModelError, match='no model "m"'):
        write_report(model, path)
    model.train(TEXTS, LABELS)
    with pytest.raises(nbsql.SourceError, match="no labels"):
        write_report(model, path, ["card"])
    with pytest.raises(nbsql.SettingError, match="give one source"):
        write_report(model, path, text="body")
    with pytest.raises(nbsql.OutputError, match=r"end its name in \.html"):
        write_report(model, path.with_name("train.csv"))
    with pytest.raises(nbsql.OutputError, match="No such file or directory"):
        write_report(model, path.parent / "absent" / "report.html")
    assert {file.name: file.read_text() for file in path.parent.iterdir()} == {"report.html": "the last report"}


@settings(max_examples=30)
@given(st.sampled_from([1, 5, 30, MOST_LABELS, 150]), st.data())
def test_the_matrix_loses_no_mistake(count, data):
    labels = [str(number) for number in range(count)]
    pairs = data.draw(st.dictionaries(st.tuples(*[st.sampled_from(labels)] * 2), st.integers(1, 9), max_size=80))
    matrix = arrange(labels, pairs)
    wrong = sum(found for row, column, found in matrix.cells if row != column or row == len(matrix.labels))
    assert wrong == sum(found for (actual, predicted), found in pairs.items() if actual != predicted)
    assert len(set(matrix.labels)) + matrix.others == count
    assert sum(matrix.totals) == sum(pairs.values())


def test_labels_that_get_confused_stand_together():
    matrix = arrange(list("abcdefghijkl"), {("a", "k"): 5, ("k", "f"): 2, ("c", "l"): 3})
    assert matrix.labels[:5] == list("kafcl")


@pytest.fixture(scope="module")
def browser():
    chromium = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if chromium is None:
        pytest.skip("there is no Chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])


@contextmanager
def opened(browser, path):
    """Fails on any console message, script error or request. The page's policy reports what it blocks there too."""
    faults = []
    with browser.new_context(offline=True, viewport={"width": 1280, "height": 1400}) as context:
        page = context.new_page()
        page.on("console", lambda message: faults.append(message.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("request", lambda request: request.url == path.as_uri() or faults.append(request.url))
        page.goto(path.as_uri())
        yield page
    assert faults == []


def hover_over_cell(page, row, column, count):
    area = page.locator("#confusion .nsewdrag")
    box = area.bounding_box()
    area.hover(position={"x": box["width"] * (column + 0.5) / count, "y": box["height"] * (row + 0.5) / count})
    lines = page.locator("#confusion .hovertext tspan.line")
    lines.first.wait_for()
    found = lines.all_text_contents()
    page.mouse.move(0, 0)
    lines.first.wait_for(state="detached")
    return found


@pytest.mark.engines("duckdb")
def test_in_a_browser_markup_shows_as_text(db, path, browser):
    model, labels = db.model(" ".join(MARKUP[:4])), sorted(MARKUP)
    documents = [[label, f"n{copy}"] for copy in range(5) for label in labels] + [[labels[0]]]
    ids = [*range(len(documents) - 1), " ".join(MARKUP)]
    model.train(documents, labels * 5 + [labels[1]], ids=ids, terms=True, stop_words=["<b>stop</b>"])
    write_report(model, path)
    with opened(browser, path) as page:
        assert page.locator("#holds-texts").count() == 0
        assert page.title() == f"{model.name} · nbsql report"
        assert page.inner_text("h1") == model.name
        assert sorted(page.locator("#labels td.name").all_text_contents()) == labels
        assert page.locator("#terms h3").all_text_contents() == labels
        assert page.locator("#terms li:first-child .name").all_text_contents() == labels
        assert page.locator("#suspects td.name").all_text_contents() == [ids[-1], labels[1], labels[0]]
        for axis in "xy":
            for tick, label in zip(page.locator(f"#confusion .{axis}tick").all_text_contents(), labels, strict=True):
                start, _, end = tick.partition("…")
                assert tick == label or (end and label.startswith(start) and label.endswith(end))
        for place, label in enumerate(labels):
            assert hover_over_cell(page, place, place, len(labels))[:2] == [f"Label: {label}", f"Predicted: {label}"]
        assert page.locator("main a, main b, main img, main script, h1 *").count() == 0
        assert page.locator("#reliability .point").count() == len(model.evaluate().reliability)
        assert page.locator("#coverage .point").count() > 0


@pytest.mark.engines("duckdb")
@pytest.mark.parametrize(("count", "rows"), [(77, 77), (1000 if FULL else MOST_LABELS + 1, MOST_CONFUSED + 1)])
def test_in_a_browser_many_labels_stay_readable(model, path, browser, count, rows):
    labels = [f"label number {number}" for number in range(count)]
    model.train([f"w{number}" for number in range(count)] * 2, labels * 2)
    write_report(model, path, ["w1.", "w2.", *(f"w{number}." for number in range(count))], [labels[5]] * 2 + labels)
    with opened(browser, path) as page:
        for axis, start, end in [("y", "top", "bottom"), ("x", "left", "right")]:
            ticks = page.locator(f"#confusion .{axis}tick text")
            boxes = ticks.evaluate_all("ticks => ticks.map(tick => tick.getBoundingClientRect().toJSON())")
            assert len(boxes) == rows
            assert all(boxes[index][end] <= boxes[index + 1][start] + 1.5 for index in range(rows - 1))
        assert hover_over_cell(page, 0, 1, rows) == [
            "Label: label number 5",
            "Predicted: label number 1",
            "1 document, 33.3% of the row",
        ]
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

        names = page.locator("#labels tbody tr:visible td.name")
        assert (names.count(), names.first.inner_text()) == (count, "label number 5")
        page.click("#labels th button")
        assert names.all_text_contents() == labels
        page.fill("#labels input", "NUMBER 76")
        assert names.all_text_contents() == [label for label in labels if "number 76" in label]


@pytest.mark.engines("duckdb")
@pytest.mark.parametrize(("documents", "charts"), [(1, 0), (2, 3)])
def test_in_a_browser_the_smallest_models_open_cleanly(model, path, browser, documents, charts):
    model.train([""] * documents, ["x", "y"][:documents])
    write_report(model, path)
    with opened(browser, path) as page:
        assert page.locator(".js-plotly-plot").count() == charts
        assert "No term stands out" in page.inner_text("#terms")


def assert_nothing_is_cut_off(page):
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert page.locator(".scroll").evaluate_all("parts => parts.every(part => part.scrollWidth <= part.clientWidth)")


@pytest.mark.engines("duckdb")
def test_in_a_browser_a_cell_of_two_labels_opens_its_documents(model, path, browser):
    model.train(TEXTS, LABELS)
    wrong = [f"crash {markup}" for markup in MARKUP]
    write_report(model, path, [*wrong, "a card"], ["billing"] * len(wrong) + ["bug"])
    with opened(browser, path) as page:
        texts, area = page.locator("#documents article:visible .text"), page.locator("#confusion .nsewdrag")
        assert texts.count() == len(wrong) + 1
        box = area.bounding_box()
        area.click(position={"x": box["width"] * 0.75, "y": box["height"] * 0.25})
        page.locator("#documents .elsewhere").wait_for(state="attached")
        assert sorted(texts.all_text_contents()) == sorted(wrong)
        assert page.locator("#documents .text :not(mark)").count() == 0
        page.keyboard.press("ArrowDown")
        assert texts.all_text_contents() == ["a card"]
        assert texts.locator("mark").all_text_contents() == ["card"]


@pytest.mark.engines("duckdb")
def test_in_a_browser_banking77_works_by_keyboard_on_a_phone_and_in_print(model, path, browser):
    train, test = (list(zip(*corpus("banking77", part), strict=True))[::5] for part in ("train", "test"))
    model.train(train)
    write_report(model, path, test)
    evaluation = model.evaluate(test)
    worst = evaluation.largest_confusions[0]
    with opened(browser, path) as page:
        page.focus("nav a:last-child")
        page.keyboard.press("Tab")
        assert f"{evaluation.coverage[1].accuracy:.1%}" in page.inner_text("#thresholds :focus")
        page.focus("#documents select")
        page.keyboard.press("ArrowDown")
        listed = page.locator("#documents article:visible")
        assert listed.count() == worst.documents
        assert len(set(listed.locator("strong").all_text_contents())) == 2
        page.keyboard.press("Home")
        page.fill("#documents input", "PIN_BLOCKED")
        assert 0 < listed.count() == listed.filter(has_text="pin_blocked").count()

        page.set_viewport_size({"width": 360, "height": 700})
        page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")
        assert_nothing_is_cut_off(page)
        page.set_viewport_size({"width": 740, "height": 1000})
        page.emulate_media(media="print")
        page.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")
        assert_nothing_is_cut_off(page)
        assert page.locator(".scroll").evaluate_all("parts => parts.every(p => p.scrollHeight <= p.clientHeight)")
