"""Features from what entities have met, and from what a text says besides itself."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from stream_icll.durations import DAY, HOUR
from stream_icll.engine.clock import Witness
from stream_icll.engine.detector import Detector
from stream_icll.engine.memory_store import MemoryTransactionStore
from stream_icll.hashing import hash_ids
from stream_icll.schema.encoder import Encoder
from stream_icll.schema.labels import Labels
from stream_icll.settings import AlertSettings, ModelSettings, Roles, StateSettings
from stream_icll.simulator import ROLES, START
from tests import streams


def features(rows, entities=("card", "device"), step=1, frauds=(), **roles):
    """Of each row, by name. A fraud is known just after its row."""
    frame = pd.DataFrame(rows)
    encoder = Encoder(Roles(entity=entities, amount="amount" if "amount" in frame else None, **roles), b"")
    detector = Detector(encoder, ModelSettings(), AlertSettings(), MemoryTransactionStore())
    time = frame.pop("time").to_numpy(float) if "time" in frame else np.arange(len(frame), dtype=float)
    ids = list(map(str, frame.index))
    batch = encoder.read(ids, time, {name: pa.array(frame[name], from_pandas=True) for name in frame})
    labels = Labels.chargebacks(hash_ids(map(str, frauds)), time[list(frauds)], np.ones(len(frauds)))
    found = []
    for at in range(0, len(frame), step):
        taken = detector.step(
            batch[at : at + step], labels[:] if at == 0 else labels[:0], Witness(is_sorted=True)
        )
        found.append(
            pd.DataFrame(taken.features, columns=[each.name for each in detector.featurizer.features])
        )
    return pd.concat(found, ignore_index=True)


def test_cards_on_a_device_are_counted_once_each_and_forgotten():
    found = features({"card": [*"abab", "c"], "device": "d", "time": [0, 1, 2, 3, 6 * DAY]})
    assert found["device.card.distinct_day"].round(1).tolist() == [1, 2, 2, 2, 1]
    assert found["device.card.distinct_month"].round().tolist() == [1, 2, 2, 2, 3]
    assert found["device.card.share"][1:].tolist() == pytest.approx([0, 1 / 2, 1 / 3, 0], abs=1e-4)
    assert found["device.age"].iloc[-1] == 6 * DAY


def test_a_category_or_an_amount_is_usual_for_one_card_and_new_to_another():
    rows = {"card": [*"aaaab", "b"], "country": ["NL"] * 4 + ["DE", "NL"], "amount": [5.5] * 4 + [7, 5.5]}
    found = features(rows, ("card",))
    for name in ("card.country.share", "card.amount.share"):
        assert found[name][[3, 5]].tolist() == pytest.approx([1, 0])
    assert found["amount.cents"][[3, 4]].tolist() == [50, 0]


def test_a_pair_has_a_history_and_knows_its_reverse():
    rows = {"sender": [*"aaba"], "receiver": [*"bbac"], "amount": [10, 30, 1, 1], "time": np.arange(4) * HOUR}
    found = features(rows, ("sender", "receiver"), frauds=[0])
    assert found.loc[1, ["sender and receiver.ratio", "sender and receiver.frauds"]].tolist() == [3, 1]
    assert found.loc[
        2, ["sender and receiver.reverse_idle", "sender and receiver.reverse_frauds"]
    ].tolist() == [HOUR, 1]
    assert found["sender.other_role_fraud_rate"][2] == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_no_feature_depends_on_the_rest_of_its_batch(seed):
    rng = np.random.default_rng(seed)
    rows = {name: rng.choice([*"abcdef", None], 60) for name in ("card", "device")} | {
        "amount": rng.integers(1, 4, 60)
    }
    pd.testing.assert_frame_equal(features(rows, step=60), features(rows, step=1), check_like=True)


def test_the_features_grow_in_proportion_to_the_entities():
    def width(count):
        names = tuple(f"e{at}" for at in range(count))
        return features({name: ["x"] for name in names}, names).shape[1]

    assert width(24) - width(16) == width(16) - width(8)


def test_a_composite_entity_is_its_parts_together():
    found = features({"card": ["1", "1", "2", "1.0", "1"], "zip": ["a", "b", "a", "a", None]}, ("card+zip",))
    assert found["card+zip.count_day"].round().fillna(0).tolist() == [1, 1, 1, 2, 0]


def test_a_composite_entity_is_read_from_files_and_erased_with_its_part(payments, tmp_path):
    roles = replace(ROLES, entity=("card", "card+country"), ignore=("country",), segment=())
    state = StateSettings(state_dir=tmp_path / "state")
    rows = payments[:2_000]
    detector = streams.backtest(rows, tmp_path, roles, state=state)[1].processor.detector
    assert "country" not in detector.featurizer.input_names
    pairs = rows[["card", "country"]].drop_duplicates()
    assert detector.featurizer.entities.histories.table.size == len(pairs) + rows.card.nunique()

    card = rows.card[0]
    streams.command("forget", "--entity", f"card={card}", state=state)
    with streams.InProcess(state, roles=Roles()).running() as service:
        left = service.detector.featurizer.entities.histories.table.size
    assert left == len(pairs[pairs.card != card]) + rows.card.nunique() - 1


def test_another_date_is_the_time_since_it_and_no_category():
    opened = ["2026-01-01", "2025-12-26T12:00:00Z", "13/12/2025", "01/02/2025", None]
    found = features({"opened": opened, "time": [START] * 5}, (), step=5)
    assert found["opened.days_ago"].fillna(-1).tolist() == [4, 9.5, 23, -1, -1]
    assert "opened.share" not in found


def test_addresses_have_their_domains_and_networks_as_categories():
    rows = {"email": ["a@x.org", "b@X.org", "c@y.org"], "ip": ["10.0.0.1", "10.0.1.1", "10.0.0.9"]}
    found = features(rows, ("email",), step=3)
    assert (found["email.domain.share"] > -5).tolist() == [False, True, False]
    assert (found["ip.network.share"] > -5).tolist() == [False, False, True]
