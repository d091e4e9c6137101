"""A state belongs to one set of column roles, to which entities may be added."""

import logging
from dataclasses import replace
from typing import Any

from stream_icll.errors import UserError
from stream_icll.settings import Roles
from stream_icll.state.formats import Metadata

log = logging.getLogger(__name__)

_BINDING = ("time", "time_unit", "id", "amount", "entity", "ignore")
# Stored too, but free to change.
_DEFAULTS = ("label", "time_format", "fraud_value", "unknown_value", "currency")
_UNORDERED = ("entity", "ignore")
_OPTIONAL = ("id", "time", "time_unit")  # a history need not have named these


def agree_roles(metadata: Metadata, roles: Roles, histories: bool) -> Roles:
    """Record the roles of a new state, or check them against an old one's. If none are given, take the old ones."""
    if metadata.roles is None:
        metadata.roles = {name: getattr(roles, name) for name in _BINDING + _DEFAULTS}
        metadata.roles["histories"] = histories
        return roles
    stored: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in metadata.roles.items()
    }
    if stored.pop("histories") != histories:
        flag = "--no-histories" if histories else "--histories"
        raise UserError(f"This state was made with {flag}; keep that, or start a new state")
    if replace(roles, segment=(), alias=(), label_field=(), rates=None) == Roles():
        return replace(roles, **stored)
    added = tuple(name for name in dict.fromkeys(roles.entity) if name not in stored["entity"])
    for name in _BINDING:
        old = stored[name]
        new = getattr(roles, name)
        same = {*old, *added} == {*new, *added} if name in _UNORDERED else old == new
        if not same and (old or name not in _OPTIONAL):
            raise UserError(
                f"The column roles changed: this state was made with {_flags(name, old)}, not {_flags(name, new)}."
                " Give the old roles, with --alias NEW=OLD for a field that was renamed, or start a new state"
            )
    if added:
        log.info("Adding the entity %s", ", ".join(added))
        metadata.roles |= {"entity": stored["entity"] + added, "ignore": roles.ignore}
        metadata.generation += 1
    # A history's currency may have been inferred, and to drop it would be to add yen to dollars.
    currency = roles.currency or stored.get("currency")
    metadata.roles |= {"currency": currency}
    return replace(roles, entity=stored["entity"] + added, currency=currency)


def _flags(name: str, value: tuple[str, ...] | str | None) -> str:
    flag = f"--{name.replace('_', '-')}"
    values = (value,) if isinstance(value, str) else value or ()
    return " ".join(f"{flag} {each}" for each in values) or f"no {flag}"
