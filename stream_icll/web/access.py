"""Who may see what."""

from dataclasses import dataclass, field
from hmac import compare_digest
from ipaddress import ip_address
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import Request


@dataclass(frozen=True)
class Access:
    """For a server that was asked to listen on `host`, and is bound to `address`."""

    host: str
    address: str
    token: str | None = field(repr=False)

    def has_token(self, request: Request) -> bool:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        is_bearer = scheme.lower() == "bearer"
        return bool(self.token and is_bearer and compare_digest(given.strip().encode(), self.token.encode()))

    def require_token(self, request: Request) -> None:
        if not self.has_token(request):
            message = "Send the service's STREAM_ICLL_API_TOKEN in the header Authorization: Bearer TOKEN"
            raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})

    def may_see_transactions(self, request: Request) -> bool:
        return _is_loopback(self.address) or self.has_token(request)

    def check_host(self, request: Request) -> None:
        """On loopback, a foreign name means that some web page has pointed its own domain at this port."""
        try:
            name = urlsplit(f"//{request.headers.get('host', '')}").hostname or self.host
        except ValueError:
            raise HTTPException(400, "The Host header is not a host") from None
        if _is_loopback(self.address) and name != self.host and not _is_loopback(name):
            raise HTTPException(403, "This server listens on loopback, and answers only to local names")


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False
