"""The file of exchange rates."""

from math import isfinite
from pathlib import Path

from stream_icll.errors import UserError
from stream_icll.files.formats import Reading
from stream_icll.files.names import named
from stream_icll.files.rejects import listed, quoted
from stream_icll.schema.cells import spell
from stream_icll.schema.money import Rates, currency_key, currency_name
from stream_icll.schema.numbers import read_amount

# A unit of any of the first is worth over ten times one of any of the second, which shows rates that are upside down.
_STRONG = ("USD", "EUR", "GBP", "CHF")
_WEAK = ("JPY", "KRW", "INR", "IDR", "VND", "HUF", "CLP", "COP", "NGN", "PHP", "THB", "TWD", "CZK", "MXN")


def read_rates(path: Path | None) -> Rates:
    """Each row has a currency, and what one unit of it is worth in the user's own."""
    rates: Rates = {}
    for where, name, text in _rows(path) if path else ():
        rate = _number(text)
        if not name or not (isfinite(rate) and rate > 0):
            raise UserError(
                f"{where}: write a currency and a rate above 0, not {quoted(name)} and {quoted(text)}"
            )
        if rates.setdefault(currency_key(name), rate) != rate:
            raise UserError(f"{where}: {quoted(name)} has two rates; keep one for each currency")
    if path and not rates:
        raise UserError(f"{path} has no rates; write rows such as JPY,0.0067")
    strong, weak = ([key for key in map(currency_key, names) if key in rates] for names in (_STRONG, _WEAK))
    if strong and weak and rates[weak[0]] > rates[strong[0]]:
        raise UserError(
            f"{path} makes one {currency_name(weak[0])} worth more than one {currency_name(strong[0])};"
            " give what a unit of each is worth in your own currency, and not the inverse"
        )
    return rates


def _rows(path: Path) -> list[tuple[str, str, str]]:
    rows: list[tuple[str, str, str]] = []
    for block in Reading([path]).blocks():
        if block.rejects:
            raise UserError(str(block.rejects[0]))
        columns = list(block.columns)
        if len(columns) == 2 and isfinite(_number(columns[1])):  # it has no header
            currency, rate = columns
            rows = rows or [(f"{path}, line 1", spell(currency), rate)]
        else:
            currency, rate = _columns(path, columns)
        names, texts = (block.text(name).fill_null("").to_pylist() for name in (currency, rate))
        rows += zip(map(block.where, range(len(block))), names, texts, strict=True)
    return rows


def _columns(path: Path, columns: list[str]) -> tuple[str, str]:
    currencies = named(r"(?:currency|ccy)(?: code)?|(?:iso )?code", columns)
    rates = named(r".*\brate\b.*", columns)
    if len(currencies) == len(rates) == 1:
        return currencies[0], rates[0]
    if len(columns) == 2:
        return columns[0], columns[1]
    raise UserError(f"{path} has the columns {listed(columns)}; it needs one 'currency' and one 'rate'")


def _number(text: str) -> float:
    """No rate is written with a thousands mark alone."""
    return read_amount(text, "." if "." in text else ",")
