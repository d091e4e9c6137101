"""A state belongs to one set of column roles and one hash key."""

import secrets
from dataclasses import replace
from hashlib import blake2b, scrypt
from typing import Any

from stream_icll.errors import UserError
from stream_icll.settings import Roles
from stream_icll.state.metadata import Record

_BINDING = ("time", "time_unit", "id", "amount", "entity", "ignore")


def agree_roles(record: Record, roles: Roles, histories: bool) -> Roles:
    """Record the roles of a new state, or check them against an old one's. If none are given, take the old ones."""
    given = {name: getattr(roles, name) for name in (*_BINDING, "label", "time_format", "fraud_value")}
    if record.roles is None:
        record.roles = given | {"histories": histories}
        return roles
    stored: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in record.roles.items()
    }
    if stored.pop("histories") != histories:
        raise UserError(
            f"This state was made with --{'no-' * histories}histories; keep that, or start a new state"
        )
    if roles == Roles():
        return replace(roles, **stored)
    for name in _BINDING:
        old, new = stored[name], given[name]
        # The order of entities and ignored columns means nothing, and a history need not have named its id or time.
        same = set(old) == set(new) if name in ("entity", "ignore") else old == new
        if not same and (old or name not in ("id", "time", "time_unit")):
            raise UserError(
                f"The column roles changed: this state was made with {_flags(name, old)}, not {_flags(name, new)}."
                " Give the old roles, or start a new state"
            )
    return replace(roles, entity=stored["entity"])


def _flags(name: str, value: tuple[str, ...] | str | None) -> str:
    flag, values = f"--{name.replace('_', '-')}", (value,) if isinstance(value, str) else value or ()
    return " ".join(f"{flag} {each}" for each in values) or f"no {flag}"


def agree_key(record: Record, given: str | None) -> bytes:
    """The secret that entities are hashed with. One that the user gives is never stored."""
    if record.key_check is None and not given:
        record.key = secrets.token_hex(32)
    if not (key := given or record.key):
        raise UserError("This state was made with a hash key from outside; set STREAM_ICLL_HASH_KEY to it")
    secret = scrypt(key.encode(), salt=b"stream-icll", n=2**14, r=8, p=1, dklen=32)
    check = blake2b(key=secret, digest_size=8).hexdigest()
    if record.key_check not in (None, check):
        advice = "leave it out" if record.key else "give the one that it was made with"
        raise UserError(f"The hash key is not this state's, so no card would be recognised; {advice}")
    record.key_check = check
    return secret
