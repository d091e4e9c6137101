"""Labels as they really come, through the service and both databases."""

import pytest

from stream_icll.durations import DAY
from stream_icll.engine.labelling import Labeller
from stream_icll.engine.records import LabelChanges
from stream_icll.hashing import hash_ids
from stream_icll.schema.labels import Status
from stream_icll.settings import StateSettings
from stream_icll.state.storage import open_storage
from tests import streams
from tests.streams import InProcess


def payment(id, day, **fields):
    return {"id": id, "time": day * DAY, "amount": 10.0, "card": "c", "merchant": "m"} | fields


def label(id, says, day=None):
    return {"id": id, "label": says} | ({} if day is None else {"time": day * DAY})


@pytest.fixture
def service(state):
    with InProcess(state, maturity=3 * DAY, retention=6 * DAY).running() as running:
        yield running


def status(service, id):
    """As the journal last had it."""
    with open_storage(service.service.state) as storage, storage.database.transaction():
        changes = LabelChanges.concat([entry.labels.changes for _, entry in storage.journal.page_after(0)])
    own = changes.status[changes.transactions.key == hash_ids([id])[0]]
    return Status(own[-1]) if len(own) else Status.WAITING


def test_a_duplicate_is_learned_once(service):
    service.feed([payment("a", 0), payment("b", 2)], [label("a", 1, 1), label("a", True, 1)])
    service.feed(labels=[label("a", "fraud", 1)])
    assert (service.counts["labels_learned"], service.counts["labels_duplicate"]) == (1, 2)


def test_a_label_waits_for_its_transaction(service):
    service.feed([payment("a", 1)], [label("b", 1, 0.5)])
    assert (service.counts["labels_early"], status(service, "b")) == (1, Status.WAITING)
    service.feed([payment("b", 1.1), payment("c", 1.2)])
    assert status(service, "b") == Status.FRAUD


def test_a_label_counts_only_for_strictly_later_transactions(service):
    service.feed([payment("a", 0)], [label("a", 1, 1)])
    service.feed([payment("b", 1)])
    assert status(service, "a") == Status.WAITING
    service.feed([payment("c", 1.001)])
    assert status(service, "a") == Status.FRAUD


def test_silence_matures_and_a_chargeback_still_corrects_it(service):
    service.feed([payment("a", 0), payment("b", 3.2), payment("other", 3.3), payment("now", 3.5)])
    assert status(service, "a") == Status.WAITING, "the feed has not been heard from"
    service.feed(labels=[label("other", 0, 3.4)])
    assert (status(service, "a"), status(service, "b")) == (Status.MATURED, Status.WAITING)
    service.feed([payment("c", 5)], [label("a", 1, 4)])
    assert (status(service, "a"), service.counts["labels_late"]) == (Status.FRAUD, 1)


def test_the_latest_dated_label_wins_in_any_order(service):
    service.feed([payment("a", 0), payment("b", 2)])
    for says, day in [(1, 1), (0, 1.5), (1, 1)]:
        service.feed(labels=[label("a", says, day)])
    assert (status(service, "a"), service.counts["labels_reversed"]) == (Status.LEGITIMATE, 1)
    assert Status.FRAUD not in service.detector.model.window.rows.status


def test_a_null_label_never_matures(service):
    service.feed([payment("a", 0)], [label("a", None)])
    service.feed([payment("b", 1), payment("c", 3.5)], [label("b", 0, 3.4)])
    assert (status(service, "a"), service.counts["labels_null"], service.counts["matured"]) == (
        Status.VOID,
        1,
        0,
    )


def test_unknown_ids_and_old_transactions_are_given_up_after_retention(service):
    service.feed([payment("a", 0)], [label("nobody", 1)])
    for day in (4, 8, 12):
        service.feed([payment(day, day)])
    assert service.counts["labels_unknown"] == 1
    service.feed(labels=[label("a", 1, 11)])
    assert status(service, "a") == Status.WAITING


def test_an_id_is_the_same_as_a_number_and_as_text(service):
    service.feed(
        [payment(17, 0), payment("18", 0), payment(19.0, 0)], [label("17", 1), label(18, 1), label(19, 1)]
    )
    service.feed([payment("later", 1)])
    assert service.counts["labels_learned"] == 3


def test_a_redelivery_gets_its_stored_score_and_a_reused_id_a_new_one(state, payments):
    with InProcess(state).running() as service:
        sent = streams.transactions(payments[:8_000])
        first = service.feed(sent, streams.labels(payments[:8_000]))
        alert = next(i for i in range(4_000, 8_000) if first[i]["alert"])
        service.feed(streams.transactions(payments[8_000:10_000]), streams.labels(payments[8_000:10_000]))
        reordered = dict(reversed(sent[alert].items()))
        again, reused, twice = service.feed([reordered, *[sent[alert] | {"amount": 77.0}] * 2])
    assert again == first[alert] and len(again["reasons"]) == 3
    assert reused["score"] != again["score"] and twice == reused
    assert [service.counts[name] for name in ("transactions", "redelivered", "reused_ids")] == [10_001, 2, 1]


@pytest.mark.parametrize("says", [0, 1])
def test_labels_move_the_next_score_without_a_refresh(tmp_path, payments, says):
    state = StateSettings(state_dir=tmp_path / "state")
    streams.backtest(payments[:8_000], tmp_path, state=state, histories=False)
    odd = streams.transactions(payments[7_999:8_000])[0] | {"card": None, "merchant": None}
    odd |= {"amount": 2.0, "category": "fuel" if says else "digital", "country": "US"}
    with InProcess(state, histories=False).running() as service:
        service.keep_version()
        before = service.feed([odd | {"id": f"odd{i}"} for i in range(20)])[-1]
        service.feed(labels=[label(f"odd{i}", says) for i in range(20)])
        (after,) = service.feed([odd | {"id": "next", "time": odd["time"] + 1}])
    assert after["model_version"] == before["model_version"]
    assert (after["score"] / before["score"]) ** (1 if says else -1) > 1.1


def test_silent_rows_show_a_merchant_to_be_clean_again_long_before_they_mature(tmp_path, payments):
    def clean_runs(only_fraud):
        _, run = streams.backtest(payments, tmp_path, only_fraud=only_fraud)
        table = run.processor.detector.featurizer.entities.histories.table
        return table.records["clean_labels"][: table.size].sum(), run.counts["matured"]

    (alone, matured), (full, _) = clean_runs(True), clean_runs(False)
    assert (alone, matured) == (pytest.approx(full, rel=0.02), 0)


def test_hardly_a_fraud_is_counted_as_clean_before_its_chargeback(tmp_path, monkeypatch):
    changes = []
    resolve = Labeller._resolve
    monkeypatch.setattr(Labeller, "_resolve", lambda *args: changes.append(resolve(*args)) or changes[-1])
    month = streams.payments(days=30, per_day=2_000)
    streams.backtest(month, tmp_path, delay=(DAY, 4 * DAY), only_fraud=True)
    changes = LabelChanges.concat(changes)
    settled = changes[changes.transactions.time > month.time.min() + 10 * DAY]
    assert settled.transactions.outcomes.is_quiet.mean() > 0.9
    assert settled.previous.is_quiet[settled.status == Status.FRAUD].mean() < 0.03


DECLINED = {"outcome": "declined"}
APPROVED = {"outcome": "Approved"}
CHARGEBACK = {"label": True}
CLEARED = {"label": False, "source": "review"}
CONDEMNED = {"label": True, "source": "review"}

# Two messages, the earlier first, and the status once the transaction is past its maturity.
PAIRS = [
    (DECLINED, DECLINED, Status.DECLINED),
    (DECLINED, APPROVED, Status.MATURED),
    (APPROVED, DECLINED, Status.DECLINED),
    (CHARGEBACK, DECLINED, Status.FRAUD),
    (CONDEMNED | DECLINED, APPROVED, Status.FRAUD),
    ({"label": None} | DECLINED, APPROVED, Status.MATURED),
    (CHARGEBACK, CLEARED, Status.FRAUD),
    (CLEARED, CHARGEBACK, Status.FRAUD),
    (CONDEMNED, CLEARED, Status.LEGITIMATE),
    (CHARGEBACK | {"source": "visa", "outcome": "lost"}, CLEARED, Status.FRAUD),
]


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_outcomes_and_verdicts_end_alike_in_either_order_of_arrival(service, order):
    service.feed([*(payment(f"t{at}", 0) for at in range(len(PAIRS))), payment("now", 2.5)])
    for which in order:
        time = (1 + which) * DAY
        service.feed(labels=[pair[which] | {"id": f"t{at}", "time": time} for at, pair in enumerate(PAIRS)])
    service.feed([payment("later", 4)], [label("now", 0, 3.9)])
    assert [status(service, f"t{at}") for at in range(len(PAIRS))] == [pair[2] for pair in PAIRS]


def test_an_unknown_outcome_is_a_dead_letter(service):
    service.feed([payment("a", 0)], [{"id": "a", "outcome": "pending"}])
    assert service.counts["dead_letters"] == 1
