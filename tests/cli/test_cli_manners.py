"""What holds for every command: help, errors, passwords, terminals, signals and imports."""

import os
import re
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import click
import pytest
from support.command_line import COMMAND, on_terminal, run
from support.postgres import free_port

import nbsql
from nbsql.cli.root import SECTIONS
from nbsql.cli.root import nbsql as root
from nbsql.settings import SETTINGS

MANUAL = (Path(__file__).parents[2] / "docs" / "command-line.md").read_text(encoding="utf-8")
ACTIVE = "\x1b]0;title\x07\x9b2J[red]\u202e"

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal or POSIX signals")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    with nbsql.connect(folder / "models.duckdb") as db:
        db.model("m").train(["aa", "bb"], [ACTIVE, "[/]"])
    (folder / "inbox.csv").write_text("text\naa\n")
    return folder


@pytest.fixture(autouse=True)
def _in_the_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)


@pytest.mark.parametrize("verb", root.commands)
def test_every_command_is_documented_with_examples_that_parse(verb):
    command = root.commands[verb]
    assert any(verb in names for names in SECTIONS.values())
    assert f"| `{verb}" in MANUAL
    options = [parameter for parameter in command.params if isinstance(parameter, click.Option)]
    assert {"db", "schema", "format"} <= {option.name for option in options}
    for option in options:
        assert option.help
        assert re.search(rf"{option.opts[0]}(?![\w-])", MANUAL)
    examples = run(verb, "--help").out.split("Examples:\n")[1].splitlines()
    assert examples
    for example in examples:
        command.make_context(verb, shlex.split(example.split(f"nbsql {verb}")[1].split(" > ")[0]))


@pytest.mark.parametrize("verb", ["train", "sync", "follow", "configure"])
def test_every_setting_is_an_option(verb):
    assert {setting.name for setting in SETTINGS} <= {parameter.name for parameter in root.commands[verb].params}


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("trian", 2, "trian"),
        ("train", 2, "MODEL"),
        ("train m", 2, "one source"),
        ("train models.duckdb", 2, "the model's name first"),
        ("classify m inbox.csv", 2, "use nbsql predict"),
        ("train m a.csv --table t", 2, "one source"),
        ("train m a.csv --id id --no-ids", 2, "--no-ids"),
        ("train m missing.csv", 1, "missing.csv"),
        ("train m ''", 1, "empty"),
        ("train m a.csv --event-model gaussian", 2, "bernoulli"),
        ("--db x models", 2, "after the verb"),
        ("predict m 'my card failed.'", 1, "classify"),
        ("predict m 'My card failed.Help me'", 1, "classify"),
        ("predict m 'my inbox.csv'", 1, "No such file"),
        ("classify other aa", 1, "the models are: m"),
        ("forget m", 2, "ids or --query"),
        ("export m models.duckdb", 2, "overwrite"),
        ("sql m", 2, "--table"),
        ("sql --table t", 2, "MODEL"),
        ("sql --from nonsense", 1, "nonsense"),
    ],
)
def test_an_error_is_one_line(line, status, cause):
    failed = run(*shlex.split(line))
    assert cause in failed.error
    assert failed.status == status


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://u:s3cret@127.0.0.1:{}/d",
        "postgresql://u:a@s3cret/x@127.0.0.1:{}/d",
        "postgresql://u:a@b s3cret@127.0.0.1:{}/d",
        "postgresql://u@127.0.0.1:{}/d?password=s3cret",
        "host=127.0.0.1 port={} password=s3cret",
    ],
)
def test_a_password_is_never_shown(form, monkeypatch):
    url = form.format(free_port())
    for arguments in (
        ["models", "--db", url],
        ["models", url],
        [url],
        [f"--db={url}", "models"],
        ["models", "--format", url],
        ["train", "m", url],
        ["predict", "m", url],
        ["classify", url, "aa"],
    ):
        assert "s3cret" not in run(*arguments).error
    monkeypatch.setenv("NBSQL_DB", url)
    assert "s3cret" not in run("models", "--help").out


@posix_only
@pytest.mark.parametrize(
    "line",
    [
        "classify m aa",
        "explain m aa",
        "evaluate m",
        "terms m --format csv",
        "terms m --format json",
        "predict m --query \"SELECT 'aa' AS text\" --format csv",
        f"classify '{ACTIVE}' aa",
    ],
)
def test_users_text_reaches_a_terminal_inert(line):
    shown = on_terminal(*shlex.split(line))
    assert "2J[red]" in shown
    assert not re.search("\x1b]|\x07|\x9b|\u202e", shown)


def test_a_pipe_gets_exact_values():
    assert run("classify", "m", "aa").out == ACTIVE + "\n"
    assert run("predict", "m", "-", stdin="aa").rows[0]["label"] == ACTIVE


@posix_only
def test_a_terminal_gets_progress_and_a_table():
    Path("lines.txt").write_text("bb\n")
    shown = on_terminal("predict", "m", "lines.txt")
    assert "1 row read" in shown
    assert re.search(r"1 +\[/\] +0\.6667 +1", shown)


@posix_only
def test_a_closed_pipe_ends_quietly():
    arguments = ["predict", "m", "--query", "SELECT 'aa' AS text FROM range(50000)"]
    with subprocess.Popen([*COMMAND, *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"id,label")
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


@posix_only
def test_ctrl_c_ends_quietly_and_changes_nothing(new_place):
    command = [*COMMAND, "train", "m", "-", "--db", new_place.url]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, preexec_fn=_take_ctrl_c) as process:
        # More than a batch: once this is written, the documents are on their way into the database.
        process.stdin.write(b"label,text\n" + (b"x," + b"word " * 200 + b"\n") * 30_000)
        process.stdin.flush()
        process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=60)[1], process.returncode) == (b"", 130)
    assert len(new_place.db.models()) == 0


@posix_only
def test_ctrl_c_stops_a_query_that_duckdb_is_running():
    endless = "SELECT 'x' AS label, CAST(sum(hash(range)) AS text) AS text FROM range(10000000000000)"
    command = [*COMMAND, "evaluate", "m", "--query", endless]
    with subprocess.Popen(command, stderr=subprocess.PIPE, preexec_fn=_take_ctrl_c) as process:
        try:
            # Any moment must do; this one is likely to fall within the query.
            time.sleep(4)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60)[1] == b""
            # A shell reports either as 130.
            assert process.returncode in (130, -signal.SIGINT)
        finally:
            process.kill()


def _take_ctrl_c():
    """A shell has its background jobs ignore it."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.mark.parametrize(
    ("line", "unwanted"),
    [
        ("--help", "sqlalchemy duckdb pyarrow rich"),
        ("train --help", "sqlalchemy duckdb pyarrow rich"),
        ("classify m aa", "pyarrow rich pandas numpy alembic psycopg"),
        ("predict m inbox.csv", "rich pandas.core alembic psycopg"),
    ],
)
def test_quick_commands_load_no_heavy_library(line, unwanted):
    command = [sys.executable, "-X", "importtime", *COMMAND[1:], *line.split()]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    loaded = {name for names in re.findall(r"\| +((\w+)[\w.]*)", imports) for name in names}
    assert "click" in loaded
    assert not loaded & set(unwanted.split())


@pytest.mark.parametrize("format", ["csv", "json", "table"])
def test_a_kept_time_keeps_its_nanoseconds(format):
    query = "SELECT 'aa' AS text, TIMESTAMP_NS '2020-01-01 00:00:00.123456789' AS sent"
    command = [*COMMAND, "predict", "m", "--query", query, "--keep", "sent", "--format", format]
    assert "2020-01-01T00:00:00.123456789" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
