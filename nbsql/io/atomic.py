"""Writing a file whole or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from nbsql.errors import OutputError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Gives an empty file, which takes the path's place and permissions if the block ends without an error."""
    # If the path is a link, replace the file that it points to, and not the link.
    target = Path(os.path.realpath(os.path.expanduser(path)))
    if target.exists() and not (target.is_file() and os.access(target, os.W_OK)):
        raise OutputError(f"cannot write {path}: it is {'read-only' if target.is_file() else 'not a regular file'}")
    temporary = target.with_name(f".nbsql-{uuid4().hex}.tmp")
    try:
        with writing(path):
            temporary.touch(exist_ok=False)
            if target.exists():
                shutil.copymode(target, temporary)
        yield temporary
        with writing(path):
            temporary.replace(target)
    finally:
        with suppress(OSError):
            temporary.unlink()


@contextmanager
def writing(destination: object) -> Iterator[None]:
    """Turns an error of the operating system into an `OutputError` that names the destination."""
    try:
        yield
    except BrokenPipeError:
        # The reading program, such as `head`, closed the pipe. The command line then ends quietly.
        raise
    except OSError as error:
        raise OutputError(f"cannot write {destination}: {os.strerror(error.errno) if error.errno else error}") from None
