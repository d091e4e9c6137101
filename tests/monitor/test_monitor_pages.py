import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from monitor_streams import Stream, alert, between, days, model
from playwright.sync_api import expect, sync_playwright
from sklearn.metrics import average_precision_score, roc_auc_score

from stream_icll.errors import UserError
from stream_icll.monitor.monitor import Monitor
from stream_icll.monitor.service_metrics import ServiceMetrics
from stream_icll.web.curves import LabelledScores, curves
from stream_icll.web.report import render_report, save_report
from stream_icll.web.server import serve_http

MARKUP = "</script><!--<img src=x onerror=alert(1)>$title&amp;"
PAINTED = """canvas => {
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    return data.some((red, i) => i % 4 == 0 && data[i + 3] > 200 && Math.abs(red - data[i + 2]) > 80);
}"""


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def page(browser):
    """Fails its test on a script error, or on anything that the content security policy blocks."""
    page = browser.new_page()
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda line: "ERR_CONNECTION" in line.text or errors.append(line.text))
    yield page
    page.close()
    assert not errors


@pytest.fixture(scope="module")
def wave():
    time = days(14)
    stream = Stream.of(time + 1.7e9, np.where(between(time, 12), 0.02, 0.005), recall=0.8)
    stream.inputs = {MARKUP: stream.amount * (1 + 9 * between(time, 12))}
    monitor, _ = stream.watch()
    monitor.note_alerts([alert(MARKUP, MARKUP, monitor.now)])
    monitor.note_model(model(monitor.now))
    return monitor


def calibrated(rows, seed=0):
    rng = np.random.default_rng(seed)
    score = rng.beta(0.02, 1, rows)
    return LabelledScores(rng.random(rows) < score, score, rng.lognormal(4, 1, rows))


def write_report(path, **content):
    save_report(path, render_report(**content))


def charts_drawn(page):
    return sum(canvas.evaluate(PAINTED) for canvas in page.locator("canvas:visible").all())


def test_the_dashboard_goes_from_empty_to_a_wave_to_unreachable(page, wave):
    service = SimpleNamespace(now=0, monitor=Monitor())
    service_metrics = ServiceMetrics(clock=lambda: service.now)
    verdicts = page.locator("#verdicts .value")
    with serve_http("127.0.0.1:0", lambda: service.monitor, service_metrics) as url:
        page.goto(url)
        expect(verdicts).to_have_text(["Starting", "Not known yet", "Warming up"])
        expect(page.locator(".empty:visible")).to_have_count(10)
        assert not any(word in page.inner_text("body") for word in ("NaN", "null", "undefined"))

        service.monitor = wave
        for _ in range(4):
            service.now += 2
            service_metrics.step(1_000, 0.01)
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
        page.set_viewport_size({"width": 390, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == 390
    expect(verdicts).to_have_text(["Not answering"])


def test_the_dashboard_shows_a_first_transaction_with_a_plain_time(page):
    monitor, _ = Stream.of(np.array([90_000.0]), 0).watch()
    monitor.note_alerts([alert() | {"amount": None, "layer1": None, "reasons": []}])
    monitor.note_model(model() | {"clusters": 0, "layers": model()["layers"][1:]})
    with serve_http("127.0.0.1:0", lambda: monitor, ServiceMetrics()) as url:
        page.goto(url)
        expect(page.locator("#clock")).to_contain_text("up to day 1 01:00")
        expect(page.locator(".layer")).to_contain_text("fraud against legitimate")
        assert "NaN" not in page.inner_text("body")


def test_beyond_loopback_the_dashboard_asks_for_the_token(page, wave):
    with serve_http("0.0.0.0:0", lambda: wave, ServiceMetrics(), token="right") as url:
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
        expect(page.locator("#locked")).to_be_hidden()


def test_the_report_is_one_file_that_shows_text_as_text(page, wave, tmp_path):
    path = tmp_path / "report.html"
    requests = []
    runs = {MARKUP: calibrated(20_000), "other": calibrated(20_000, 1)}
    text = {
        "title": MARKUP,
        "metrics": {MARKUP: "0.8"},
        "tables": {"Ranking": [{"method": MARKUP}]},
        "notes": [MARKUP],
    }
    write_report(path, runs=runs, monitor=wave, review_cost=5, **text)
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    for place in "h1", "#figures", "#summary td", "#summary li", "#curves", ".incident":
        expect(page.locator(place)).to_contain_text(MARKUP)
    assert (page.title(), page.locator("img").count(), requests) == (MARKUP, 0, [path.as_uri()])
    assert charts_drawn(page) == 8


@pytest.mark.parametrize("rows", [0, 100])
def test_a_report_without_frauds_says_so(page, tmp_path, rows):
    run = LabelledScores(np.zeros(rows, bool), np.zeros(rows), np.ones(rows))
    write_report(tmp_path / "r.html", title="", metrics={}, runs={"a": run}, monitor=None, review_cost=5)
    page.goto((tmp_path / "r.html").as_uri())
    expect(page.get_by_text("This needs both frauds and legitimate transactions.")).to_have_count(4)


def test_a_report_is_small_however_many_rows(wave, tmp_path):
    path = tmp_path / "report.html"
    write_report(path, title="", metrics={}, runs={"a": calibrated(2_000_000)}, monitor=wave, review_cost=5)
    assert path.stat().st_size < 150_000


def test_an_unwritable_report_is_explained(tmp_path):
    with pytest.raises(UserError, match="Cannot write the report"):
        write_report(tmp_path / "no" / "r.html", title="", metrics={}, runs={}, monitor=None, review_cost=5)


@pytest.mark.parametrize("seed", range(3))
def test_curves_agree_with_the_rows(seed):
    run = calibrated(100_000, seed)
    run.score = run.score.round(2 + 3 * seed)
    drawn = curves(run, review_cost=5)
    (recall, precision), (false, true) = drawn["pr"], drawn["roc"]
    average_precision = np.diff(recall, prepend=0) @ precision
    assert average_precision == pytest.approx(average_precision_score(run.fraud, run.score), abs=0.005)
    assert np.trapezoid(true, false) == pytest.approx(roc_auc_score(run.fraud, run.score), abs=0.002)
    assert drawn["calibration"][1] == pytest.approx(drawn["calibration"][0], abs=0.08)
    for threshold, saved in zip(*drawn["money"], strict=True):
        alerted = run.score >= threshold
        assert saved == pytest.approx(run.amount[alerted & run.fraud].sum() - 5 * alerted.sum())
