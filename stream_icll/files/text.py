"""Text files, plain or gzipped, in pieces of whole lines."""

import codecs
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import pyarrow as pa

from stream_icll.errors import UserError

PIECE = 2 << 20  # characters; enough that Arrow's fixed costs do not show
MAX_LINE = 1 << 20  # so that a file without line ends is not read into memory whole


@contextmanager
def open_text(file: str, path: Path, encoding: str, *, gzipped: bool) -> Iterator[TextIO]:
    try:
        codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        stream = io.TextIOWrapper(pa.input_stream(path, compression="gzip" if gzipped else None), codec)
    except LookupError:
        raise UserError(f"--encoding {encoding} is not known; try utf-8, cp1252 or utf-16") from None
    with stream:
        try:
            yield stream
        except UnicodeError:
            raise not_text(file, encoding) from None


def not_text(file: str, encoding: str) -> UserError:
    return UserError(f"{file} is not {encoding} text; name its encoding, as in --encoding cp1252 or utf-16")


def read_piece(file: str, stream: TextIO, columns: int = 1) -> str:
    # Each column of each piece has a fixed cost, so wide files take larger pieces.
    piece = stream.read(PIECE * min(1 + columns // 100, 4)) + read_line(file, stream)
    return piece if not piece or piece.endswith("\n") else piece + "\n"


def read_line(file: str, stream: TextIO) -> str:
    line = stream.readline(MAX_LINE)
    if len(line) == MAX_LINE:
        raise UserError(f"{file} has a line of over {MAX_LINE:,} characters; write one transaction per line")
    return line
