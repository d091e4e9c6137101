"""The one way this package compiles a loop."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def jit(function: F) -> F:
    """Compile on first use and cache on disk. Without the GIL, a refresh runs beside the scoring thread."""
    return cast(F, numba.njit(cache=True, nogil=True, error_model="numpy")(function))
