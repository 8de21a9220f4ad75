"""What goes to stderr: messages and progress."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

lazy from rich.console import Console
lazy from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from nbsql.display.wording import inert
from nbsql.plurals import counted

# A usage error repeats a misplaced argument, and that may be the database's URL.
_PASSWORD = re.compile(
    r"""
    (?P<url> \w:/+ (?: [^\s:/@]*: | [^\s:/]*:(?!\d+/) ) ) .* (?=@)  # after a user's name, which is not user@host:port/
    | (?P<key> password \s*=\s* ) (?: '[^']*' | [^\s&]+ )
    """,
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)


def tell(message: str) -> None:
    """One inert line, with no password."""
    hidden = _PASSWORD.sub(lambda found: f"{found['url'] or found['key']}***", message)
    print(inert(hidden), file=sys.stderr, flush=True)


@contextmanager
def working(doing: str, *, wanted: bool = True) -> Iterator[Callable[[int], None] | None]:
    """A spinner, on a terminal only. Gives a function that takes the number of rows read so far."""
    if not (wanted and sys.stderr.isatty()):
        yield None
        return
    columns = SpinnerColumn(), TextColumn("{task.description}"), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(doing, total=None)
        yield lambda rows: progress.update(task, description=f"{doing}: {counted(rows, 'row')} read")
