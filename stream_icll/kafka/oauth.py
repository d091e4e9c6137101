"""Tokens for SASL/OAUTHBEARER on kafka-python, which takes them only from an object that its caller supplies.

The options have librdkafka's names, so that one config serves both clients.
"""

import json
import time
from base64 import b64encode
from http.client import HTTPException
from pkgutil import resolve_name
from threading import Lock
from urllib.parse import urlencode
from urllib.request import Request, urlopen

from kafka.errors import KafkaConnectionError
from kafka.net.sasl.oauth import AbstractTokenProvider

from stream_icll.errors import UserError
from stream_icll.kafka.seam import TIMEOUT

PREFIX = "sasl.oauthbearer."
PROVIDER = "sasl.oauth.token.provider"
REQUIRED = ("token.endpoint.url", "client.id", "client.secret")
OPTIONAL = ("method", "scope", "extensions")
OPTIONS = {PROVIDER, *(PREFIX + name for name in REQUIRED + OPTIONAL)}

# Of a token's lifetime. The broker ends a session when its token does, so a new login needs a token with time left.
REUSED_FOR = 0.5


class ClientCredentials(AbstractTokenProvider):
    """OAuth 2's client credentials grant (RFC 6749, section 4.4), as in Kafka's KIP-768."""

    def __init__(self, options: dict[str, str]) -> None:
        self._options = options
        self._lock = Lock()  # each connection's I/O thread may ask
        self._token = ""
        self._renew_at = 0.0

    def token(self) -> str:
        with self._lock:
            if time.monotonic() >= self._renew_at:
                self._renew()
            return self._token

    def extensions(self) -> dict[str, str]:
        pairs = filter(None, self._options.get("extensions", "").split(","))
        return {name: value for name, _, value in (pair.strip().partition("=") for pair in pairs)}

    def _renew(self) -> None:
        form = {"grant_type": "client_credentials"}
        if scope := self._options.get("scope"):
            form["scope"] = scope
        login = f"{self._options['client.id']}:{self._options['client.secret']}"
        request = Request(self._options["token.endpoint.url"], urlencode(form).encode())
        request.add_unredirected_header("Authorization", f"Basic {b64encode(login.encode()).decode()}")
        try:
            with urlopen(request, timeout=TIMEOUT) as response:
                grant = json.load(response)
            self._token = grant["access_token"]
            self._renew_at = time.monotonic() + REUSED_FOR * float(grant.get("expires_in", 0))
        except (OSError, HTTPException, ValueError, KeyError, TypeError) as error:
            raise KafkaConnectionError(f"The OAuth token endpoint gave no token: {error}") from None


def token_provider(options: dict[str, str]) -> AbstractTokenProvider:
    """The user's own class if one is named, as AWS's IAM needs, and otherwise client credentials."""
    if name := options.get(PROVIDER):
        try:
            return resolve_name(name)()
        except (ImportError, AttributeError, ValueError, TypeError) as error:
            raise UserError(
                f"--kafka-option {PROVIDER} must name a class as module:Class ({error})"
            ) from None
    given = {name: options[PREFIX + name] for name in REQUIRED + OPTIONAL if PREFIX + name in options}
    for name in REQUIRED:
        if name not in given:
            raise UserError(f"OAUTHBEARER needs --kafka-option {PREFIX}{name}, or else {PROVIDER}")
    if not given["token.endpoint.url"].startswith(("https://", "http://")):
        raise UserError(f"--kafka-option {PREFIX}token.endpoint.url must be an https:// or http:// URL")
    return ClientCredentials(given)
