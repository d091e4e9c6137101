"""Acting on the scores: blocks, the hold-out, verdicts, and declines that are announced or not."""

import json
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

from stream_icll.decisions.blocking import Blocker
from stream_icll.durations import DAY, HOUR
from stream_icll.hashing import hash_ids
from stream_icll.monitor.estimates import recent_rates
from stream_icll.monitor.totals import estimated_totals
from stream_icll.monitor.view import stream_view
from stream_icll.offline.closed_loop import ClosedLoop
from stream_icll.schema.actions import Action
from stream_icll.schema.encoder import Encoder
from stream_icll.settings import AlertSettings, StateSettings
from stream_icll.simulator import ROLES
from tests import streams
from tests.rig import run
from tests.streams import InProcess

BLOCKING = AlertSettings(block_above=0.0)


@pytest.fixture(scope="module")
def month():
    return streams.payments(days=30, per_day=4_000)


@pytest.fixture(scope="module")
def backtest(month, tmp_path_factory):
    """With chargebacks alone. Returns the scored rows after the first week, and the monitor."""

    def backtest(**options):
        scored, finished = streams.backtest(
            month, tmp_path_factory.mktemp("acting"), only_fraud=True, **options
        )
        return scored[scored.time > scored.time.min() + 7 * DAY], finished.processor.monitor.snapshot()

    return backtest


@pytest.fixture(scope="module")
def watched(backtest):
    return backtest()[0]


def precision(scored):
    return average_precision_score(scored.fraud, scored.score)


def actions(secret, ids, **settings):
    blocker = Blocker(AlertSettings(**settings), Encoder(ROLES, secret), seed=0)
    return blocker.act(hash_ids(ids), np.full(len(ids), 0.9), np.ones(len(ids), bool))


def test_the_hold_out_is_a_keyed_draw_that_is_the_same_in_any_batch():
    ids = list(map(str, range(20_000)))
    action, probability = actions(b"ours", ids, block_above=0.9)
    held_out = action == Action.HOLD_OUT
    assert held_out.mean() == pytest.approx(0.05, abs=0.005)
    assert probability == pytest.approx(0.05)
    assert actions(b"ours", ids[::-7], block_above=0.9)[0].tolist() == action[::-7].tolist()
    assert (actions(b"guessed", ids, block_above=0.9)[0] == Action.HOLD_OUT)[held_out].mean() < 0.1
    assert set(actions(b"ours", ids, block_above=0.9, holdout=0.0)[0]) == {Action.BLOCK}
    assert set(actions(b"ours", ids, block_above=0.91)[0]) == {Action.REVIEW}


def test_blocking_every_alert_unlearns_nothing(backtest, watched, month):
    scored, monitor = backtest(alerts=BLOCKING)
    assert precision(scored) > precision(watched) - 0.04
    assert scored.fraud[scored.alert].mean() > watched.fraud[watched.alert].mean() - 0.1
    assert scored.score.sum() == pytest.approx(scored.fraud.sum(), rel=0.15)
    rate = estimated_totals(monitor)["fraud_rate"]
    assert rate.low < month.fraud.mean() < rate.high
    assert rate.value == pytest.approx(month.fraud.mean(), rel=0.15)
    assert not monitor.unconfirmed.spans


def test_without_a_hold_out_precision_is_unknown(backtest, watched):
    scored, monitor = backtest(alerts=AlertSettings(block_above=0.0, holdout=0.0))
    assert precision(scored) > precision(watched) - 0.1
    assert np.isnan(recent_rates(monitor)["precision"])
    assert set(estimated_totals(monitor).values()) == {None}


def test_the_labels_of_blocked_rows_change_no_score(payments, tmp_path):
    first = streams.backtest(payments, tmp_path, delay=(0.0, DAY), alerts=BLOCKING)[0]
    blocked = first.action == Action.BLOCK
    assert blocked.sum() > 100
    flipped = payments.assign(fraud=payments.fraud ^ blocked)
    assert streams.backtest(flipped, tmp_path, delay=(0.0, DAY), alerts=BLOCKING)[0].score.equals(first.score)


def test_verdicts_help_and_bias_nothing(backtest, watched, month):
    scored, monitor = backtest(review_delay=HOUR)
    assert precision(scored) > precision(watched) - 0.005
    assert scored.score.sum() == pytest.approx(scored.fraud.sum(), rel=0.1)
    assert monitor.review_delays.quantile(0.5) == pytest.approx(HOUR)
    assert monitor.delays.quantile(0.5) == pytest.approx(DAY)
    assert estimated_totals(monitor)["fraud_rate"].value == pytest.approx(month.fraud.mean(), rel=0.05)


def decline_unannounced(monkeypatch, until=np.inf):
    def follow(loop, answers, fraud, time):
        loop.stop(answers.key[answers.decisions.alert & (time < until)])

    monkeypatch.setattr(ClosedLoop, "follow", follow)


def test_unannounced_declines_are_named_and_not_learned_from(backtest, watched, monkeypatch):
    decline_unannounced(monkeypatch)
    scored, monitor = backtest(review_delay=HOUR, maturity=5 * DAY)
    (incident,) = [each for each in monitor.incidents if each.kind == "alerts_unconfirmed"]
    assert incident.end is None and "declined" in incident.summary
    assert np.isnan(recent_rates(monitor)["precision"])
    assert precision(scored) > precision(watched) - 0.1
    assert scored.fraud[scored.alert].mean() > 0.6


def test_the_incident_ends_when_alerts_are_confirmed_again(backtest, month, monkeypatch):
    until = month.time.min() + 15 * DAY
    decline_unannounced(monkeypatch, until)
    _, monitor = backtest(review_delay=HOUR)
    (incident,) = [each for each in monitor.incidents if each.kind == "alerts_unconfirmed"]
    assert monitor.unconfirmed.spans[1] == pytest.approx(until, abs=DAY) and incident.end
    assert recent_rates(monitor)["precision"] > 0.6


def test_a_flood_of_false_alerts_is_not_taken_for_declines(month, tmp_path):
    """From day 15 on, most rows that would have been frauds are legitimate, and some alerts are still confirmed."""
    exonerated = (month.time > month.time.min() + 15 * DAY) & (month.index % 8 > 0)
    rows = month.assign(fraud=month.fraud * ~exonerated)
    assert not streams.backtest(rows, tmp_path, only_fraud=True)[1].processor.monitor.unconfirmed.spans


def test_backtest_prints_the_truth_beside_its_estimates(payments, payments_file, tmp_path):
    options = ["--label-delay", "1d", "--block-above", "0.8", "--holdout", "0.2", "--review-delay", "1h"]
    figures = json.loads(
        run("backtest", payments_file, *options, "--scores", tmp_path / "s.csv", "--json").stdout
    )
    scores = pd.read_csv(tmp_path / "s.csv")
    expected = np.select([~scores.alert | scores.holdout, scores.score >= 0.8], ["allow", "block"], "review")
    assert scores.decision.tolist() == expected.tolist() and set(expected) == {"allow", "block", "review"}
    assert figures["held_out"] == scores.holdout.sum() > 0
    lost = (payments.amount * payments.fraud)[scores.holdout].sum()
    assert figures["money_lost_to_holdout"] == pytest.approx(lost)
    for name in ("fraud_rate", "recall", "money_saved"):
        beside = figures["estimates"][name]
        assert beside["low"] <= beside["truth"] <= beside["high"]
    assert "recall, true and estimated" in run("backtest", payments_file, *options).stdout


def test_the_service_blocks_holds_out_and_remembers_it(state, payments):
    alerts = AlertSettings(block_above=0.0, holdout=0.3)
    sent = streams.transactions(payments[:10_000])
    with InProcess(state, alerts=alerts).running() as service:
        service.feed(sent[:6_000], streams.labels(payments[:5_000]))
        scores = service.feed(sent[6_000:])
    kinds = Counter((each["alert"], each["decision"], each.get("holdout")) for each in scores)
    assert set(kinds) == {(False, "allow", None), (True, "block", None), (True, "allow", True)}

    # Under other settings too, a redelivery gets the decision that it got the first time.
    with InProcess(state, service.broker).running() as restarted:
        again = restarted.feed(sent[6_000:])
        assert [(each["decision"], each.get("holdout")) for each in again] == [
            (each["decision"], each.get("holdout")) for each in scores
        ]
        blocked = next(each["id"] for each in scores if each["decision"] == "block")
        restarted.feed(labels=[{"id": blocked, "outcome": "approved", "time": sent[-2]["time"] - 1}])
        totals = stream_view(restarted.service.monitor().snapshot())["totals"]
    unlabelled = service.published("scores")[5_000:10_000]
    assert totals["blocked"] == sum(each["decision"] == "block" for each in unlabelled) - 1
    assert totals["held_out"] == service.counts["held_out"]


def test_by_default_an_alert_is_a_review(tmp_path, payments):
    with InProcess(StateSettings(state_dir=tmp_path)).running() as service:
        scores = service.live(
            streams.transactions(payments[:6_000]), streams.labels(payments[:6_000]), every=DAY
        )
    assert set(zip(scores.alert, scores.decision, strict=True)) == {(False, "allow"), (True, "review")}
