"""Ids, entities and categories as 64-bit hashes. These are part of the state format: they must never change."""

from collections.abc import Iterable
from hashlib import blake2b

import numpy as np
from xxhash import xxh3_64_intdigest

from stream_icll.jit import inner, jit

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


def scramble(keys: np.ndarray, salt: int) -> np.ndarray:
    """Other hashes for these keys."""
    scrambled = np.array(keys, np.uint64, order="C")
    _scramble_all(scrambled.ravel(), salt)
    return scrambled


def pair_keys(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """0 where either is missing."""
    return _paired(first, second, np.uint64(0))


def owned_keys(owners: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Keys of pairs that keep their owners' upper halves, by which all of an owner's can be found."""
    return _paired(owners, values, _OWNER)


def _paired(first: np.ndarray, second: np.ndarray, kept: np.uint64) -> np.ndarray:
    keys = np.array(first, order="C")
    _pair_all(keys.ravel(), np.array(second, order="C").ravel(), kept)
    return keys


@inner
def scramble_one(key: np.uint64, salt: int | np.int64) -> np.uint64:
    """SplitMix64's finaliser."""
    x = key + np.uint64(salt) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


@jit
def _scramble_all(keys: np.ndarray, salt: int) -> None:
    for i in range(len(keys)):
        keys[i] = scramble_one(keys[i], salt)


@jit
def _pair_all(keys: np.ndarray, others: np.ndarray, kept: np.uint64) -> None:
    """In place. The `kept` bits stay as they are."""
    for i in range(len(keys)):
        key = scramble_one(keys[i] + others[i], np.int64(0)) if keys[i] and others[i] else np.uint64(0)
        keys[i] = (keys[i] & kept) | (key & ~kept) if key else key


def is_owned(keys: np.ndarray, owners: np.ndarray) -> np.ndarray:
    return np.isin(keys & _OWNER, owners & _OWNER)


def draws(keys: np.ndarray, salt: int) -> np.ndarray:
    """A number in [0, 1) for each key: a random choice that comes out alike in any batch, run or worker."""
    return (scramble(keys, salt) >> np.uint64(11)) * 2.0**-53
