"""Ids, entities and categories as 64-bit hashes. These are part of the state format: they must never change."""

from collections.abc import Iterable
from hashlib import blake2b
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from stream_icll.jit import jit

_OWNER = np.uint64(0xFFFF_FFFF_0000_0000)


def hash_ids(ids: Iterable[str]) -> np.ndarray:
    return np.fromiter(map(xxh3_64_intdigest, map(str.encode, ids)), np.uint64)


def hash_values(secret: bytes, column: str, values: Iterable[str]) -> np.ndarray:
    """Keyed, because card numbers are few enough to try them all."""
    keyed = blake2b(column.encode() + b"\0", key=secret, digest_size=8)
    digests = []
    for value in values:
        hasher = keyed.copy()
        hasher.update(value.encode())
        digests.append(hasher.digest())
    return np.frombuffer(b"".join(digests), "<u8")


@jit
def scramble(keys: Any, salt: int) -> Any:
    """Other hashes for a key or an array of them, by SplitMix64's finaliser."""
    x = keys + np.uint64(salt) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@jit
def pair_keys(first: Any, second: Any) -> Any:
    """Of two keys, or arrays of them. 0 where either is missing."""
    return scramble(first + second, 0) * ((first != 0) & (second != 0))


@jit
def owned_keys(owners: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Keys of pairs that keep their owners' upper halves, by which all of an owner's can be found."""
    keys = np.empty(owners.size, np.uint64)
    for i, (owner, value) in enumerate(zip(owners.flat, values.flat)):  # noqa: B905 (numba's zip has no `strict`)
        key = pair_keys(owner, value)
        keys[i] = (owner & _OWNER) | (key & ~_OWNER) if key else key
    return keys.reshape(owners.shape)


def is_owned(keys: np.ndarray, owners: np.ndarray) -> np.ndarray:
    return np.isin(keys & _OWNER, owners & _OWNER)


def draws(keys: np.ndarray, salt: int) -> np.ndarray:
    """A number in [0, 1) for each key: a random choice that comes out alike in any batch, run or worker."""
    return (scramble(keys, salt) >> np.uint64(11)) * 2.0**-53
