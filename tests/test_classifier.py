import pickle

import numpy as np
import pytest
from river import checks, linear_model, naive_bayes, preprocessing, tree
from sklearn.metrics import average_precision_score

from stream_icll import StreamingICLL


@pytest.fixture(scope="module")
def table(payments):
    X = payments[["amount", "category", "country", "channel"]][:8_000].copy()
    X.loc[::9, "amount"], X.loc[::11, "country"] = np.nan, None
    return X, payments.fraud[:8_000] == 1


def test_it_is_a_river_classifier():
    assert len(list(checks.yield_checks(StreamingICLL()))) > 30
    checks.check_estimator(StreamingICLL())


@pytest.mark.parametrize(
    "layers",
    [
        (),
        (tree.HoeffdingTreeClassifier(), preprocessing.StandardScaler() | linear_model.LogisticRegression()),
        (naive_bayes.GaussianNB(), "trees"),
    ],
)
def test_it_learns_from_numbers_text_and_gaps_with_any_layers(table, layers):
    (X, y), model, scores = table, StreamingICLL(*layers), []
    assert model.warming_up
    for x, fraud in zip(X.to_dict("records"), y, strict=True):
        scores.append(model.predict_proba_one(x)[True])
        model.learn_one(x, fraud)
    assert not model.warming_up and average_precision_score(y[4_000:], scores[4_000:]) > (
        0.3 if layers else 0.5
    )


def test_batches_rows_and_a_pickled_copy_agree(table):
    (X, y), one, many = table, StreamingICLL(), StreamingICLL()
    for x, fraud in zip(X[:4_000].to_dict("records"), y, strict=False):
        one.learn_one(x, fraud)
    many.learn_many(X[:4_000], y[:4_000])
    copy = pickle.loads(pickle.dumps(many))
    for model in (one, many, copy):
        model.learn_many(X[4_000:], y[4_000:])
    by_row = [one.predict_proba_one(x)[True] for x in X[:200].to_dict("records")]
    assert many.predict_proba_many(X[:200])[True].tolist() == pytest.approx(by_row)
    assert copy.predict_proba_many(X[:200])[True].tolist() == pytest.approx(by_row)


def test_one_label_moves_the_next_prediction(table):
    model, odd = StreamingICLL(), {"amount": 3_000.0, "category": "fuel"}
    model.learn_many(*table)
    before = model.predict_proba_one(odd)[True]
    model.learn_one(odd, True)
    assert model.predict_proba_one(odd)[True] > before


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="sampler must be one of"):
        StreamingICLL(sampler="smot")
    with pytest.raises(ValueError, match="needs a river classifier"):
        StreamingICLL("tres")
    with pytest.raises(ValueError, match="True or False"):
        StreamingICLL().learn_one({"a": 1}, "fraud")
