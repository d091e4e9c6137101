"""The report of a backtest or a comparison, in a browser."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect
from sklearn.metrics import average_precision_score, roc_auc_score

import stream_icll
from stream_icll.errors import UserError
from stream_icll.monitor.view import stream_view
from stream_icll.settings import METHODS
from stream_icll.web.curves import LabelledScores, curves
from stream_icll.web.report import render_report, save_report
from tests.monitor.pages import MARKUP, PHONE, card, charts_drawn, figure, number, read_out


def calibrated(rows, seed=0):
    rng = np.random.default_rng(seed)
    score = rng.beta(0.02, 1, rows)
    return LabelledScores(rng.random(rows) < score, score, rng.lognormal(4, 1, rows))


def write_report(path, **content):
    defaults = {"title": "", "metrics": {}, "runs": {}, "stream": None, "review_cost": 5}
    save_report(path, render_report(**defaults | content))
    return path.as_uri()


def backtest_page(page, folder, frame):
    result = stream_icll.backtest(frame, label="fraud", entity=["card", "merchant"], label_delay="2d")
    save_report(folder / "report.html", result.report)
    page.goto((folder / "report.html").as_uri())
    return frame.assign(**result.scores[["score", "alert"]])[~result.scores.warming_up]


def test_the_report_is_one_file_that_shows_text_as_text(page, wave, tmp_path):
    requests = []
    address = write_report(
        tmp_path / "report.html",
        title=MARKUP,
        metrics={MARKUP: "0.8"},
        tables={"Ranking": [{"method": MARKUP}]},
        notes=[MARKUP],
        runs={MARKUP: calibrated(20_000), "other": calibrated(20_000, 1)},
        stream=stream_view(wave.snapshot()),
    )
    page.on("request", lambda request: requests.append(request.url))
    page.goto(address)
    for place in "h1", "#figures", "#summary td", "#summary li", "#curves", ".incident":
        expect(page.locator(place)).to_contain_text(MARKUP)
    assert (page.title(), page.locator("img").count(), requests) == (MARKUP, 0, [address])
    assert charts_drawn(page) == 8


def test_a_backtests_tiles_charts_and_threshold_agree_with_its_rows(page, payments, tmp_path):
    rows = backtest_page(page, tmp_path, payments)
    expect(page.locator("h1")).to_contain_text("Backtest of")
    expect(page.locator("#summary")).to_contain_text("--policy fbeta --beta 1. Labels came 2d late.")

    caught = rows.amount[rows.alert & (rows.fraud == 1)].sum()
    assert figure(page, "money caught") == pytest.approx(caught, abs=1)
    assert read_out(page, "Money in confirmed fraud, cumulative", "End")["Caught"] == pytest.approx(
        caught, 0.01
    )
    assert read_out(page, "Fraud rate", "End")["Confirmed"] > 0

    for position in ("30", "80"):
        page.get_by_label("Threshold", exact=True).fill(position)
        flag = page.locator("#threshold code").inner_text()
        alerts = rows[rows.score >= float(re.fullmatch(r"--policy threshold --threshold (\S+)", flag)[1])]
        shown = [
            figure(page, name, "#threshold") for name in ("Alerts", "Precision", "Recall", "Money saved")
        ]
        saved = alerts.amount @ alerts.fraud - 5 * len(alerts)
        truth = [len(alerts), alerts.fraud.mean(), alerts.fraud.sum() / rows.fraud.sum(), saved]
        assert shown == pytest.approx(truth, rel=0.005)


def test_a_history_without_amounts_gets_no_money(page, payments, tmp_path):
    backtest_page(page, tmp_path, payments[:8_000].drop(columns="amount"))
    expect(card(page, "Latest alerts").locator("tbody tr").first).to_be_visible()
    assert not re.search("money|amount", page.inner_text("body"), re.IGNORECASE)


def test_the_cursor_gives_each_curves_own_value(page, tmp_path):
    runs = {"one": calibrated(30_000), "other": calibrated(30_000, 1)}
    page.goto(write_report(tmp_path / "r.html", runs=runs))
    for title, key, diagonal in [("Calibration", "calibration", "Perfect"), ("ROC curve", "roc", "Chance")]:
        for position in (120, 300):
            card(page, title).locator(".u-over").hover(position={"x": position, "y": 50})
            names = card(page, title).locator(".u-legend .u-label").all_inner_texts()
            x, *values = map(number, card(page, title).locator(".u-legend .u-value").all_inner_texts())
            truth = {name: np.interp(x, *curves(run, 5)[key]) for name, run in runs.items()}
            assert dict(zip(names[1:], values, strict=True)) == pytest.approx(
                truth | {diagonal: x}, abs=0.005
            )


def test_every_method_looks_different_and_its_verdict_fits_a_phone(page, tmp_path):
    page.set_viewport_size(PHONE)
    ranking = [
        {"method": name, "against the best": "within noise", "interval": "0.1 to 0.9"} for name in METHODS
    ]
    runs = {name: calibrated(2_000, seed) for seed, name in enumerate(METHODS)}
    page.goto(write_report(tmp_path / "r.html", runs=runs, tables={"Ranking": ranking}))
    markers = card(page, "Precision against recall").locator(".u-marker")
    assert len(set(markers.evaluate_all("all => all.map(each => each.style.border)")) - {""}) == len(METHODS)
    verdict = page.get_by_text("within noise").first.bounding_box()
    assert verdict["x"] + verdict["width"] <= page.evaluate("document.documentElement.scrollWidth") == 390


@pytest.mark.parametrize("rows", [0, 100])
def test_a_report_without_frauds_says_so(page, tmp_path, rows):
    run = LabelledScores(np.zeros(rows, bool), np.zeros(rows), np.ones(rows))
    page.goto(write_report(tmp_path / "r.html", runs={"a": run}))
    expect(page.get_by_text("This needs both frauds and legitimate transactions.")).to_have_count(4)


def test_a_report_is_small_however_many_rows(wave, tmp_path):
    path = tmp_path / "report.html"
    write_report(path, runs={"a": calibrated(2_000_000)}, stream=stream_view(wave.snapshot()))
    assert path.stat().st_size < 170_000


def test_an_unwritable_report_is_explained(tmp_path):
    with pytest.raises(UserError, match="Cannot write the report"):
        write_report(tmp_path / "no" / "r.html")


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
