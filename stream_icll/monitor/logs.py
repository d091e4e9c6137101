"""The log on standard error, as text for people or as one JSON object a line."""

import logging
import sys
from datetime import UTC, datetime
from typing import Any, Literal

import msgspec
import numpy as np

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        entry |= {key: value for key, value in vars(record).items() if key not in {*_STANDARD, *entry}}
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return msgspec.json.encode(entry, enc_hook=_plain).decode()


class _Stderr(logging.Handler):
    """Looks standard error up at each record, since progress bars and test runners swap it."""

    def emit(self, record: logging.LogRecord) -> None:
        try:
            sys.stderr.write(self.format(record) + "\n")
            sys.stderr.flush()
        except Exception:
            self.handleError(record)


def configure(log_format: Literal["text", "json"]) -> None:
    """Log this package from INFO up and its libraries from WARNING up. A second call replaces the first."""
    handler, root = _Stderr(), logging.getLogger()
    text = logging.Formatter("%(asctime)s %(levelname)-7s %(message)s", "%Y-%m-%d %H:%M:%S")
    handler.setFormatter(JsonFormatter() if log_format == "json" else text)
    root.handlers = [*(other for other in root.handlers if not isinstance(other, _Stderr)), handler]
    logging.getLogger("stream_icll").setLevel(logging.INFO)
    logging.captureWarnings(log_format == "json")


def _plain(value: Any) -> Any:
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else str(value)
