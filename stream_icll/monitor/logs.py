"""The log on standard error, as text for people or as one JSON object a line."""

import logging
import sys
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec
import numpy as np

# What every record has. Any other attribute came from `extra`, and is a field of the event.
_STANDARD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class JsonFormatter(logging.Formatter):
    """Writes a record as one JSON object, with its extra fields beside the message."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        for key, value in vars(record).items():
            if key not in _STANDARD_ATTRIBUTES:
                entry.setdefault(key, value)
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return msgspec.json.encode(entry, enc_hook=_to_json_value).decode()


class _StderrHandler(logging.Handler):
    """Looks standard error up at each record, since progress bars and test runners swap it."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            sys.stderr.write(self.format(record) + "\n")
            sys.stderr.flush()
        except Exception:
            self.handleError(record)


def configure(log_format: Literal["text", "json"]) -> None:
    """Log this package from INFO up and its libraries from WARNING up. A second call replaces the first."""
    handler = _StderrHandler()
    text = logging.Formatter("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%d %H:%M:%S")
    handler.setFormatter(JsonFormatter() if log_format == "json" else text)
    root = logging.getLogger()
    others = [other for other in root.handlers if not isinstance(other, _StderrHandler)]
    root.handlers = [*others, handler]
    logging.getLogger("stream_icll").setLevel(logging.INFO)
    logging.captureWarnings(log_format == "json")


def _to_json_value(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)
