"""Messages that name their schema in a schema registry, and the look-up of those schemas.

A dead letter is committed, so a fault that may be the registry's raises `BrokerError` and is tried again.
"""

from base64 import b64encode
from collections.abc import Callable, Sequence
from contextlib import suppress
from http.client import HTTPException
from importlib.util import find_spec
from time import monotonic, sleep
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, unquote_to_bytes, urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener
from uuid import UUID

import msgspec

from stream_icll.errors import BrokerError, UserError
from stream_icll.schema.payloads import Fields, Framed, Unreadable, parse_json

TIMEOUT = 10.0  # seconds; a healthy registry answers in milliseconds, and the stream waits meanwhile
REPLICATION_LAG = 3.0  # seconds for a new schema to reach the node that we ask
MAX_REPLY_BYTES = 4_000_000  # a registry stores a schema in one Kafka record, of 1 MB by default
MAX_REFERENCES = 100  # each costs a request, during which the stream waits
MAX_REFERENCE_DEPTH = 16  # deeper than real schemas go, and far from Python's recursion limit
MAX_CACHED = 1_000  # schemas; a topic has a handful, but stray bytes can name any number
SCHEMA_NOT_FOUND = 40403  # the registry's own error code

SchemaId = int | UUID
Decode = Callable[[bytes], Any]


class Reference(msgspec.Struct, frozen=True):
    """Where a schema that another draws on is registered."""

    subject: str
    version: int


class Schema(msgspec.Struct, rename={"text": "schema", "format": "schemaType"}):
    """A schema, as the registry returns it."""

    text: str
    format: str | None = None  # left out for Avro
    references: list[Reference] | None = None


class ErrorReply(msgspec.Struct):
    """The body of the registry's own errors."""

    error_code: int


class Mismatch(Unreadable):
    """The registry has no schema that fits a message. Either of the two may be the wrong one."""


class NoRedirects(HTTPRedirectHandler):
    """Keeps the login from any other address, and a login page from passing for the registry."""

    def redirect_request(self, *_: object) -> None:
        return None


class RegistryClient:
    """The registry's REST API. Errors quote neither the login nor a reply, which may echo it."""

    def __init__(self, url: str) -> None:
        try:
            parts = urlsplit(url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        # An unescaped / ? or # in a password would put the rest of it in the path.
        if not valid or "@" in parts.path + parts.query + parts.fragment:
            raise UserError(
                "--schema-registry must be an http:// or https:// URL, with any user and password percent-encoded"
            )
        login, _, host = parts.netloc.rpartition("@")
        self.url = f"{parts.scheme}://{host}{parts.path.rstrip('/')}"
        self._headers = {"Accept": "application/vnd.schemaregistry.v1+json, application/json"}
        if login:
            self._headers["Authorization"] = f"Basic {b64encode(unquote_to_bytes(login)).decode()}"
        self._opener = build_opener(NoRedirects)

    def schema(self, schema_id: SchemaId) -> Schema | None:
        """None if the registry itself says that it has no such schema."""
        kind = "guids" if isinstance(schema_id, UUID) else "ids"
        return self._get(f"schemas/{kind}/{schema_id}", f"schema {schema_id}")

    def references(self, schema: Schema) -> list[str]:
        """The text of every schema that this one draws on, each after those that it draws on itself."""
        texts: dict[Reference, str] = {}

        def visit(parent: Schema, ancestors: list[Reference]) -> None:
            for reference in parent.references or ():
                if reference in texts:
                    continue
                if reference in ancestors:
                    raise Unreadable("its schema's references form a cycle")
                if len(ancestors) >= MAX_REFERENCE_DEPTH:
                    raise Unreadable(f"its schema's references are more than {MAX_REFERENCE_DEPTH} deep")
                if len(texts) + len(ancestors) >= MAX_REFERENCES:
                    raise Unreadable(f"its schema refers to more than {MAX_REFERENCES} others")
                child = self._referenced(reference)
                visit(child, [*ancestors, reference])
                texts[reference] = child.text

        visit(schema, [])
        return list(texts.values())

    def _referenced(self, reference: Reference) -> Schema:
        what = f"version {reference.version} of subject {reference.subject!r}"
        # Old messages still need a version that has been soft-deleted.
        path = f"subjects/{quote(reference.subject, safe='')}/versions/{reference.version}?deleted=true"
        schema = self._get(path, what)
        if schema is None:
            raise self._failure(what, "it is missing, though another schema refers to it")
        return schema

    def _get(self, path: str, what: str) -> Schema | None:
        status, body = self._request(path, what)
        with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
            if status == 200:
                return msgspec.json.decode(body, type=Schema)
            if status == 404 and msgspec.json.decode(body, type=ErrorReply).error_code == SCHEMA_NOT_FOUND:
                return None
        if 300 <= status < 400:
            raise self._failure(what, f"HTTP {status}; give --schema-registry the URL that it redirects to")
        if status in (401, 403):
            raise self._failure(what, f"HTTP {status}; check the user and password in --schema-registry")
        if status in (200, 404):
            raise self._failure(what, f"HTTP {status} without a registry's answer; check --schema-registry")
        raise self._failure(what, f"HTTP {status}")

    def _request(self, path: str, what: str) -> tuple[int, bytes]:
        request = Request(f"{self.url}/{path}", headers=self._headers)
        deadline = monotonic() + TIMEOUT  # a socket's timeout starts again with every byte
        body = bytearray()
        try:
            try:
                response = self._opener.open(request, timeout=TIMEOUT)
            except HTTPError as error:
                response = error
            with response:
                while chunk := response.read1(65_536):
                    body += chunk
                    if len(body) > MAX_REPLY_BYTES:
                        raise self._failure(what, f"the reply is larger than {MAX_REPLY_BYTES} bytes")
                    if monotonic() > deadline:
                        raise self._failure(what, "the reply is too slow")
                if response.length:  # bytes that were announced and never came
                    raise self._failure(what, "the reply was cut short")
                return response.status, bytes(body)
        except OSError as error:
            raise self._failure(what, str(getattr(error, "reason", error))) from None
        except (HTTPException, ValueError) as error:
            raise self._failure(what, f"the request failed with {type(error).__name__}") from None

    def _failure(self, what: str, problem: str) -> BrokerError:
        return BrokerError(f"Cannot get {what} from {self.url}: {problem}")


class RegistryReader:
    """Decodes Avro and JSON Schema messages with their writers' schemas, which it caches."""

    def __init__(self, url: str) -> None:
        if not find_spec("fastavro"):
            raise UserError("--schema-registry needs the avro extra: pip install '.[avro]'")
        self._client = RegistryClient(url)
        self._decoders: dict[SchemaId, Decode | Unreadable] = {}
        self._awaited: set[SchemaId] = set()  # missing even after REPLICATION_LAG
        self._confirmed = False  # one of its schemas has fitted a message, so it is the producers' registry

    def read(self, messages: Sequence[Framed], plain: int) -> list[Fields | Unreadable]:
        """Each message's fields, or why it has none. `plain` counts the JSON objects that came with them."""
        frames = list(map(_unframe, messages))
        self._look_up({schema_id for schema_id, _ in frames if schema_id is not None})
        records = [self._decode(schema_id, payload) for schema_id, payload in frames]
        mismatches = [each for each in records if isinstance(each, Mismatch)]
        # The wrong registry would dead-letter a whole topic; but a stray message must not hold up one of JSON.
        if not self._confirmed and len(mismatches) > plain:
            raise BrokerError(
                f"No schema from {self._client.url} has fitted a message yet ({mismatches[0]})."
                " Check --schema-registry: it must be the one that the producers use"
            )
        # Callers test for the exact type, which is quicker over a batch.
        return [Unreadable(*each.args) if isinstance(each, Mismatch) else each for each in records]

    def _look_up(self, schema_ids: set[SchemaId]) -> None:
        """A missing schema is asked for again with every batch, since it may have been registered meanwhile."""
        if len(self._decoders) + len(self._awaited) > MAX_CACHED:
            self._decoders.clear()
            self._awaited.clear()
        for schema_id in schema_ids.difference(self._decoders):
            self._fetch(schema_id)
        if missing := schema_ids.difference(self._decoders, self._awaited):
            sleep(REPLICATION_LAG)
            for schema_id in missing:
                self._fetch(schema_id)
            self._awaited |= missing

    def _fetch(self, schema_id: SchemaId) -> None:
        schema = self._client.schema(schema_id)
        if schema is None:
            return
        try:
            self._decoders[schema_id] = self._decoder(schema)
        except Unreadable as reason:
            self._decoders[schema_id] = Unreadable(f"{reason} (schema {schema_id})")

    def _decoder(self, schema: Schema) -> Decode:
        from stream_icll.kafka.avro import AvroSchema  # needs the avro extra

        match schema.format:
            case None | "AVRO":
                return AvroSchema(schema.text, self._client.references(schema)).decode
            case "JSON":
                return parse_json
            case "PROTOBUF":
                raise Unreadable("Protobuf is not supported; send Avro or JSON")
        raise Unreadable("its schema is neither Avro nor JSON Schema")

    def _decode(self, schema_id: SchemaId | None, payload: bytes) -> Fields | Unreadable:
        if schema_id is None:
            return Unreadable("no valid schema id")
        decode = self._decoders.get(schema_id)
        if decode is None:
            return Mismatch(f"the registry has no schema {schema_id}")
        if isinstance(decode, Unreadable):
            return decode
        try:
            fields = decode(payload)
        except Unreadable as reason:
            return Mismatch(f"{reason} (schema {schema_id})")
        if type(fields) is not dict:
            return Mismatch(f"not an object (schema {schema_id})")
        self._confirmed = True
        return fields


def _unframe(message: Framed) -> tuple[SchemaId | None, bytes]:
    """A message's schema id, if it has a valid one, and its payload."""
    if message.header is None:
        return _schema_id(message.value[:5]), message.value[5:]
    return _schema_id(message.header), message.value


def _schema_id(raw: bytes) -> SchemaId | None:
    """A zero and a 4-byte id, or a one and a 16-byte GUID. Protobuf puts its message indexes after either."""
    if raw.startswith(b"\0") and len(raw) >= 5:
        number = int.from_bytes(raw[1:5], signed=True)
        return number if number >= 0 else None
    if raw.startswith(b"\1") and len(raw) >= 17:
        return UUID(bytes=raw[1:17])
    return None
