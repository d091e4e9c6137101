"""State as plain data: nested dicts and lists of numbers, text and numpy arrays, packed as MessagePack."""

from typing import Any

import msgspec
import numpy as np

Plain = dict[str, Any]
_ARRAY = 1  # MessagePack extension type


def _from_numpy(value: Any) -> Any:
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        return msgspec.msgpack.Ext(
            _ARRAY, msgspec.msgpack.encode((value.dtype.str, value.shape, value.tobytes()))
        )
    raise TypeError(f"{type(value).__name__} is not plain data")


def _to_numpy(_code: int, data: memoryview) -> np.ndarray:
    dtype, shape, content = msgspec.msgpack.decode(data, type=tuple[str, tuple[int, ...], bytearray])
    return np.frombuffer(content, dtype).reshape(shape)


def pack(state: Any) -> bytes:
    """Dataclasses are packed as dicts of their fields."""
    return msgspec.msgpack.encode(state, enc_hook=_from_numpy)


def unpack(data: bytes | memoryview) -> Any:
    return msgspec.msgpack.decode(data, ext_hook=_to_numpy)
