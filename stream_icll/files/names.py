"""What a column's name suggests."""

import re
import unicodedata
from collections.abc import Iterable

_MATCHED_LENGTH = 80  # of a name; the patterns backtrack, and no role has a longer one

# Each pattern matches a whole name, as `words` spells it.
OURS = r"(?:(?:transaction|trans|txn|tx|trx|payment|purchase|order|event) ?)?"
_KEY = r"(?:id|uuid|no|nr|num|number|ref|reference|key)"
ID = rf"{OURS}(?:id|uuid)|(?!{_KEY}$){OURS}{_KEY}|transaction"
TIME = (
    rf"(?:{OURS}(?:date|time|stamp|ts|dt|unix|epoch|created|occurred|datum|fecha|zeit|heure|hora) ?)+"
    r"(?: ?(?:at|on|utc|local|s|ms|seconds|millis|hours|days))?|step"
)
OTHER_TIME = r".*\b(?:dob|birth\w*|expir\w*|open\w*|sign ?up|regist\w*|previous|last|chargeback|label\w*)\b.*"
LABEL = (
    rf"{OURS}(?:is ?)?(?:fraud|fraudulent|fraude|betrug|laundering|class|labels?|target)(?: ?(?:flag|label))?"
)
LABEL_LIKE = r"(?!.*\b(?:not|non|no)\b).*(?:fraud|charge ?back|\bcbk\b).*"
LABEL_TIME = r"(?:label|labell?ed) (?:time ?stamp|time|date ?time|date|at|ts)"
AMOUNT = rf"{OURS}(?:amount|amt|montant|betrag|importe|monto|valor)(?: [a-z]{{3}})?"
AMOUNT_LIKE = (
    rf"{OURS}(?:value|price|total|gross|net|sum)(?: [a-z]{{3}})?"
    r"|(?!.*\b(?:avg|mean|max|min|last|balance|limit|income|daily|monthly)\b).*\b(?:amount|amt)\b.*"
)
CURRENCY = rf"{OURS}(?:currency|ccy|devise|wahrung|moneda|moeda)(?: (?:code|cd|iso))?"

# An entity's name is its kind, and then how it is identified: by a key, or less surely by a word.
_SIDE = r"(?:(?:credit|src|dst|source|from|to) )?"
_KIND = (
    r"card|cc|pan|customer|cust|client|user|account|acct|merchant|terminal|device|sender|receiver|payer|payee"
    r"|recipient|beneficiary|email|ip|entity|buyer|seller|cartao|tarjeta|carte|karte|kunde|cliente"
)
_BY_KEY = rf"{_KEY}|hash|token|fingerprint"
ENTITY = (
    rf"(?P<kind>{_SIDE}(?:{_KIND}))(?: ?(?:{_BY_KEY}|name|address|account))*"
    r"|name (?:orig|dest)|source|target|destination|src|dst"
)
KEYED = rf".*(?:{_BY_KEY})"


def words(name: str) -> str:
    """
    >>> words("isFlaggedFraud"), words("TX_AMOUNT"), words("Numéro (ID)")
    ('is flagged fraud', 'tx amount', 'numero id')
    """
    letters = "".join(c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", letters).casefold()))


def named(pattern: str, names: Iterable[str]) -> list[str]:
    return [name for name in names if re.fullmatch(pattern, words(name)[:_MATCHED_LENGTH])]
