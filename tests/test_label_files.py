"""Sending a back office's file of labels, and taking it back."""

import json
import random

import pytest
from click.testing import CliRunner

from stream_icll.cli import cli
from stream_icll.durations import DAY
from stream_icll.errors import UserError
from stream_icll.processor import Batch
from stream_icll.schema.encoder import id_keys
from stream_icll.schema.messages import Decoder
from stream_icll.settings import StateSettings
from stream_icll.state import versions
from stream_icll.state.lookup import look_up
from stream_icll.state.storage import open_storage
from tests import streams
from tests.checkout import TOKEN, Checkout

START = 1_767_225_600


def labels(*arguments, service=None):
    remote = ["--api-url", service.url, "--api-token", TOKEN] if service else []
    return CliRunner().invoke(cli, ["labels", *map(str, arguments), *remote], catch_exceptions=False).stdout


def written(path, *lines):
    path.write_text("\n".join(lines) + "\n")
    return path


class Ledger:
    """A processor that is given messages one step at a time."""

    def __init__(self, storage):
        self.processor = streams.recovered(storage)
        self.decoder = Decoder(self.processor.encoder, 10_000)
        self.now = START

    def step(self, ids=(), said=()):
        self.now += 1
        rows = [
            {"id": each, "time": self.now, "card": "c", "merchant": "m"} for each in [*ids, f"at{self.now}"]
        ]
        told = self.decoder.parse_labels([json.dumps(each).encode() for each in said])
        sent = self.decoder.parse_transactions([json.dumps(each).encode() for each in rows])
        transactions = self.decoder.transactions(sent.content, sent.ids, sent.time)
        return self.processor.run(
            Batch(transactions, self.decoder.labels(told.content, told.ids, told.time))
        ).counts

    def outcome(self, id_):
        with self.processor.stored() as store:
            return look_up(store, id_, self.decoder.roles, self.processor.detector.clock).outcome

    def outcomes(self, ids):
        found = self.processor.detector.store.find(id_keys(ids), 0)
        outcomes = found.outcomes
        return list(
            zip(outcomes.status.tolist(), outcomes.label_time.tolist(), outcomes.source.tolist(), strict=True)
        )


def test_undoing_files_leaves_what_never_sending_them_would(state, tmp_path):
    """Of files and other messages that repeat and contradict each other, in any order."""
    rng = random.Random(0)
    ids = [f"t{at}" for at in range(150)]
    says = [
        {"label": True},
        {"label": False},
        {"label": None},
        {"outcome": "declined"},
        {"outcome": "approved"},
    ]
    story = []
    for _ in range(12):
        origin = rng.choice([{}, {"source": "review"}, *({"file_id": name} for name in "abc")])
        chosen = rng.sample(ids, 60)
        story.append(
            [{"id": each, "time": START + 1 + rng.random()} | rng.choice(says) | origin for each in chosen]
        )
    undone = [{"id": each, "time": START + 2, "undo": name} for name in "ab" for each in ids]

    (tmp_path / "control").mkdir()
    with open_storage(state) as storage, open_storage(StateSettings(state_dir=tmp_path / "control")) as other:
        run, control = Ledger(storage), Ledger(other)
        for ledger in (run, control):
            ledger.step(ids)
            ledger.step()
        for said in story:
            run.step(said=said)
            control.step(said=[each for each in said if each.get("file_id") not in ("a", "b")])
        assert run.outcomes(ids) != control.outcomes(ids)
        assert run.step(said=undone)["labels_undone"] > 100
        assert run.step(said=undone)["undos_unmatched"] == len(undone)
        assert run.outcomes(ids) == control.outcomes(ids)
        recovered = streams.recovered(storage)
    frauds = [
        each.monitor.snapshot().cohorts.frauds.sum() for each in (run.processor, recovered, control.processor)
    ]
    assert frauds[0] == frauds[1] == frauds[2] > 0


def test_an_undo_follows_a_label_that_is_still_waiting(state):
    with open_storage(state) as storage:
        ledger = Ledger(storage)
        ledger.step(["frozen", "future"])
        versions.freeze(storage, True)
        sent = [{"id": "frozen"}, {"id": "future", "time": START + 6}, {"id": "early"}]
        ledger.step(said=[each | {"label": True, "file_id": "f"} for each in sent])
        ledger.step(said=[each | {"undo": "f"} for each in sent])
        versions.freeze(storage, False)
        undone = sum(ledger.step(ids)["labels_undone"] for ids in ([], ["early"], [], [], []))
        assert undone == 3
        assert {ledger.outcome(each["id"]) for each in sent} == {"waiting"}


def test_a_rollback_takes_an_undo_back_too(state):
    with open_storage(state) as storage:
        ledger = Ledger(storage)
        ledger.step(["t"])
        ledger.step(said=[{"id": "t", "time": START + 1, "label": True, "file_id": "f"}])
        ledger.processor.checkpoint()
        for _ in range(2):
            assert ledger.step(said=[{"id": "t", "time": START + 1, "undo": "f"}])["labels_undone"] == 1
            versions.roll_back(storage, 0)
            ledger.processor.recover()
            assert ledger.outcome("t") == "fraud"


def test_a_bad_file_is_noticed_sent_and_undone(payments, tmp_path):
    rows, later = payments[:9_000], payments[9_000:15_000]
    told = streams.labels(payments[payments.fraud == 1])
    wrong = rows[-2_000:].query("fraud == 0").id[::3].tolist()
    true = rows[:5_000].query("fraud == 1").id[:5].tolist()
    path = written(tmp_path / "chargebacks.csv", "transaction_id", *wrong, *true)
    state = StateSettings(state_dir=tmp_path)
    with Checkout(state).running() as service:
        service.learn(rows, told)
        before = service.counts["labels"]
        report = labels("send", path, "--dry-run", service=service)
        assert f"Would send {len(wrong) + 5} labels" in report
        assert "That is unusual" in report
        usual = json.loads(labels("send", path, "--dry-run", "--json", service=service))["usual_day"]
        assert usual["frauds"] == pytest.approx(
            rows.fraud.sum() * DAY / (rows.time.max() - rows.time.min()), rel=0.3
        )
        assert service.counts["labels"] == before

        assert labels("send", path, service=service).startswith("Sent")
        rest = [each for each in told if each["time"] > rows.time[8_750]]
        service.learn(later[:250], rest)
        assert service.explain(wrong[0])["outcome"] == "fraud"
        resaved = written(
            tmp_path / "copy.csv", "\ufeffid", *(f'"{each}"\r' for each in sorted(wrong + true))
        )
        labels("undo", resaved, service=service)
        scores = service.learn(later[250:], [each for each in rest if each["time"] > later.time.min()])
        assert service.counts["labels_undone"] == len(wrong) + 5
        assert {service.explain(each)["outcome"] for each in wrong[:20]} == {"waiting"}
        assert {service.explain(each)["outcome"] for each in true} == {"fraud"}
    judged = later[250:].assign(alert=[each["alert"] for each in scores])[1_000:]
    assert judged.fraud[judged.alert].mean() > 0.7
    assert judged.alert[judged.fraud == 1].mean() > 0.5
    assert "A usual day brings" in labels("send", path, "--dry-run", "--state-dir", tmp_path)


def test_a_file_goes_through_kafka(cluster, topics, client, tmp_path):
    path = written(
        tmp_path / "verdicts.csv", "ref;id;fraud;date", "1;007;yes;13.01.2026", "2;t2;no;", "3;t3;;14.01.2026"
    )
    flags = [*topics.flags(cluster), "--client", client, "--json"]
    file_id = json.loads(labels("send", path, *flags))["file_id"]
    labels("undo", path, *flags)
    dated = {"id": "007", "time": "2026-01-13T00:00:00Z"}
    records = cluster.read(topics.labels, lambda records: len(records) >= 4)
    assert [json.loads(record.value) for record in records] == [
        dated | {"label": True, "file_id": file_id},
        {"id": "t2", "label": False, "file_id": file_id},
        dated | {"undo": file_id},
        {"id": "t2", "undo": file_id},
    ]


@pytest.mark.parametrize(
    ("lines", "flags", "cause"),
    [
        (["id,fraud", "t1,yes", "t2,maybe"], [], "line 3: unknown label 'maybe'"),
        (["id,date", "t1,45732.15"], [], "day numbers"),
        (["id,fraud", "t1,"], [], "nothing to send"),
        (["id", "t1"], ["--bootstrap", "off"], "needs Kafka"),
        (["id", "t1"], ["--api-url", "localhost:8080"], "not a URL"),
        (["id", "t1"], ["--api-url", "http://127.0.0.1:1"], "STREAM_ICLL_API_TOKEN"),
    ],
)
def test_a_mistake_sends_nothing(tmp_path, lines, flags, cause):
    with pytest.raises(UserError, match=cause):
        labels("send", written(tmp_path / "labels.csv", *lines), *flags)
