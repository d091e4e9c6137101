"""A state belongs to one set of column roles and one hash key."""

import secrets
from dataclasses import replace
from hashlib import blake2b, scrypt
from typing import Any

from stream_icll.errors import UserError
from stream_icll.settings import Roles
from stream_icll.state.formats import Metadata

_BINDING = ("time", "time_unit", "id", "amount", "entity", "ignore")
_DEFAULTS = ("label", "time_format", "fraud_value")  # stored too, but free to change
_UNORDERED = ("entity", "ignore")
_OPTIONAL = ("id", "time", "time_unit")  # a history need not have named these


def agree_roles(metadata: Metadata, roles: Roles, histories: bool) -> Roles:
    """Record the roles of a new state, or check them against an old one's. If none are given, take the old ones."""
    if metadata.roles is None:
        metadata.roles = {name: getattr(roles, name) for name in _BINDING + _DEFAULTS} | {
            "histories": histories
        }
        return roles
    stored: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in metadata.roles.items()
    }
    if stored.pop("histories") != histories:
        flag = "--no-histories" if histories else "--histories"
        raise UserError(f"This state was made with {flag}; keep that, or start a new state")
    if roles == Roles():
        return replace(roles, **stored)
    for name in _BINDING:
        old = stored[name]
        new = getattr(roles, name)
        same = set(old) == set(new) if name in _UNORDERED else old == new
        if not same and (old or name not in _OPTIONAL):
            raise UserError(
                f"The column roles changed: this state was made with {_flags(name, old)}, not {_flags(name, new)}."
                " Give the old roles, or start a new state"
            )
    return replace(roles, entity=stored["entity"])


def _flags(name: str, value: tuple[str, ...] | str | None) -> str:
    flag = f"--{name.replace('_', '-')}"
    values = (value,) if isinstance(value, str) else value or ()
    return " ".join(f"{flag} {each}" for each in values) or f"no {flag}"


def agree_key(metadata: Metadata, given: str | None) -> bytes:
    """The secret that entities are hashed with. One that the user gives is never stored."""
    if metadata.key_check is None and not given:
        metadata.key = secrets.token_hex(32)
    key = given or metadata.key
    if not key:
        raise UserError("This state was made with a hash key from outside; set STREAM_ICLL_HASH_KEY to it")
    secret = scrypt(key.encode(), salt=b"stream-icll", n=2**14, r=8, p=1, dklen=32)
    check = blake2b(key=secret, digest_size=8).hexdigest()
    if metadata.key_check not in (None, check):
        advice = "leave it out" if metadata.key else "give the one that it was made with"
        raise UserError(f"The hash key is not this state's, so no card would be recognised; {advice}")
    metadata.key_check = check
    return secret
