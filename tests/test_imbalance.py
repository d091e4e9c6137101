"""Samplers, costs, losses and learners."""

from typing import get_args

import numpy as np
import pytest
from scipy.special import expit, logit
from sklearn.metrics import average_precision_score

from stream_icll.features.listing import Feature
from stream_icll.icll.bins import find_edges
from stream_icll.icll.layers import Layers
from stream_icll.icll.learners import make_learner
from stream_icll.imbalance.costs import Costs
from stream_icll.imbalance.losses import Focal
from stream_icll.imbalance.samplers import SAMPLERS, BalancedBatchSampler, Rows
from stream_icll.serialization import pack, unpack
from stream_icll.settings import ModelSettings, Sampler, StateSettings
from tests import streams
from tests.streams import InProcess

LEARNERS = ["trees", "logistic", "hoeffding", "forest"]
FEATURES = [Feature("number", "a"), Feature("number", "b"), Feature("category", "c", "share")]


def examples(rng, size, rate):
    fraud = rng.random(size) < rate
    features = np.column_stack([rng.normal(2 * fraud), rng.normal(fraud), rng.integers(3, size=size)])
    return Rows(features.astype(np.float32), fraud, np.ones(size), rng.lognormal(3, 1, size))


def test_every_name_that_the_settings_allow_has_a_sampler():
    assert tuple(SAMPLERS) == get_args(Sampler)


@pytest.mark.parametrize("sampler", [name for name in SAMPLERS if name != "none"])
def test_a_sampler_follows_the_current_rate(sampler):
    rng = np.random.default_rng(0)
    layers = Layers(ModelSettings(layers=False, sampler=sampler, fraud_share=0.2))
    layers.fit(examples(rng, 10_000, 0.01), FEATURES, False, rng)
    assert layers.summary()["layers"][0]["sampled_share"] == pytest.approx(0.2, abs=0.03)
    for _ in range(40):
        layers.learn(examples(rng, 500, 0.05), False, rng)
    (layer,) = layers.summary()["layers"]
    assert (layer["rare_share"], layer["sampled_share"]) == pytest.approx((0.05, 0.2), rel=0.2)


@pytest.mark.parametrize("seed", range(5))
def test_balanced_batches_hold_exactly_k_frauds_in_every_b(seed):
    rng = np.random.default_rng(seed)
    sampler = BalancedBatchSampler(share=0.3, batch_size=10)
    arrivals = [examples(rng, rng.integers(1, 60), 0.2) for _ in range(50)]
    targets = np.concatenate([sampler.resample_update(rows, np.ones(2), rng).target for rows in arrivals])
    assert len(targets) > 500
    assert set(targets.reshape(-1, 10).sum(axis=1)) == {3}


def test_rows_held_during_a_refresh_reach_the_clone():
    rng = np.random.default_rng(0)
    sampler = BalancedBatchSampler(share=0.3, batch_size=10)
    clone = sampler.clone()
    assert len(sampler.resample_update(examples(rng, 7, rate=0), np.ones(2), rng)) == 0
    assert len(clone.resample_update(examples(rng, 3, rate=1), np.ones(2), rng)) == 10


@pytest.mark.parametrize("name", ["smote", "adasyn"])
def test_synthetic_rows_lie_between_frauds_and_invent_no_category(name):
    rng = np.random.default_rng(0)
    rows = examples(rng, 2_000, 0.05)
    rows.features[::7, 1] = np.nan
    rare = rows[rows.target]
    sampler = SAMPLERS[name](share=0.2)
    sampler.fit(rows, lambda features: features[:, :1], np.array([each.is_quantity for each in FEATURES]))
    made = sampler.resample(rows, np.array([1.0, 5.0]), rng)[len(rows) :]

    assert len(made) == pytest.approx(4 * len(rare), rel=0.1)
    assert set(made.features[:, 2]) == {0, 1, 2}
    assert rare.features[:, 0].min() <= made.features[:, 0].min()
    assert not np.isin(made.features[:, 0], rare.features).all()
    leans_to_the_common_class = made.features[:, 0].mean() < rare.features[:, 0].mean() - 0.2
    assert leans_to_the_common_class == (name == "adasyn")


def layout(state):
    """The keys of plain data, with the type of each value."""
    if isinstance(state, dict):
        return {key: layout(value) for key, value in state.items()}
    if isinstance(state, list):
        return [layout(value) for value in state]
    return state.dtype.name if isinstance(state, np.ndarray) else type(state).__name__


def test_the_layers_stored_layout_is_fixed():
    rng = np.random.default_rng(0)
    layers = Layers(ModelSettings())
    layers.fit(examples(rng, 2_000, 0.05), FEATURES, False, rng)
    trees = {"feature": "int32", "threshold": "float32", "value": "float64", "mass": "float64"}
    layer = {
        "learner": {"trees": trees, "intercept": "float"},
        "adapter": {"feature": "int32", "threshold": "float32", "scales": "float64", "weights": "float64"},
        "gain": "float64",
        "recent": "float64",
        "costs": {"weight": "float", "usual_amount": "float"},
    }
    assert layout(layers.state()) == {
        "layers": [layer, layer],
        "space": {"columns": "int64", "edges": "float32", "scale": "float32"},
        "clusters": {"centroids": "float64", "mixed": "bool"},
        "typical": "float32",
        "easy_margin": "float",
    }


def test_restored_layers_carry_on_from_when_their_state_was_taken():
    rng = np.random.default_rng(0)
    settings = ModelSettings(cost="amount")
    layers = Layers(settings)
    layers.fit(examples(rng, 2_000, 0.05), FEATURES, False, rng)
    later = examples(rng, 500, 0.05)
    state = layers.state()
    layers.learn(later, True, np.random.default_rng(1))

    restored = Layers(settings)
    restored.restore(unpack(pack(state)))
    restored.learn(later, True, np.random.default_rng(1))
    assert pack(restored.state()) == pack(layers.state())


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
    gradient, hessian = loss.derivatives(np.full(33, target), margins)
    assert gradient == pytest.approx(numeric, abs=1e-7) and (hessian > 0).all()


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
        update = more.scaled(np.where(more.target, update_weight, 1))
        learner.learn(update, learner.margin(more.features), rng)
        return logit(expit(learner.margin(rows.features)).mean())

    plain = mean_margin(1, 1)
    assert mean_margin(8, 1) > plain + 0.2 and mean_margin(1, 8) > plain + 0.2


OPTIONS = [{"sampler": name} for name in SAMPLERS if name != "hard"] + [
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
    scored = streams.backtest(payments[:12_000], tmp_path, state=state, **option)[0][6_000:]
    assert scored.score.sum() == pytest.approx(scored.fraud.sum(), rel=0.25)
    with InProcess(state, **option).running() as service:
        scores = service.feed(streams.transactions(payments[12_000:14_000]))
    assert not scores[0]["warming_up"] and not service.counts["refresh_failures"]
    assert average_precision_score(payments.fraud[12_000:14_000], [each["score"] for each in scores]) > 0.3
