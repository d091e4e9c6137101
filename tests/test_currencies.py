"""Amounts in several currencies are converted, or else kept apart."""

from dataclasses import replace
from threading import Event

import numpy as np
import pytest

import stream_icll
from stream_icll.errors import UserError
from stream_icll.files.rates import read_rates
from stream_icll.monitor.view import stream_view
from stream_icll.schema.encoder import id_keys
from stream_icll.schema.money import currency_key
from stream_icll.service.reloading import Reloader
from stream_icll.settings import Roles
from stream_icll.simulator import ROLES
from stream_icll.state.storage import open_storage
from tests import streams
from tests.streams import InProcess

YEN = 128  # to the dollar, which converts exactly


@pytest.fixture(scope="module")
def mixed(payments):
    rows = payments[:6_000]
    in_yen = np.random.default_rng(0).random(len(rows)) < 0.2
    return rows.assign(amount=rows.amount * np.where(in_yen, YEN, 1), currency=np.where(in_yen, "JPY", "usd"))


def rates_file(folder, text=f"currency,rate\nUSD,1\nJPY,{1 / YEN}\n"):
    (folder / "rates.csv").write_text(text)
    return folder / "rates.csv"


def test_with_rates_the_money_is_that_of_one_currency_and_without_it_is_apart(payments, mixed, tmp_path):
    def run(frame, **settings):
        return stream_icll.backtest(frame, label_delay="6h", **settings).figures

    def money(figures):
        return figures["money_caught"] + figures["money_missed"]

    plain, converted, apart = run(payments[:6_000]), run(mixed, rates=rates_file(tmp_path)), run(mixed)
    frauds = mixed[mixed.fraud == 1].groupby("currency").amount.sum()
    assert money(converted) == pytest.approx(money(plain))
    assert money(apart) == pytest.approx(frauds["usd"])
    by_currency = {each["currency"]: each["caught"] + each["missed"] for each in apart["currencies"]}
    assert by_currency == pytest.approx({"JPY": frauds["JPY"], "USD": frauds["usd"]})
    assert "is in USD alone, and leaves out JPY" in apart["cautions"][-1]
    assert converted["cautions"] == []
    for figures in (converted, apart):
        assert figures["average_precision"] == pytest.approx(plain["average_precision"], abs=0.06)


def test_the_service_keeps_them_apart_through_a_restart_and_takes_new_rates(state, mixed, tmp_path):
    rows = mixed[:1_500]
    frauds = rows[rows.fraud == 1].groupby("currency").amount.sum()
    roles = replace(ROLES, currency="currency", rates=rates_file(tmp_path, "USD,1\n"))
    with InProcess(state, roles=roles).running() as service:
        first = service.feed(streams.transactions(mixed[:1_501]), streams.labels(rows, delay=0))
        with open_storage(state) as storage:
            replayed = streams.recovered(storage, Roles())
        assert replayed.detector.exchange.state()["sizes"] == service.detector.exchange.state()["sizes"]
    view = stream_view(replayed.monitor.snapshot())
    assert view["totals"]["fraud_amount"] == pytest.approx(frauds["usd"])
    assert [each["caught"] + each["missed"] for each in view["currencies"]] == pytest.approx(frauds.tolist())

    yen = rows[rows.currency == "JPY"][-1:]
    service = InProcess(state, service.broker, roles=roles)
    with service.running(), Reloader(service.service, lambda: service.service.alerts, None, Event()):
        rates_file(tmp_path)
        service.until(lambda: service.counts["reloads"])
        assert service.feed(streams.transactions(yen)) == [first[yen.index[0]]]
        service.feed(streams.transactions(yen.assign(id="new")))
        stored = service.detector.store
        with service.service._session.transaction():
            assert stored.find(id_keys(["new"]), 0).amount == yen.amount.item() / YEN
        told = service.service.records.explain("new")
        assert (told.amount, told.currency) == (yen.amount.item(), "JPY")


@pytest.mark.parametrize(
    "text",
    [
        "currency,rate\nEUR,1.085\nJPY,0.0067\n",
        "eur,1.085\njpy,0.0067\njpy,0.0067",
        "\ufeffRates of 5 January\r\n\r\nName;Code;Rate to USD\r\nEuro;EUR;1,085\r\nYen; JPY ;6,7E-03\r\n;;\r\n",
        '{"currency": "EUR", "rate": 1.085}\n{"currency": "JPY", "rate": 0.0067}\n',
    ],
)
def test_a_rates_file_as_people_save_it(tmp_path, text):
    assert read_rates(rates_file(tmp_path, text)) == {currency_key("EUR"): 1.085, currency_key("JPY"): 0.0067}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("currency,rate\n", "has no rates"),
        ("currency,rate\nEUR,0\n", "line 2: write a currency and a rate above 0"),
        ("currency,rate\nEUR,\n", "line 2"),
        ("currency,rate\nEUR,1.1\nEUR,1.2\n", "line 3: 'EUR' has two rates"),
        ("currency,rate\nUSD,1\nJPY,150\n", "not the inverse"),
        ("currency,buy,sell\nUSD,1,1\n", "needs one 'currency' and one 'rate'"),
    ],
)
def test_a_bad_rates_file_is_explained(tmp_path, text, cause):
    with pytest.raises(UserError, match=cause):
        read_rates(rates_file(tmp_path, text))
