"""The one way this package compiles a loop."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cfunc_wrapper": True}
_INNER_OPTIONS: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}


def jit(function: F) -> F:
    """Compile on first use and cache on disk. Without the GIL, a refresh runs beside the scoring thread.

    Keep to plain loops, and let the caller allocate. numba compiles each numpy function and array expression anew,
    which every first run waits for. It also checks each signed index for being negative, so hot loops cast theirs.
    """
    compiled = numba.njit(**_OPTIONS, nogil=True)(function)
    with suppress(RuntimeError):  # no directory is writable, so each process compiles anew
        compiled.enable_caching()
    return cast(F, compiled)


def inner(function: F) -> F:
    """For what only compiled loops call. It is cached as a part of them."""
    return cast(F, numba.njit(**_INNER_OPTIONS)(function))
