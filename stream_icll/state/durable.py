"""Writing a file so that it is whole or absent, whenever the power goes."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from stream_icll.errors import StorageError

UNFINISHED = ".part"


def write_durably(path: Path, pieces: Iterable[bytes | memoryview]) -> None:
    """Only its owner can read it."""
    part = path.with_name(path.name + UNFINISHED)
    try:
        with open(part, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        part.replace(path)
        folder = os.open(path.parent, os.O_RDONLY)
        os.fsync(folder)
        os.close(folder)
    except OSError as error:
        with suppress(OSError):
            part.unlink()
        raise StorageError(f"Cannot write {path}: {error.strerror}") from error
