"""The dashboard in a browser, showing a monitor whose history is known."""

import re
import time
from types import SimpleNamespace

import numpy as np
import pytest
from playwright.sync_api import expect

from stream_icll.durations import DAY
from stream_icll.monitor.monitor import Monitor
from stream_icll.monitor.service_metrics import ServiceMetrics
from tests.checkout import dashboard
from tests.monitor.monitor_streams import Stream, alert, days, model
from tests.monitor.pages import (
    MARKUP,
    PHONE,
    card,
    chart_text,
    charts_drawn,
    figure,
    read_out,
    record_chart_text,
    tile,
)
from tests.monitor.planted import planted


def showing(monitor):
    return dashboard(lambda: monitor)


def test_the_dashboard_goes_from_empty_to_a_wave_to_unreachable(page, wave):
    service = SimpleNamespace(now=0, monitor=Monitor())
    service_metrics = ServiceMetrics(clock=lambda: service.now)
    verdicts = page.locator("#verdicts .value")
    with dashboard(lambda: service.monitor, service_metrics) as url:
        page.goto(url)
        expect(verdicts).to_have_text(["Starting", "Not known yet", "Warming up"])
        expect(page.locator(".empty:visible")).to_have_count(9)
        assert not any(word in page.inner_text("body") for word in ("NaN", "null", "undefined"))

        service.monitor = wave
        for _ in range(4):
            service.now += 2
            time.sleep(0.3)  # its charts are by the wall clock
            service_metrics.step(500, 0.01)
            service_metrics.step(500, 0.03)
            service_metrics.beat(broker_ok=True, ready=True, lag=12)
        expect(verdicts).to_have_text(["Healthy", "Up", "Inputs have shifted"])
        expect(page.locator("#verdicts")).to_contain_text("500 transactions a second, lag 12")
        expect(page.locator(".empty:visible")).to_have_count(0)
        assert charts_drawn(page) == 7
        for place in ".incident", ".reason", ".id", "#verdicts":
            expect(page.locator(place)).to_contain_text(MARKUP)
        assert page.locator("img").count() == 0

        with page.expect_response("**/api/dashboard?span=1d"):
            page.select_option("#span", "1d")
        page.set_viewport_size(PHONE)
        reason = page.locator(".reason").bounding_box()
        assert reason["x"] + reason["width"] <= 390
        assert page.evaluate("document.documentElement.scrollWidth") == 390
    expect(verdicts).to_have_text(["Not answering"])


def test_the_dashboard_shows_a_first_transaction_with_a_plain_time(page):
    monitor, _ = Stream.of(np.array([90_000.0]), 0).watch()
    monitor.note_alerts([alert() | {"amount": None, "layer1": None, "reasons": []}])
    monitor.note_model(model() | {"clusters": 0, "layers": model()["layers"][1:]})
    with showing(monitor) as url:
        page.goto(url)
        expect(page.locator("#clock")).to_contain_text("up to day 1 01:00")
        expect(page.locator(".layer")).to_contain_text("fraud against legitimate")
        assert "NaN" not in page.inner_text("body")


def test_beyond_loopback_the_dashboard_asks_for_the_token(page, wave):
    with dashboard(lambda: wave, address="0.0.0.0:0", token="right") as url:
        page.goto(url)
        expect(page.get_by_text("They need the API token.")).to_be_visible()
        page.get_by_label("API token").fill("wrong")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("not this service's token")
        page.get_by_label("API token").fill("right")
        page.keyboard.press("Enter")
        expect(page.locator(".id")).to_contain_text(MARKUP)
        page.reload()
        expect(page.locator(".id")).to_contain_text(MARKUP)
        expect(page.locator("#access")).to_be_hidden()


def test_every_figure_follows_the_span_which_survives_a_reload(page):
    stream = Stream.of(days(30) + 1.7e9, 0.005, recall=0.8)
    week = stream.scored.time > stream.scored.time[-1] - 7 * DAY
    caught = stream.amount * (stream.fraud & stream.scored.alert)
    with showing(stream.watch()[0]) as url:
        page.goto(url)
        assert figure(page, "Money caught") == pytest.approx(caught.sum(), rel=0.01)
        page.select_option("#span", "7d")
        page.reload()
        expect(page.locator("#span")).to_have_value("7d")
        expect(tile(page, "Alerts")).to_contain_text("2023-12-07 to 2023-12-14")
        assert figure(page, "Alerts") == pytest.approx(stream.scored.alert[week].sum(), rel=0.03)
        assert figure(page, "Confirmed fraud rate") == pytest.approx(stream.fraud[week].mean(), rel=0.03)
        charted = read_out(page, "Money in confirmed fraud, cumulative", "End")["Caught"]
        assert figure(page, "Money caught") == charted == pytest.approx(caught[week].sum(), rel=0.03)


def test_a_day_whose_labels_have_not_come_is_a_gap(page):
    with showing(Stream.of(days(20), 0.005, delay=3 * DAY, recall=0.8).watch()[0]) as url:
        page.goto(url)
        newest = read_out(page, "Fraud rate", "End")
        assert newest["Confirmed"] is None and newest["Expected"] > 0
        assert read_out(page, "Fraud rate", "Home", "ArrowRight")["Confirmed"] > 0


def test_an_attack_is_named_and_its_segment_stands_out(page):
    stream, (column, value) = planted("one country", 0, length=36)
    with showing(stream.watch()[0]) as url:
        page.goto(url + "#7d")
        expect(page.locator(".driver").first).to_contain_text(f"{column} {value}: ")
        expect(tile(page, "Fraud", "#verdicts")).to_contain_text(f"driven by {column} {value}")
        expect(page.locator(".segment", has_text=column).locator(".name").first).to_have_text(value)


@pytest.mark.parametrize("span", ["1h", "1d", "7d"])
def test_a_short_span_on_a_phone_has_ticks_and_a_time_zone(page, wave, span):
    page.set_viewport_size(PHONE)
    record_chart_text(page)
    with showing(wave) as url:
        page.goto(f"{url}#{span}")
        expect(card(page, "Alert rate").locator("canvas")).to_be_visible()
        texts = chart_text(page, "Alert rate")
    assert "UTC" in texts and sum(bool(re.search(r"\d:\d|Nov", text)) for text in texts) > 1


def test_the_dark_scheme_follows_the_readers(page, wave):
    brightness = "element => Math.min(...getComputedStyle(element).backgroundColor.match(/\\d+/g))"
    with showing(wave) as url:
        page.goto(url)
        assert card(page, "Fraud rate").evaluate(brightness) > 200
        page.emulate_media(color_scheme="dark")
        assert card(page, "Fraud rate").evaluate(brightness) < 60
        expect(card(page, "Fraud rate").locator("canvas")).to_have_count(1)
