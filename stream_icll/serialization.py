"""State as plain data: nested dicts and lists of numbers, text and numpy arrays.

Packed, it is the length of an outline in eight bytes, that outline as MessagePack, and then each array's bytes.
"""

from functools import lru_cache
from math import prod
from typing import Any

import msgspec
import numpy as np

StateDict = dict[str, Any]
_ARRAY = 1  # MessagePack extension type: an array's type and shape
_SMALL = 4_096  # bytes, which are quicker to copy than to point to


def pack(state: Any) -> bytes:
    return b"".join(pack_in_pieces(state))


def pack_in_pieces(state: Any) -> list[bytes | memoryview]:
    """Without copying the arrays, which would hold the GIL and double the memory."""
    contents: list[bytes | memoryview] = []

    def from_numpy(value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
            contents.append(value.tobytes() if value.nbytes < _SMALL else value.ravel().view(np.uint8).data)
            return _described(value.dtype, value.shape)
        if isinstance(value, np.generic):
            return value.item()
        raise TypeError(f"{type(value).__name__} is not plain data")

    outline = msgspec.msgpack.encode(state, enc_hook=from_numpy)
    return [len(outline).to_bytes(8, "little") + outline, *contents]


@lru_cache(256)
def _described(dtype: np.dtype, shape: tuple[int, ...]) -> msgspec.msgpack.Ext:
    return msgspec.msgpack.Ext(_ARRAY, msgspec.msgpack.encode((dtype.str, shape)))


def unpack(data: bytes | memoryview) -> Any:
    end = 8 + int.from_bytes(data[:8], "little")

    def to_numpy(_code: int, described: memoryview) -> np.ndarray:
        nonlocal end
        dtype, shape = msgspec.msgpack.decode(described)
        array = np.frombuffer(data, dtype, prod(shape), end)
        end += array.nbytes
        return array.reshape(shape).copy()

    return msgspec.msgpack.decode(data[8:end], ext_hook=to_numpy)
