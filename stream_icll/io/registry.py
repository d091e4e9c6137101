"""Avro messages in the schema registry's wire format: a zero byte, the schema's id, then the record."""

import json
import time
from base64 import b64encode
from datetime import date
from decimal import Decimal
from io import BytesIO
from typing import Any
from urllib.error import HTTPError
from urllib.parse import unquote, urlsplit
from urllib.request import Request, urlopen

from stream_icll.errors import BrokerError, UserError
from stream_icll.io.messages import Unreadable

FORGET_UNKNOWN = 60.0  # seconds


class RegistryReader:
    def __init__(self, url: str) -> None:
        try:
            import fastavro
        except ImportError:
            raise UserError("--schema-registry needs the avro extra: pip install '.[avro]'") from None
        self._fastavro, parts = fastavro, urlsplit(url)
        if parts.scheme not in ("http", "https"):
            raise UserError("--schema-registry must be an http:// or https:// URL")
        login, _, host = parts.netloc.rpartition("@")
        self._url = f"{parts.scheme}://{host}{parts.path.rstrip('/')}"
        self._login = login and f"Basic {b64encode(unquote(login).encode()).decode()}"
        self._schemas: dict[int, Any] = {}
        self._unknown: dict[int, float] = {}  # and when the registry said so

    def __call__(self, value: bytes) -> Any:
        schema = self._schema(int.from_bytes(value[1:5], "big"))
        try:
            return _plain(self._fastavro.schemaless_reader(BytesIO(value[5:]), schema))
        except Exception:  # a damaged record can fail in any way
            raise Unreadable("not valid under its Avro schema") from None

    def _schema(self, number: int) -> Any:
        if (
            number not in self._schemas
            and time.monotonic() > self._unknown.get(number, -FORGET_UNKNOWN) + FORGET_UNKNOWN
        ):
            if len(self._unknown) > 10_000:
                self._unknown.clear()
            self._fetch(number)
        if number not in self._schemas:
            raise Unreadable(f"the registry has no usable Avro schema {number}")
        return self._schemas[number]

    def _fetch(self, number: int) -> None:
        """A registry that is down is a setback, and not the message's fault."""
        request = Request(f"{self._url}/schemas/ids/{number}")
        if self._login:
            request.add_unredirected_header("Authorization", self._login)
        try:
            with urlopen(request, timeout=10) as response:
                schema = json.load(response)["schema"]
        except (OSError, ValueError, KeyError) as error:
            if not (isinstance(error, HTTPError) and error.code == 404):
                raise BrokerError(f"Cannot get schema {number} from {self._url}: {error}") from None
            schema = ""
        try:
            self._schemas[number] = self._fastavro.parse_schema(json.loads(schema))
        except Exception:  # none, or Protobuf's, or one that refers to others
            self._unknown[number] = time.monotonic()


def _plain(value: Any) -> Any:
    """Avro's logical types as JSON would have carried them."""
    match value:
        case dict():
            return {name: _plain(each) for name, each in value.items()}
        case Decimal():
            return float(value)
        case date():
            return value.isoformat()
        case bytes():
            return value.hex()
        case None | str() | int() | float() | list():
            return value
    return str(value)
