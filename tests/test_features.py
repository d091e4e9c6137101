import re

import numpy as np
import pytest

from stream_icll.decisions.wording import describe
from stream_icll.durations import DAY
from stream_icll.features.entities import EntityFeatures
from stream_icll.features.histories import FEATURES, EntityLabels, Histories
from stream_icll.features.listing import Feature
from stream_icll.hashtable import HashTable


def labels(*rows):
    """Each row is: first_row, fraud, clean, day. All are on entity 1."""
    first_row, fraud, clean, day = np.array(rows, float).reshape(-1, 4).T
    ones = np.ones(len(rows))
    entities = np.ones((len(rows), 1), np.uint64)
    return EntityLabels(
        first_row.astype("i4"),
        fraud.astype("i1"),
        clean.astype("i1"),
        day * DAY,
        ones,
        ones.astype("f4"),
        entities,
    )


def features(days, amounts, *told):
    entities = np.ones((len(days), 1), np.uint64)
    found, _ = Histories(100).advance(
        entities, entities[:, :0], np.array(days, float) * DAY, np.array(amounts, float), labels(*told)
    )
    return dict(zip(FEATURES, found[:, 0].T.tolist(), strict=True))


def test_velocity_and_spend():
    found = features([0, 1, 2, 3, 4], [10, 10, 10, 10, 50])
    assert found["idle"] == [np.inf, *[DAY] * 4] and found["ratio"][1:] == [1, 1, 1, 5]
    assert found["count_day"][-1] == pytest.approx(np.exp(-np.arange(5)).sum())


def test_one_absurd_amount_does_not_become_the_usual():
    assert features(range(12), [10] * 10 + [9e11, 10])["usual"][-1] < 11


def test_a_label_shows_from_its_row_on_and_a_reversal_takes_it_back():
    found = features(range(5), [10] * 5, (2, 1, 0, 0), (4, -1, 1, 0))
    assert found["fraud_run"] == [0, 0, 1, 1, 0] and found["since_fraud"] == [
        np.inf,
        np.inf,
        2 * DAY,
        3 * DAY,
        np.inf,
    ]
    assert found["fraud_rate"][-1] == pytest.approx(0, abs=1e-9)


def told_of(days, amounts, changes):
    """The features of a last row, after these changes: each a row's position, and +1 or -1 for fraud and for clean."""
    at, fraud, clean = np.array(changes, int).reshape(-1, 3).T
    told = labels(*zip(np.full(len(at), len(days)), fraud, clean, np.array(days)[at], strict=True))
    told.amount = np.array(amounts, float)[at]
    histories = Histories(100)
    time = np.array([*days, days[-1] + 1], float) * DAY
    entities = np.ones((len(time), 1), np.uint64)
    found, _ = histories.advance(entities, entities[:, :0], time, np.array([*amounts, 10.0]), told)
    return dict(zip(FEATURES, found[-1, 0].tolist(), strict=True))


def test_a_reversed_fraud_leaves_the_earlier_one_as_it_was():
    found = told_of([0, 1, 2], [10, 20, 500], [(0, 1, 0), (1, 0, 1), (2, 1, 0), (2, -1, 1)])
    assert (found["since_fraud"], found["fraud_amount"]) == pytest.approx((3 * DAY, 11))


@pytest.mark.parametrize("seed", range(40))
def test_false_frauds_that_are_voided_in_any_order_leave_no_trace(seed):
    rng = np.random.default_rng(seed)
    days = np.sort(rng.uniform(0, 60, 25)).tolist()
    amounts = rng.uniform(5, 50, 25).tolist()
    kind = [*rng.choice(["fraud", "clean", "false"], 24).tolist(), "clean"]
    told = [(at, each != "clean", each == "clean") for at, each in enumerate(kind)]
    reversals = [(at, -1, 0) for at in rng.permutation(25) if kind[at] == "false"]
    control = told_of(days, amounts, [each for each in told if kind[each[0]] != "false"])
    assert told_of(days, amounts, told + reversals) == pytest.approx(control, rel=1e-4, abs=1e-5, nan_ok=True)


def test_a_late_chargeback_takes_its_row_out_of_the_clean_amounts():
    found = told_of([0, 1, 2], [10, 10, 100], [(0, 0, 1), (1, 0, 1), (2, 0, 1), (2, 1, -1)])
    assert found["clean_ratio"] == pytest.approx(1)


def test_chargebacks_that_overtake_clean_rows_make_the_same_run():
    in_order = [(5, 0, 1, 0), (5, 0, 1, 1), (5, 1, 0, 2), (5, 1, 0, 3)]
    for told in (in_order, in_order[::-1]):
        found = features(range(6), [10] * 6, *told)
        assert [found[name][-1] for name in ("fraud_run", "clean_run", "since_run", "since_clean")] == [
            2,
            0,
            3 * DAY,
            4 * DAY,
        ]


@pytest.mark.parametrize("seed", range(5))
def test_a_table_is_a_dict_that_forgets_the_longest_idle(seed):
    rng, table, seen = np.random.default_rng(seed), HashTable(np.zeros(1)), {}
    for now in range(40):
        keys = rng.integers(1, 400, 30).astype(np.uint64)
        rows = table.add(keys)
        table.values[rows, 0] = now
        seen |= dict.fromkeys(keys.tolist(), now)
        table.evict(100)
        rows, times = table.find(np.array(list(seen), np.uint64)), np.array(list(seen.values()))
        assert (
            table.size == (rows >= 0).sum() <= 100
            and (table.values[rows[rows >= 0], 0] == times[rows >= 0]).all()
        )
        assert times[rows < 0].max(initial=0) <= times[rows >= 0].min()


@pytest.mark.parametrize("value", [0.0, 1e-6, 0.04, 0.3, 1.0, 2.5, np.nan])
def test_every_feature_of_an_entity_has_sensible_words(value):
    listed = EntityFeatures(["card", "shop"], "amount", 100).locate([Feature("category", "country", "share")])
    texts = [describe(feature, value) for feature in listed]
    assert len(listed) > 90 and all(text.startswith("this ") for text in texts)
    assert [
        text
        for text in texts
        if re.search(r"\bnan\b|about 0 |\b0\.0 (times|standard)|about 1 payments", text)
    ] == []
