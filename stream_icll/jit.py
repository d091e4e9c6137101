"""The one way this package compiles a loop."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def jit(function: F) -> F:
    """Compile on first use and cache on disk. Without the GIL, a refresh runs beside the scoring thread."""
    compiled = numba.njit(nogil=True, error_model="numpy")(function)
    with suppress(RuntimeError):  # no directory is writable, so each process compiles anew
        compiled.enable_caching()
    return cast(F, compiled)
