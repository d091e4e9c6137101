"""The large blobs of format 3: their length in four bytes, and then their content in Zstandard."""

import pyarrow as pa

from stream_icll.errors import DamagedState

FIRST_FORMAT = 3
_CODEC = pa.Codec("zstd", compression_level=1)


def compress(content: bytes) -> bytes:
    return len(content).to_bytes(4, "little") + _CODEC.compress(content, asbytes=True)


def decompress(blob: bytes, version: int) -> bytes:
    """Of a blob in that format."""
    if version < FIRST_FORMAT:
        return blob
    try:
        return _CODEC.decompress(blob[4:], int.from_bytes(blob[:4], "little"), asbytes=True)
    except OSError as error:
        raise DamagedState(f"The state's database is damaged ({error})") from None
