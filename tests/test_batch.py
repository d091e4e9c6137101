import runpy
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from imblearn.over_sampling import SMOTE
from imblearn.under_sampling import RandomUnderSampler
from scipy.spatial.distance import cdist
from sklearn.datasets import make_classification
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.utils.estimator_checks import check_estimator

from stream_icll import ICLLClassifier
from stream_icll.icll.clustering import Clusters, ward_clusters

FOREST = RandomForestClassifier(5)


def imbalanced(rows=600):
    return make_classification(rows, 5, weights=[0.9], random_state=0)


def logistic(**options):
    return ICLLClassifier(LogisticRegression(), LogisticRegression(), **options)


@pytest.mark.parametrize("seed", range(5))
def test_tied_distances_never_part_identical_rows(seed):
    points = np.random.default_rng(seed).integers(0, 4, (500, 3))
    cluster = ward_clusters(points)
    assert len(np.unique(np.column_stack([points, cluster]), axis=0)) == len(np.unique(points, axis=0))
    assert cluster.max() > 0


def test_clustering_leaves_its_input_alone():
    points = np.asfortranarray(imbalanced()[0])
    ward_clusters(points)
    assert np.array_equal(points, imbalanced()[0])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("seed", range(4))
def test_rows_are_placed_by_their_nearest_centroid(seed, dtype):
    rng = np.random.default_rng(seed)
    points, rare = rng.normal(size=(1_000, seed + 1)).astype(dtype), rng.random(300) < 0.05
    clusters, cluster = Clusters.fit(points[:300], rare), ward_clusters(points[:300])
    for k, centroid in enumerate(clusters.centroids):
        assert centroid == pytest.approx(points[:300][cluster == k].mean(axis=0), abs=1e-5)
        assert clusters.mixed[k] == rare[cluster == k].any()
    nearest = cdist(points, clusters.centroids).argmin(axis=1)
    assert np.array_equal(clusters.borderline(points), clusters.mixed[nearest])


@pytest.mark.parametrize("rare", [False, True])
@pytest.mark.parametrize("rows", [1, 2, 50])
def test_identical_rows_are_one_cluster(rows, rare):
    clusters = Clusters.fit(np.full((rows, 3), 0.1, np.float32), np.full(rows, rare))
    assert clusters.mixed.tolist() == [rare]
    assert clusters.borderline(np.eye(3, dtype=np.float32)).tolist() == [rare] * 3


def test_passes_scikit_learns_checks():
    forest = RandomForestClassifier(20)
    check_estimator(ICLLClassifier(forest, forest), on_skip=None)


def test_answers_are_the_products_of_the_layers():
    X, y = imbalanced()
    model = logistic().fit(X, y)
    first = LogisticRegression().fit(X, model.borderline_)
    second = LogisticRegression().fit(X[model.borderline_], y[model.borderline_])
    assert model.predict_proba(X)[:, 1] == pytest.approx(
        first.predict_proba(X)[:, 1] * second.predict_proba(X)[:, 1]
    )
    assert np.array_equal(model.predict(X), first.predict(X) * second.predict(X))


@pytest.mark.parametrize("names", [("ok", "fraud"), (1, 0), (-1, 7), (False, True)])
def test_the_rarer_label_is_the_minority_whatever_its_name(names):
    X, y = imbalanced()
    names = np.array(names)
    plain, named = logistic().fit(X, y), logistic().fit(X, names[y])
    assert named.minority_class_ == names[1]
    assert np.array_equal(named.predict(X), names[plain.predict(X)])
    assert np.array_equal(named.predict_proba(X), plain.predict_proba(X)[:, names.argsort()])


def test_layer_1_decides_when_no_cluster_holds_both_classes():
    X, y = imbalanced()
    X[y == 1] += 100
    model = logistic(sampler_l2=SMOTE()).fit(X, y)
    assert np.array_equal(model.borderline_, y)
    assert np.array_equal(model.predict(X), y)
    assert model.predict_proba(X) == pytest.approx(model.model_l1_.predict_proba(X))


def test_layer_2_decides_when_every_row_is_borderline():
    X, y = np.tile(np.arange(40.0), 3)[:, None], np.arange(120) < 40  # each value has both labels
    model = logistic(sampler_l1=SMOTE()).fit(X, y)
    assert model.borderline_.all()
    assert model.predict_proba(X) == pytest.approx(LogisticRegression().fit(X, y).predict_proba(X))


@pytest.mark.parametrize("sampler", [SMOTE(), RandomUnderSampler()])
@pytest.mark.parametrize("layer", [1, 2])
def test_a_sampler_balances_only_its_own_layer(layer, sampler):
    model = ICLLClassifier(DummyClassifier(), DummyClassifier(), **{f"sampler_l{layer}": sampler}).fit(
        *imbalanced()
    )
    balanced = [fitted.class_prior_[1] == 0.5 for fitted in (model.model_l1_, model.model_l2_)]
    assert balanced == [layer == 1, layer == 2]


def test_a_samplers_refusal_names_the_layer():
    X, _ = imbalanced()
    with pytest.raises(ValueError, match="Layer 2 has 3 positive rows"):
        logistic(sampler_l2=SMOTE()).fit(X, np.arange(len(X)) < 3)


@pytest.mark.parametrize("limit", [2, 200])
def test_sampling_is_seeded_and_keeps_every_minority_row(limit):
    X, y = imbalanced(3_000)
    model, twin = (ICLLClassifier(FOREST, FOREST, max_cluster_rows=limit, random_state=1) for _ in range(2))
    scores = model.fit(X[:2_000], y[:2_000]).predict_proba(X[2_000:])[:, 1]
    assert model.borderline_[y[:2_000] == 1].all()
    assert model.n_clusters_ < limit
    assert roc_auc_score(y[2_000:], scores) > 0.85
    assert np.array_equal(twin.fit(X[:2_000], y[:2_000]).predict_proba(X[2_000:])[:, 1], scores)


def test_memory_is_linear_in_the_rows_beyond_the_sample():
    X, y = imbalanced(200_000)
    model = ICLLClassifier(DummyClassifier(), DummyClassifier(), max_cluster_rows=2_000, random_state=0)
    model.fit(X, y)  # compiles
    tracemalloc.start()
    model.fit(X, y)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 10 * X.nbytes


def test_the_example_takes_text_and_gaps(tmp_path):
    pytest.importorskip("matplotlib").use("agg")
    X, y = imbalanced(300)
    X[::7, 0] = np.nan
    table = pd.DataFrame(X).assign(label=np.where(y, "bad", "good"), shop=["a", "b", None] * 100)
    table.to_csv(tmp_path / "rows.csv", index=False)
    main = runpy.run_path(str(Path(__file__).parents[1] / "examples/icll_vs_smote.py"))["main"]
    arguments = [str(tmp_path / "rows.csv"), "--seeds", "1", "--plot", str(tmp_path / "roc.png")]

    assert "--target must name" in CliRunner().invoke(main, [*arguments, "--target", "0"]).output
    output = CliRunner().invoke(main, [*arguments, "--target", "label"], catch_exceptions=False).output
    assert [float(line.split()[3]) > 0.8 for line in output.splitlines() if "ROC AUC" in line] == [True, True]
    assert (tmp_path / "roc.png").read_bytes().startswith(b"\x89PNG")
