"""Scores without labels, new patterns, and the deep trees."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import average_precision_score

from stream_icll.durations import DAY
from stream_icll.features.listing import Feature
from stream_icll.icll.adapter import Adapter
from stream_icll.icll.bins import find_edges
from stream_icll.icll.deep import DeepTrees
from stream_icll.imbalance.samplers import Rows
from stream_icll.model import blend
from stream_icll.model.blend import Blend
from stream_icll.schema.actions import Action
from stream_icll.serialization import pack, unpack
from stream_icll.settings import AlertSettings, StateSettings
from tests import streams
from tests.streams import InProcess, backtest

NEVER = (100 * DAY, 100 * DAY)


def test_before_any_label_unusual_rows_rank_first_and_a_budget_reviews_them(payments, tmp_path):
    alerts = AlertSettings(policy="budget", budget=0.02, block_above=0)
    scored = backtest(payments, tmp_path, delay=NEVER, alerts=alerts)[0][2_000:]
    assert scored.warming_up.all() and set(scored.action) == {Action.ALLOW, Action.REVIEW}
    assert scored.alert.mean() == pytest.approx(0.02, rel=0.1)
    assert scored.fraud[scored.alert].mean() > 3 * scored.fraud.mean()


@pytest.mark.parametrize("trained", [True, False])
def test_a_burst_on_one_card_stands_out_without_its_labels(payments, tmp_path, trained):
    rows = payments[:8_000]
    last = streams.transactions(rows[rows.fraud == 0][-1:])[0] | {"amount": 1.0, "category": "grocery"}
    burst = [last | {"id": f"b{at}", "time": last["time"] + 60 + at / 10} for at in range(5_000)]
    alerts = AlertSettings(block_above=0.9)
    with InProcess(StateSettings(state_dir=tmp_path), alerts=alerts).running() as service:
        service.live(streams.transactions(rows), streams.labels(rows) if trained else [], every=streams.DAY)
        scores = pd.DataFrame(service.feed(burst))
    assert (scores.score > 0.8).mean() > 0.97
    if trained:
        assert scores.alert.mean() > 0.97
        assert "payments in the last hour" in scores.reasons.iloc[-1][0]["text"]
    assert service.detector.model.window.sampling_rates[0] == 1


def test_the_adapter_lasts_and_learns_a_pattern_but_not_a_single_miss():
    rng = np.random.default_rng(0)
    names = [Feature("number", f"v{at}") for at in range(20)]

    def rows(count, fraud, extreme=0):
        features = rng.normal(size=(count, 20)).astype("f4")
        features[:, :extreme] = -4
        return Rows(features, np.full(count, fraud), np.ones(count), np.ones(count))

    def lift(adapter, extreme):
        return np.median(adapter.trees.margin(rows(200, False, extreme).features))

    adapter = Adapter()
    adapter.fit(rows(5_000, False), names, False, rng)
    for _ in range(4):
        adapter.learn(rows(1, True, extreme=3), np.full(1, -8.0), rng)
    assert lift(adapter, 3) > 5 and lift(adapter, 0) == 0

    refreshed = adapter.clone()
    refreshed.fit(rows(5_000, False), names, True, rng)
    restarted = Adapter()
    restarted.restore(unpack(pack(refreshed.state())))
    assert 3 < lift(refreshed, 3) == pytest.approx(lift(restarted, 3))
    restarted.learn(rows(200, False, extreme=3), np.full(200, -3.0), rng)
    assert lift(restarted, 3) < 2


def test_updates_between_refreshes_catch_a_new_pattern_sooner(tmp_path):
    rows = streams.payments(days=23, per_day=3_000, wave=(20, 99))
    new = (rows.fraud == 1) & (rows.amount < 3) & (rows.time > rows.time.min() + 21 * DAY)

    def early_scores(incremental):
        return backtest(rows, tmp_path, incremental=incremental)[0].score[new][:30].sum()

    assert early_scores(True) > 1.2 * early_scores(False)


def interacting(count, rng):
    features = rng.random((count, 6)).astype("f4")
    features[rng.random(count) < 0.3, 2] = np.nan
    fraud = ((features[:, 0] > 0.8) & np.isnan(features[:, 2])) | (np.abs(features[:, 1] - 0.5) < 0.03)
    return Rows(features, fraud, np.where(fraud, 1.0, 4.0), np.ones(count))


def test_deep_trees_find_interactions_stay_bounded_and_are_plain_data(monkeypatch):
    monkeypatch.setattr("stream_icll.icll.deep.GENERATIONS", 2)
    rng = np.random.default_rng(0)
    trees = DeepTrees.empty()
    for _ in range(3):
        rows = interacting(3_000, rng)
        trees = trees.grown(rows, find_edges(rows.features, rows.target, rng), rng)
    rows = interacting(3_000, rng)
    margin = DeepTrees.from_state(unpack(pack(trees.state()))).margin(rows.features)
    assert len(trees.roots) == 80
    assert average_precision_score(rows.target, margin) > 0.97


@pytest.mark.parametrize("true_say", [0, 0.5, 1])
def test_the_deep_trees_get_the_say_that_their_earlier_scores_earned(true_say):
    rng = np.random.default_rng(0)
    margin, dissent = rng.normal(-3, 1.5, 30_000), rng.normal(0, 1, 30_000)
    fraud = rng.random(30_000) < expit(margin + true_say * dissent)
    judged = Blend(DeepTrees.empty()).judged(margin, dissent, fraud, np.ones(30_000), labels=5_000)
    assert judged.say == pytest.approx(true_say, abs=0.08)
    assert (judged.trees is None, judged.due_at) == ((False, 0) if true_say else (True, 15_000))


def test_a_service_with_deep_trees_restarts_to_the_same_scores(payments, tmp_path, monkeypatch):
    monkeypatch.setattr(blend, "LEAST_FRAUDS", 50)
    monkeypatch.setattr(blend, "LEAST_MISSED_SHARE", 0)
    state = StateSettings(state_dir=tmp_path / "state")
    model = backtest(payments[:12_000], tmp_path, state=state)[1].processor.detector.model
    rows = model.window.rows
    assert model.fit.blend.trees and np.isfinite(rows.dissent).any()
    with InProcess(state).running() as service:
        scores = [each.score(rows.features, rows.amount)[0] for each in (model, service.detector.model)]
    assert scores[0].tolist() == scores[1].tolist()
    assert model.score(rows.features[0], 1.0)[0] == pytest.approx(scores[0][0])
