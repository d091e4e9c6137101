"""Small simulated streams, and the ways in which tests feed them to the product."""

import json
import secrets
import shlex
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pandas as pd
import psycopg
from click.testing import CliRunner

from stream_icll.cli import cli
from stream_icll.durations import DAY
from stream_icll.engine.records import ScoredTransactions
from stream_icll.kafka.memory import MemoryBroker
from stream_icll.offline.backtest import open_backtest
from stream_icll.processor import Processor
from stream_icll.service.service import Service
from stream_icll.settings import (
    AlertSettings,
    FileSettings,
    KafkaSettings,
    ModelSettings,
    Roles,
    StateSettings,
)
from stream_icll.simulator import ROLES, Simulator
from stream_icll.state.manager import StateManager
from stream_icll.state.storage import open_storage
from tests.rig import until

FLAGS = shlex.split("--id id --time time --label fraud --amount amount --entity card --entity merchant")
HASH_KEY = "for tests"


def shared_state(url):
    return StateSettings(state_url=url, hash_key=HASH_KEY)


def new_database(server):
    name = f"test_{secrets.token_hex(4)}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
    return server.removesuffix("postgres") + name


def command(*arguments, state):
    """An operator's, in this process. Returns its output."""
    where = ["--state-dir", state.state_dir] if state.state_dir else ["--state-url", state.state_url]
    return CliRunner().invoke(cli, list(map(str, [*arguments, *where])), catch_exceptions=False).output


def payments(days=16, per_day=1_250, seed=0, wave=(0, 99)):
    """With card testing from the first day, so that there is fraud enough to learn from."""
    chunks = Simulator(days, per_day, seed, wave).chunks()
    parts = [
        c.table.to_pandas().assign(id=c.ids.to_pylist(), time=c.time.astype(int), fraud=c.fraud)
        for c in chunks
    ]
    frame = pd.concat(parts, ignore_index=True)
    return frame.assign(card="4929" + frame.card.str[1:].str.zfill(12))


def transactions(frame):
    return frame.drop(columns="fraud").to_dict("records")


def labels(frame, delay=DAY):
    return [{"id": row.id, "label": row.fraud, "time": row.time + delay} for row in frame.itertuples()]


def backtest(
    frame,
    folder,
    roles=ROLES,
    delay=(DAY, DAY),
    only_fraud=False,
    alerts=None,
    state=None,
    review_delay=None,
    **model,
):
    """Returns the frame with each row's answer, and the finished run."""
    frame.to_csv(path := folder / "history.csv", index=False)
    source = FileSettings(label_delay=delay, only_fraud_labels=only_fraud)
    settings = ModelSettings(**model), alerts or AlertSettings(), state or StateSettings()
    with open_backtest([path], roles, source, *settings, print, review_delay) as run:
        answers = [played.step.answers for played in run.play(explain=False)]
    scored = ScoredTransactions.concat(answers)
    columns = scored.flat() | {"alert": scored.decisions.alert}
    columns["action"] = scored.decisions.published_action
    names = ("score", "alert", "warming_up", "version", "layer1", "layer2", "action")
    return frame.assign(**{name: columns[name] for name in names}), run


def recovered(storage, roles=ROLES, **model):
    settings = ModelSettings(**model)
    processor = Processor(
        StateManager(storage, roles, settings, None if storage.folder else HASH_KEY),
        settings,
        AlertSettings(),
    )
    processor.recover()
    return processor


def remembered(where):
    """The transactions, labels and frauds that a state has learned, by recovering it as a new process would."""
    state = shared_state(where) if isinstance(where, str) else StateSettings(state_dir=where)
    with open_storage(state) as storage:
        processor = recovered(storage, Roles())
    frauds = int(processor.monitor.snapshot().cohorts.frauds.sum())
    # Each is counted for a card and for a merchant.
    legitimate = int(processor.detector.featurizer.entities.histories.table.records["cleans"].sum()) // 2
    return processor.detector.model.rows, frauds + legitimate, frauds


class WatchedBroker(MemoryBroker):
    """Shows when its consumer has read everything and is waiting for more."""

    idle = False
    has_chore = staticmethod(lambda: False)  # whether the consumer should come straight back

    def all_read(self):
        return self._next and not any(self.position(each).lag for each in self._next)

    def poll(self, timeout):
        if self.has_chore():
            timeout = 0
        with self.arrival:
            self.idle = timeout > 0
            try:
                return super().poll(min(timeout, 0.2))
            finally:
                self.idle = False


class InProcess:
    """The whole service, on a thread and a broker in memory.

    Each poll waits for any refresh that is under way, so that the machine's speed changes no score.
    """

    def __init__(
        self, state, broker=None, roles=ROLES, kafka=None, alerts=None, has_api=False, has_kafka=True, **model
    ):
        self.broker = broker or WatchedBroker()
        self.service = Service(
            self.broker if has_kafka else None,
            kafka or KafkaSettings(),
            state,
            roles,
            ModelSettings(**model),
            alerts or AlertSettings(),
            has_api=has_api,
        )
        self.counts = self.service.metrics.counts

    @contextmanager
    def running(self):
        self.broker.has_chore = self._await_refresh
        with ThreadPoolExecutor(1) as thread:
            self._job = thread.submit(self.service.run)
            try:
                self.until(lambda: self.service.metrics.health() != "starting")
                yield self
            finally:
                self.service.stop.set()
                self._job.result()

    @property
    def detector(self):
        return self.service.processor.detector

    def _await_refresh(self):
        """Returns whether one is now to be swapped in."""
        detector = self.detector
        until(lambda: not detector.model.is_fitting)
        return detector.model.rows_until_swap() < np.inf and not detector.frozen

    def keep_version(self):
        """No refresh is swapped in from now on."""
        self.detector.model.swap_in = lambda **_: False
        self.broker.has_chore = lambda: False

    def until(self, condition):
        until(lambda: condition() or (self._job.done() and self._job.result()))

    def put(self, topic, messages):
        values = [json.dumps(each).encode() if isinstance(each, dict) else each for each in messages]
        self.broker.send(topic, [(0, None, value) for value in values])

    def feed(self, transactions=(), labels=()):
        """Send, wait until it is all committed, and return the new scores."""
        start = self.broker.end("scores")
        with self.broker.arrival:
            self.put("transactions", transactions)
            self.put("labels", labels)
        self.until(self._caught_up)
        return self.published("scores", start)

    def live(self, sent, told, arrival=lambda label: label["time"], every=DAY / 8):
        """Feed messages as they would have come. Returns the scores as a frame."""
        arrivals = np.array([arrival(each) for each in told], float)
        sent_at = np.array([each.get("sent_at", each.get("time")) for each in sent], float)
        scores = []
        for start in np.arange(sent_at.min(), sent_at.max() + 1, every):
            rows = np.flatnonzero((sent_at >= start) & (sent_at < start + every))
            due = np.flatnonzero((arrivals >= start) & (arrivals < start + every))
            messages = [{name: sent[row][name] for name in sent[row] if name != "sent_at"} for row in rows]
            scores += self.feed(messages, [told[row] for row in due])
        return pd.DataFrame(scores)

    def incidents(self, kind=None):
        """The first message of each."""
        first = {each["id"]: each for each in reversed(self.published("drift"))}
        return [each for each in reversed(first.values()) if kind in (None, each["kind"])]

    def _caught_up(self):
        """All is read, and the loop has since come to rest in a poll."""
        with self.broker.arrival:
            return self.broker.idle and self.broker.all_read()

    def published(self, topic, start=0):
        return [json.loads(value) for _, _, value, _ in self.broker.read(topic, start, 10**9)]
