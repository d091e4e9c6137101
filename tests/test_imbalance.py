"""Samplers, costs, losses and learners."""

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.metrics import average_precision_score

from stream_icll.features.featurizer import Feature
from stream_icll.icll.bins import find_edges
from stream_icll.icll.layers import Layers
from stream_icll.icll.learners import make_learner
from stream_icll.imbalance.costs import Costs
from stream_icll.imbalance.losses import Focal
from stream_icll.imbalance.samplers import Batches, Rows, Synthesiser
from stream_icll.settings import ModelSettings, StateSettings
from tests import streams
from tests.streams import InProcess

SAMPLERS = ["hard", "under", "over", "both", "smote", "adasyn", "weighted", "balanced"]
LEARNERS = ["trees", "logistic", "hoeffding", "forest"]
FEATURES = [Feature("number", "a"), Feature("number", "b"), Feature("category", "c", "share")]


def examples(rng, size, rate):
    fraud = rng.random(size) < rate
    features = np.column_stack([rng.normal(2 * fraud), rng.normal(fraud), rng.integers(3, size=size)])
    return Rows(features.astype(np.float32), fraud, np.ones(size), rng.lognormal(3, 1, size))


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_sampler_follows_the_current_rate(sampler):
    rng = np.random.default_rng(0)
    layers = Layers(ModelSettings(layers=False, sampler=sampler, fraud_share=0.2))
    layers.fit(examples(rng, 10_000, 0.01), FEATURES, rng)
    assert layers.summary()["layers"][0]["sampled_share"] == pytest.approx(0.2, abs=0.03)
    for _ in range(40):
        layers.learn(examples(rng, 500, 0.05), rng)
    (layer,) = layers.summary()["layers"]
    assert (layer["rare_share"], layer["sampled_share"]) == pytest.approx((0.05, 0.2), rel=0.2)


@pytest.mark.parametrize("seed", range(5))
def test_balanced_batches_hold_exactly_k_frauds_in_every_b(seed):
    rng, batches = np.random.default_rng(seed), Batches(rare=3, size=10)
    targets = np.concatenate(
        [batches.fill(examples(rng, rng.integers(1, 60), 0.2), rng).target for _ in range(50)]
    )
    assert len(targets) > 500 and set(targets.reshape(-1, 10).sum(axis=1)) == {3}


@pytest.mark.parametrize("adaptive", [False, True])
def test_synthetic_rows_lie_between_frauds_and_invent_no_category(adaptive):
    rng = np.random.default_rng(0)
    rows = examples(rng, 2_000, 0.05)
    rows.features[::7, 1] = np.nan
    rare, blendable = rows[rows.target], np.array([feature.is_quantity for feature in FEATURES])
    made = Synthesiser(rows, rows.features[:, :1], blendable, adaptive=adaptive).make(
        rare, rare.features[:, :1], 5, rng
    )
    assert len(made) == pytest.approx(4 * len(rare), rel=0.1) and set(made.features[:, 2]) == {0, 1, 2}
    assert (
        rare.features[:, 0].min() <= made.features[:, 0].min()
        and not np.isin(made.features[:, 0], rare.features).all()
    )
    assert (
        made.features[:, 0].mean() < rare.features[:, 0].mean() - 0.2
    ) == adaptive  # where the classes meet


def test_costs():
    rows = Rows(
        np.zeros((5, 1)),
        np.array([1, 1, 0, 0, 0], bool),
        np.array([1, 1, 2, 2, 4.0]),
        np.array([10, 30, 5, 5, 5.0]),
    )
    weights = {
        cost: Costs.fit(cost, rows, 3).apply(rows).weight.tolist() for cost in ("class", "balanced", "amount")
    }
    assert weights == {"class": [3, 3, 2, 2, 4], "balanced": [4, 4, 2, 2, 4], "amount": [0.5, 1.5, 2, 2, 4]}


@pytest.mark.parametrize("loss", [Focal(), Focal(0.25, 0.75, 2.0), Focal(0.6, 0.4, 0.5)])
@pytest.mark.parametrize("target", [False, True])
def test_the_focal_gradient_is_the_slope_of_the_loss(loss, target):
    margins = np.linspace(-8, 8, 33)
    numeric = [(loss.value(target, m + 1e-5) - loss.value(target, m - 1e-5)) / 2e-5 for m in margins]
    gradient, curvature = loss.slopes(np.full(33, target), margins)
    assert gradient == pytest.approx(numeric, abs=1e-7) and (curvature > 0).all()


def test_focal_loss_is_the_published_one():
    assert Focal(0.25, 0.75, 2.0).value(True, np.log(0.8 / 0.2)) == pytest.approx(
        -0.25 * 0.2**2 * np.log(0.8)
    )


@pytest.mark.parametrize("name", LEARNERS)
def test_a_weight_changes_every_learner(name):
    def mean_margin(fit_weight, update_weight):
        rng, learner = np.random.default_rng(0), make_learner(name, Focal(), 0)
        rows, more = examples(rng, 1_000, 0.1), examples(rng, 300, 0.1)
        learner.fit(
            rows.scaled(np.where(rows.target, fit_weight, 1)),
            find_edges(rows.features, rows.target, rng),
            "abc",
            rng,
        )
        learner.learn(more.scaled(np.where(more.target, update_weight, 1)), rng)
        return logit(expit(learner.margin(rows.features)).mean())

    plain = mean_margin(1, 1)
    assert mean_margin(8, 1) > plain + 0.2 and mean_margin(1, 8) > plain + 0.2


OPTIONS = [{"sampler": name} for name in [*SAMPLERS[1:], "none"]] + [
    {"cost": name} for name in ("balanced", "amount")
]
OPTIONS += [
    {"loss": "focal"},
    {"layer1_sampler": "smote", "layer1_loss": "focal"},
    {"layer1_learner": "logistic"},
]
OPTIONS += [{"learner": name, "layers": False, "histories": False} for name in LEARNERS[1:]]


@pytest.mark.parametrize("option", OPTIONS, ids=lambda option: "-".join(map(str, option.values())))
def test_every_option_is_calibrated_and_survives_a_restart(option, payments, tmp_path):
    state = StateSettings(state_dir=tmp_path / "state")
    scored = streams.backtest(payments[:18_000], tmp_path, state=state, **option)[0][9_000:]
    assert scored.score.sum() == pytest.approx(scored.fraud.sum(), rel=0.25)
    with InProcess(state, **option).running() as service:
        scores = service.feed(streams.transactions(payments[18_000:]))
    assert not scores[0]["warming_up"] and not service.counts["refresh_failures"]
    assert average_precision_score(payments.fraud[18_000:], [each["score"] for each in scores]) > 0.3
