"""Streaming fraud detection with layered learning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from stream_icll.errors import UserError
    from stream_icll.estimators.batch import ICLLClassifier
    from stream_icll.estimators.streaming import StreamingICLL
    from stream_icll.notebook import backtest

__all__ = ["ICLLClassifier", "StreamingICLL", "UserError", "backtest"]

_HOMES = {
    "ICLLClassifier": "stream_icll.estimators.batch",
    "StreamingICLL": "stream_icll.estimators.streaming",
    "UserError": "stream_icll.errors",
    "backtest": "stream_icll.notebook",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the command line starts without river and scikit-learn.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
