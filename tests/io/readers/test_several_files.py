"""Several files as one source, and when a string is a path."""

from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from source_helpers import notes, read, values
from support.command_line import run

from nbsql import OutputError, SourceError

ROWS = [("x", "aa"), ("y", "bb"), ("y", "cc")]


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)


@pytest.fixture(autouse=True)
def years(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write({"years/2025/a.csv": "label,text\nx,aa\ny,bb\n", "years/2026/b.csv": "text;label\ncc;y\n"})
    return [Path("years/2025/a.csv"), Path("years/2026/b.csv")]


def test_files_a_glob_and_a_folder_are_one_source(years):
    names = list(map(str, years))
    for source in (years, iter(years), names, [*years, years[0]], "years/*/*.csv", Path("years/**"), "years"):
        assert values(source) == ROWS
    assert values(names, labelled=False) == names


def test_a_file_whose_name_looks_like_a_glob_is_that_file():
    write({"a[1].csv": "label,text\nx,aa\n", "a1.csv": "label,text\ny,bb\n"})
    assert values("a[1].csv") == [("x", "aa")]


def test_a_folder_of_tables_gives_their_rows_and_notes_what_else_it_holds():
    write({"years/README.md": "about", "years/_SUCCESS": "", "years/2027/empty.csv": ""})
    assert values("years", text="text", label="label") == ROWS
    assert notes("years") == "Skipped 1 file of no table format, such as years/README.md."


def test_a_folder_that_may_hold_documents_or_tables_names_the_option():
    write({"mail/x/1.txt": "aa", "mail/x/2.txt": "bb", "mail/index.csv": "a,b", "logs/y/1.json": '{"a": 1}'})
    assert values("mail") == [(None, "a,b"), ("x", "aa"), ("x", "bb")]
    write({"mail/x/3.txt": "cc", "mail/x/4.csv": "a,b"})
    for folder in ("mail", "logs"):
        with pytest.raises(SourceError, match="--input-format documents"):
            read(folder)
    assert values("logs", input_format="documents") == [("y", '{"a": 1}')]


def test_parquet_parts_take_columns_from_their_folders_names():
    pq.write_to_dataset(pa.table({"label": ["a/b", "y", None], "text": ["aa", "bb", "cc"]}), "parts", ["label"])
    assert set(values("parts")) == {("a/b", "aa"), ("y", "bb"), (None, "cc")}


def test_a_kept_column_has_one_type_in_all_files():
    for name, kind in (("1.parquet", pa.int32()), ("2.parquet", pa.int64())):
        pq.write_table(pa.table({"text": ["aa"], "n": pa.array([7], kind)}), name)
    assert values("*.parquet", "kept_0", labelled=False, keep="n") == [7, 7]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("label,text\nx,a,b\n", "c.csv: Line 2 has 3 fields"),
        ("label,body\nx,a\n", "c.csv: There is no column 'text'"),
        ("id,label,text\n1,x,a\n", "c.csv: Only some of the files have an id column"),
    ],
)
def test_a_fault_names_its_file(years, content, message):
    write({"c.csv": content})
    with pytest.raises(SourceError, match=message):
        read([*years, Path("c.csv")])


def test_a_position_leads_back_to_its_file_and_line(years):
    positions, rows = read(years, "position")
    places = [rows.located(f"{rows.position_name} {position}") for position in positions]
    assert places == [f"line 2 of {years[0]}", f"line 3 of {years[0]}", f"line 2 of {years[1]}"]


@pytest.mark.engines("duckdb")
def test_the_command_line_takes_several_files(place, years):
    place.db.close()
    db = ("--db", place.url)
    assert run("train", "m", *years, *db, "--format", "json").json["added"] == 3
    for source in (years, ["years/*/*.csv"], ["years"]):
        found = run("predict", "m", *source, *db).rows
        assert [(row["id"], row["label"]) for row in found] == [("1", "x"), ("2", "y"), ("3", "y")]
        assert "would overwrite" in run("predict", "m", *source, *db, "--output", years[1]).err
    assert years[1].read_text() == "text;label\ncc;y\n"


@pytest.mark.engines("duckdb")
def test_predict_never_opens_a_file_that_a_bare_string_names(model, years):
    model.train(years)
    name = str(years[0])
    for string, options in [
        (name, {}),
        ("mistyped.CSV.gz", {}),
        ("Q3 tickets.xlsx", {"top": 2}),
        (name, {"output": print}),
        ("years", {"into": "scored"}),
    ]:
        with pytest.raises(SourceError, match=r"Path\(.*classify"):
            model.predict(string, **options)
    assert model.classify(name) == model.predict([name])[0].label == model.predict("years").label == "y"
    assert model.predict("aa is missing from report.csv").label == "x"
    assert len(model.predict(years[0])) == len(model.predict(name, text="text")) == 2


def test_an_engines_refusal_names_the_files_and_lines(model):
    write({"a.csv": "id,label,text\n1,x,aa\n2,y,bb\n", "b.json": '[{"id": 2, "label": "x", "text": "cc"}]'})
    with pytest.raises(SourceError, match=r'record 1 of b\.json repeats the id "2" of line 3 of a\.csv'):
        model.train([Path("a.csv"), Path("b.json")])


@pytest.mark.engines("duckdb")
def test_predictions_never_overwrite_their_source(model, years):
    model.train(years)
    for source in (years[0], years, Path("years")):
        with pytest.raises(OutputError, match="would overwrite"):
            model.predict(source, output=years[0])


@pytest.mark.engines("duckdb")
def test_the_classify_command_refuses_only_the_name_of_a_file_that_exists(place, model, years):
    model.train(years)
    place.db.close()
    assert run("classify", "m", "aa in report.csv", "--db", place.url).out == "x\n"
    assert "is a file" in run("classify", "m", years[0], "--db", place.url).err
