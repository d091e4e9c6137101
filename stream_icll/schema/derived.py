"""What a text says besides itself: a date's age, an e-mail address's domain and an IP address's network."""

import re
from contextlib import suppress
from ipaddress import IPv6Address, ip_address, ip_network
from math import nan

from stream_icll.schema.cells import LONGEST_VALUE
from stream_icll.schema.times import read_time
from stream_icll.settings import Roles

# The name of a derived column is its source's, a dot and one of these.
AGE = "days_ago"
DOMAIN = "domain"
NETWORK = "network"

_DAYS = (r"\d{4}[-/.]\d\d?[-/.]\d\d?", r"\d\d?[-/.]\d\d?[-/.]\d{4}", r"\d\d?[- ][A-Za-z]{3,9}[- ]\d{4}")
_DATES = re.compile(rf"^(?:{'|'.join(_DAYS)})(?:[ T]\d.*)?$", re.MULTILINE)
_ADDRESSES = re.compile(r"@|^\d+\.\d+\.\d+\.\d+$|:[0-9a-fA-F]*:", re.MULTILINE)
_EMAIL = re.compile(r"[^@\s]+@([^@\s.]+(?:\.[^@\s.]+)+)")
_IPV4 = re.compile(r"(\d{1,3}\.\d{1,3}\.\d{1,3})\.\d{1,3}")
IPV6_PREFIX = 48  # bits, which is a site; an IPv4 network is taken to have 24


def read_dates(texts: list[str], roles: Roles) -> dict[int, float]:
    """The seconds of those that are dates, by position; NaN where the order of day and month is unknown."""
    if not _DATES.search("\n".join(texts)):
        return {}
    return {
        at: read_time(text, roles) if len(text) <= LONGEST_VALUE else nan
        for at, text in enumerate(texts)
        if _DATES.fullmatch(text)
    }


def read_groups(texts: list[str]) -> dict[str, list[str]]:
    """By DOMAIN and NETWORK, if any text has one: each text's, or an empty one.

    >>> read_groups(["Ann@Example.org", "192.0.2.77", "2001:db8:1:2::5", "other"])
    {'domain': ['example.org', '', '', ''], 'network': ['', '192.0.2', '2001:db8:1::/48', '']}
    """
    if not _ADDRESSES.search("\n".join(texts)):
        return {}
    groups = {DOMAIN: list(map(_domain, texts)), NETWORK: list(map(_network, texts))}
    return {name: found for name, found in groups.items() if any(found)}


def _domain(text: str) -> str:
    match = _EMAIL.fullmatch(text)
    return match[1].lower() if match else ""


def _network(text: str) -> str:
    if match := _IPV4.fullmatch(text):
        return match[1]
    if text.count(":") >= 2:
        with suppress(ValueError):
            address = ip_address(text)
            if isinstance(address, IPv6Address) and address.ipv4_mapped:
                return _network(str(address.ipv4_mapped))
            return str(ip_network((int(address), IPV6_PREFIX), strict=False))
    return ""
