"""The `nbsql` command itself, and how every run ends."""

import gc
import io
import os
import select
import signal
import socket
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from inspect import cleandoc
from textwrap import indent
from threading import Thread, current_thread, main_thread
from typing import Any

import click

from nbsql.cli.messages import tell
from nbsql.errors import NbsqlError

# What a shell reports for a process that SIGINT or SIGPIPE ended.
_INTERRUPTED, _PIPE_CLOSED = 130, 141
_GRACE_SECONDS = 3

SECTIONS = {
    "Start": ("demo",),
    "Train": ("train", "sync", "follow", "catch_up", "unfollow", "forget", "configure"),
    "Use": ("classify", "predict", "explain", "tokenize", "terms"),
    "Judge and improve": ("evaluate", "tune", "calibrate", "audit", "report"),
    "Look after": ("promote", "drift", "history"),
    "Manage": ("models", "copy", "export", "import", "check", "drop", "purge", "upgrade", "sql"),
}


class Verb(click.Command):
    """The end of its docstring, from ``Examples:``, is shown after the options and never rewrapped."""

    def __init__(self, name: str, help: str, **options: Any) -> None:
        description, _, self.examples = cleandoc(help).partition("Examples:\n")
        super().__init__(name, help=description, **options)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        formatter.write(f"\nExamples:\n{indent(cleandoc(self.examples), '  ')}\n")


class Verbs(Verb, click.Group):
    command_class = Verb

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for title, names in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), self.commands[name].get_short_help_str(90)) for name in names])

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        option = args[0].partition("=")[0] if args else None
        if option in ("--db", "--schema", "--format"):
            raise click.UsageError(f"{option} goes after the verb, as in: nbsql models {option} ...", ctx)
        return super().parse_args(ctx, args or ["--help"])

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
            sys.stdout.flush()
        except BrokenPipeError:
            # Python flushes again as it exits, and would complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(_PIPE_CLOSED)
        except KeyboardInterrupt:
            ctx.exit(_INTERRUPTED)


@click.group(cls=Verbs, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="nbsql", message="nbsql %(version)s")
def nbsql() -> None:
    """Naive Bayes text classification that lives in the database.

    Models are kept in the DuckDB file models.duckdb, unless --db or NBSQL_DB names another file or a PostgreSQL URL.
    Options go after the verb.

    Examples:
        nbsql demo
        nbsql train tickets tickets.csv --text body --label team
        nbsql classify tickets "my card was declined"
        nbsql train --help
    """


class _NoPandas:
    """Arrow imports pandas wherever it is installed, which takes longer than most commands, and none uses it."""

    def find_spec(self, name: str, *_: object, **__: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def program() -> int:
    """`main`, in a process of its own."""
    sys.meta_path.insert(0, _NoPandas())
    # Nearly all that a command allocates is modules and compiled SQL, which stay until it exits.
    gc.set_threshold(100_000)
    status = main()
    gc.freeze()
    return status


def main(arguments: Sequence[str] | None = None) -> int:
    """Gives the exit status. Any failure is one line on stderr."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with _noticing_ctrl_c(), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: tell(f"Warning: {message}")
            return int(nbsql.main(arguments, "nbsql", standalone_mode=False, windows_expand_args=False) or 0)
    except click.UsageError as error:
        hint = f" See '{error.ctx.command_path} --help'." if error.ctx else ""
        message = " ".join(error.format_message().split())
        tell(f"Error: {message}{'' if message.endswith(('.', '?', '?)')) else '.'}{hint}")
        return error.exit_code
    except KeyboardInterrupt, click.Abort:
        return _INTERRUPTED
    except Exception as error:
        if os.environ.get("NBSQL_TRACEBACK"):
            raise
        if isinstance(error, NbsqlError | click.ClickException | OSError):
            tell(f"Error: {error}")
        else:
            tell(f"Error: unexpected {type(error).__name__}: {error} (NBSQL_TRACEBACK=1 shows where)")
        return 1


@contextmanager
def _noticing_ctrl_c() -> Iterator[None]:
    """A driver may turn Ctrl-C into an error of its own, which keeps no trace of it."""
    pressed = False

    def interrupt(*_: object) -> None:
        nonlocal pressed
        pressed = True
        raise KeyboardInterrupt

    ours = current_thread() is main_thread() and signal.getsignal(signal.SIGINT) is signal.default_int_handler
    if ours:
        signal.signal(signal.SIGINT, interrupt)
        _leave_if_stuck_after_ctrl_c()
    try:
        yield
    except Exception:
        if pressed:
            raise KeyboardInterrupt from None
        raise
    finally:
        if ours:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            socket.close(signal.set_wakeup_fd(-1))


def _leave_if_stuck_after_ctrl_c() -> None:
    """DuckDB may wait for one of its threads and never return to Python. A write is safe to kill at any point."""
    listener, caller = socket.socketpair()
    caller.setblocking(False)
    signal.set_wakeup_fd(caller.detach())

    def watch() -> None:
        with listener:
            pressed = signal.SIGINT in listener.recv(16)
            # A command that does end closes the other end.
            if pressed and not select.select([listener], [], [], _GRACE_SECONDS)[0]:
                os._exit(_INTERRUPTED)

    Thread(target=watch, daemon=True).start()
