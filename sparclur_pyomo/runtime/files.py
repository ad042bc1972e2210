"""Writing a file whole, or not at all."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A file of the same name to write, which takes the place of ``path`` only if the block succeeds."""
    place = Path(path).resolve()
    try:
        refuse_unwritable(Path(path))
        with TemporaryDirectory(dir=place.parent, prefix=".sparclur-") as folder:
            draft = Path(folder, Path(path).name)
            yield draft
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            if place.is_file():
                shutil.copymode(place, draft)
            draft.replace(place)
    except OSError as error:
        # The user knows the file by its own name, and has never heard of the draft.
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None


def refuse_unwritable(path: Path) -> None:
    """Renaming a draft would replace what could not itself be written."""
    if path.exists() and not path.is_file():
        code = errno.EISDIR if path.is_dir() else errno.EINVAL
        raise OSError(code, "Not a regular file: it is a folder or a device, and is not replaced", str(path))
    # `os.access` lets a superuser write anything.
    if path.exists() and not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222):
        raise OSError(errno.EACCES, "The file is read-only", str(path))
