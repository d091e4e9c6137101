"""What the detector learns from a stream, and when."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

from stream_icll.decisions.blocking import Blocker
from stream_icll.decisions.policy import Policy
from stream_icll.decisions.wording import topic
from stream_icll.durations import DAY
from stream_icll.model import model
from stream_icll.model.delays import Delays
from stream_icll.model.examples import Scores
from stream_icll.offline.metrics import ranking_metrics
from stream_icll.settings import AlertSettings, Roles, StateSettings
from stream_icll.simulator import ROLES, START
from tests.streams import InProcess, backtest, labels, transactions

BARE = Roles(time=("time",), time_unit="s", label="fraud")


def later(scored, days=6):
    return scored[scored.time >= scored.time.min() + days * DAY]


def precision(scored):
    return average_precision_score(scored.fraud, scored.score)


@pytest.fixture(scope="module")
def scored(payments, tmp_path_factory):
    return backtest(payments, tmp_path_factory.mktemp("scored"))[0]


def test_it_catches_fraud_with_scores_that_are_probabilities(scored):
    scored = later(scored)
    assert precision(scored) > 0.8
    assert scored.score.sum() == pytest.approx(scored.fraud.sum(), rel=0.15)
    assert scored.fraud[scored.alert].mean() > 0.7


def test_it_raises_no_alert_while_warming_up(scored):
    assert (
        scored.warming_up.iloc[0]
        and scored.warming_up.is_monotonic_decreasing
        and not scored.warming_up.iloc[-1]
    )
    assert not scored.alert[scored.warming_up].any()


def test_a_seed_fixes_the_scores(payments, scored, tmp_path):
    assert backtest(payments, tmp_path)[0].score.equals(scored.score)
    assert not backtest(payments, tmp_path, seed=1)[0].score.equals(scored.score)


@pytest.mark.parametrize(
    ("delay", "only_fraud", "day"),
    [((DAY, DAY), False, 7.3), ((DAY, 4 * DAY), True, 9.6), ((0.0, 0.0), False, 5.5)],
)
def test_no_score_depends_on_a_label_from_its_future(payments, tmp_path, delay, only_fraud, day):
    cut = START + day * DAY
    flipped = payments.assign(fraud=payments.fraud ^ (payments.time >= cut))
    one, other = (
        backtest(f, tmp_path, ROLES, delay, only_fraud, maturity=2 * DAY)[0] for f in (payments, flipped)
    )
    before = payments.time <= cut + delay[0]
    assert one.score[before].equals(other.score[before]) and one.alert[before].equals(other.alert[before])
    assert not one.score[~before].equals(other.score[~before])


def test_chargebacks_alone_teach_it_long_before_anything_matures(payments, scored, tmp_path):
    alone, run = backtest(payments, tmp_path, delay=(0.1 * DAY, 2 * DAY), only_fraud=True)
    assert run.counts["matured"] == 0
    assert precision(later(alone)) > precision(later(scored)) - 0.05
    assert later(alone).score.sum() == pytest.approx(later(alone).fraud.sum(), rel=0.15)


def test_delays_are_estimated_although_the_long_ones_are_mostly_still_to_come():
    rng = np.random.default_rng(0)
    age, delay = rng.uniform(0, 40, 20_000), rng.uniform(0, 30, 20_000)
    seen = delay <= age
    assert np.mean(delay[seen] < 15) > 0.62
    assert Delays.estimate(delay[seen], age[seen]).reported(np.array([15.0])) == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(
    ("x", "fraud"),
    [
        pytest.param(np.arange(3_000) % 17, np.arange(3_000) == 2_999, id="no fraud until the end"),
        pytest.param(np.arange(3_000) % 17, np.ones(3_000), id="only fraud"),
        pytest.param(np.ones(3_000), np.arange(3_000) % 50 == 0, id="identical rows"),
        pytest.param(np.full(3_000, np.nan), np.arange(3_000) % 50 == 0, id="all missing"),
        pytest.param(np.random.default_rng(0).random(3_000), np.arange(3_000) % 2, id="all borderline"),
        pytest.param(np.arange(3_000) % 50 == 0, np.arange(3_000) % 50 == 0, id="no mixed cluster"),
    ],
)
def test_degenerate_streams_get_sound_scores(x, fraud, tmp_path, monkeypatch):
    monkeypatch.setattr("stream_icll.files.FileHistory.refuse_leaks", lambda self: None)
    frame = pd.DataFrame({"time": np.arange(3_000) * 60, "x": x * 1.0, "fraud": fraud.astype(int)})
    scored, run = backtest(frame, tmp_path, BARE, (600.0, 600.0))
    assert scored.score.between(0, 1).all() and not run.counts["refresh_failures"]
    if not fraud[:-1].any():
        assert scored.warming_up.all()
    elif not fraud.all():
        assert scored.score[2_000:].mean() == pytest.approx(fraud.mean(), rel=0.5)


def test_id_label_and_time_are_never_features(payments, tmp_path):
    run = backtest(payments[:500], tmp_path, replace(ROLES, ignore=("country",)))[1]
    subjects = {feature.subject for feature in run.processor.detector.featurizer.features}
    assert subjects == {
        "hour",
        "weekday",
        "card",
        "merchant",
        "card and merchant",
        "amount",
        "category",
        "channel",
    }


def test_a_repeated_id_is_learned_from_as_the_service_would(payments, tmp_path, monkeypatch):
    monkeypatch.setattr("stream_icll.files.reader.CHUNK_ROWS", 500)
    copy = payments[499:500].assign(fraud=1)
    rows = pd.concat([payments[:499], copy.assign(fraud=0), copy, payments[500:3_000]])
    in_memory = backtest(rows, tmp_path)[0]
    stored = backtest(rows, tmp_path, state=StateSettings(state_dir=tmp_path / "state", hash_key="k"))[1]
    assert in_memory.score.iloc[499] == in_memory.score.iloc[500]
    assert stored.counts["redelivered"] == 1


def test_the_window_and_the_histories_are_bounded(payments, tmp_path):
    limit = 20_000
    rows = payments.assign(session=payments.id, device=payments.id)  # two new entities in every row
    roles = replace(ROLES, entity=(*ROLES.entity, "session", "device"))
    scored, run = backtest(rows, tmp_path, roles, window=1_000, max_entities=limit)
    detector = run.processor.detector
    assert len(detector.model.window.rows) <= 1_000
    assert limit / 2 < detector.featurizer.entities.histories.table.size <= limit < 2 * len(rows)
    assert limit < detector.featurizer.categories.table.size <= 2 * limit
    assert later(scored).score.sum() == pytest.approx(later(scored).fraud.sum(), rel=0.25)


@pytest.mark.parametrize("settings", [{}, {"layers": False}, {"learner": "logistic", "cost": "amount"}])
def test_a_contribution_is_what_a_typical_value_would_take_off(payments, tmp_path, settings):
    fitted = backtest(payments[:4_000], tmp_path, **settings)[1].processor.detector.model
    layers, rows = fitted.fit.layers, fitted.window.rows[fitted.window.rows.status == 1][:5]
    contributions = layers.contributions(rows.features, rows.amount)
    for at, typical in enumerate(layers.typical):
        altered = rows.features.copy()
        altered[:, at] = typical
        before, after = (layers.odds(each, rows.amount).margin for each in (rows.features, altered))
        assert contributions[:, at] == pytest.approx(before - after, abs=1e-6)
    assert contributions.max() > 0.1


def test_no_two_reasons_are_on_one_topic(payments, tmp_path):
    with InProcess(StateSettings(state_dir=tmp_path)).running() as service:
        scores = service.feed(transactions(payments[:8_000]), labels(payments[:8_000]))
    topics = {feature.name: topic(feature) for feature in service.detector.featurizer.features}
    assert topics["card.ratio"] == topics["card.deviation"] != topics["card.count_day"]
    assert {
        len({topics[each["feature"]] for each in score["reasons"]}) for score in scores if score["alert"]
    } == {3}


def test_a_failed_refresh_leaves_the_old_model_serving(payments, tmp_path, monkeypatch):
    def refit(layers, examples, weight, features, seed, *rest, real=model.refit):
        if seed[1] >= 4:
            raise MemoryError
        return real(layers, examples, weight, features, seed, *rest)

    monkeypatch.setattr(model, "refit", refit)
    scored, run = backtest(payments, tmp_path)
    assert scored.version.max() == 4 and run.counts["refresh_failures"] > 1
    assert precision(later(scored)) > 0.6


@pytest.mark.parametrize("budget", [0.005, 0.05])
def test_a_budget_is_held(payments, tmp_path, budget):
    scored = backtest(payments, tmp_path, alerts=AlertSettings(policy="budget", budget=budget))[0]
    assert scored.alert[~scored.warming_up].mean() == pytest.approx(budget, rel=0.1)


def test_a_batch_above_all_earlier_scores_does_not_use_a_budget_up():
    alerts = AlertSettings(policy="budget", budget=0.02)
    policy = Policy(alerts, Blocker(alerts, encoder=None, seed=0))
    rng = np.random.default_rng(0)
    alerted = []
    for level in (0.0, 0.5, 0.5, 0.5, 0.5, 0.5):
        key = rng.integers(2**63, size=1_000).astype(np.uint64)
        scores = SimpleNamespace(score=level + rng.random(1_000) / 10, warming_up=np.zeros(1_000, bool))
        decisions = policy.decide(key, scores, np.ones(1_000))
        policy.record(key, scores, decisions)
        alerted.append(decisions.alert.sum())
    assert max(alerted) < 70 and sum(alerted[2:]) > 40


def test_fixed_and_cost_policies(payments, tmp_path):
    fixed = later(backtest(payments, tmp_path, alerts=AlertSettings(policy="threshold", threshold=0.2))[0])
    assert fixed.alert.equals(fixed.score >= 0.2)
    cost = later(backtest(payments, tmp_path, alerts=AlertSettings(policy="cost", review_cost=8))[0])
    assert cost.alert.equals(cost.score * cost.amount >= 8)


def test_a_higher_beta_buys_recall(payments, scored, tmp_path):
    eager = backtest(payments, tmp_path, alerts=AlertSettings(beta=4))[0]
    assert (eager.alert & eager.fraud).sum() > (scored.alert & scored.fraud).sum()


@pytest.mark.parametrize("seed", range(5))
def test_figures_agree_with_scikit_learn_even_on_ties(seed):
    rng = np.random.default_rng(seed)
    fraud = rng.random(500) < 0.1
    score = (rng.random(500) + 0.3 * fraud).round(1)
    assert ranking_metrics(fraud, score) == pytest.approx(
        (average_precision_score(fraud, score), roc_auc_score(fraud, score))
    )


def test_the_cost_policy_alerts_on_refunds_and_goes_by_the_score_without_an_amount():
    settings = AlertSettings(policy="cost")
    policy = Policy(settings, Blocker(settings, None, 0))
    score = np.array([0.9, 0.9, 0.01, 0.01])
    scores = Scores(score, score, score, score, score, np.zeros(4), np.zeros(4, bool))
    decisions = policy.decide(np.arange(4, dtype=np.uint64), scores, np.array([-50, np.nan, -50, np.nan]))
    assert decisions.alert.tolist() == [True, True, False, False]
