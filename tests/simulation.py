"""A seeded run of accidents against the whole service, checked against a plain record of what it was sent.

The script runs inside the broker's poll, whenever the service has nothing left to do, so a seed needs no threads.
"""

import json
import random
import threading
from collections import Counter
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from unittest.mock import patch

import numpy as np
import pyarrow as pa

from stream_icll.durations import DAY, HOUR
from stream_icll.hashing import hash_ids
from stream_icll.kafka.memory import MemoryBroker
from stream_icll.schema.labels import Status
from stream_icll.service import service as service_module
from stream_icll.service.service import Service
from stream_icll.settings import KafkaSettings, ModelSettings
from stream_icll.simulator import ROLES, START
from stream_icll.state import checkpointer, versions
from stream_icll.state.erasure import Erasure
from stream_icll.state.storage import open_storage
from stream_icll.state.transaction_store import SqlTransactionStore

SETTINGS = ModelSettings(maturity=4 * DAY, retention=20 * DAY, window=2_000)
ROUND = 4 * HOUR
ROWS = 60  # in a round
CLOCK_LAG = 12 * HOUR  # that the clock may need to find the majority again
BACKFILL_LEAD = 3 * DAY  # by which a backfill can postdate an undated label
PARTITIONS = [("transactions", 0), ("labels", 0)]
SAYS = {
    Status.FRAUD: {"label": True},
    Status.LEGITIMATE: {"label": False},
    Status.VOID: {"label": None},
    Status.DECLINED: {"outcome": "declined"},
}


class Killed(BaseException):
    """Nothing in the service catches it, so whatever was in memory is gone."""


@dataclass
class Label:
    """What is to be said of a transaction, and whether a rollback has withdrawn it."""

    id: str
    status: Status
    time: float
    dated: bool = True
    offset: int | None = None  # once it is sent
    withdrawn: bool = False


@dataclass
class Transaction:
    """One that has been sent, and what must be known of it."""

    time: float  # the true one
    message: dict
    labels: list[Label] = field(default_factory=list)
    is_forgotten: bool = False  # redelivered, it would be a new payment

    def may_be(self, now):
        """The latest label decides, and outranks an outcome. One that is only just due may not have been applied."""
        standing = sorted((each for each in self.labels if not each.withdrawn), key=lambda each: each.time)
        sure = sum(each.time < now - CLOCK_LAG - BACKFILL_LEAD * (not each.dated) for each in standing)
        statuses = set()
        for count in range(sure, len(standing) + 1):
            said = [each.status for each in standing[:count]]
            labels = [status for status in said if status != Status.DECLINED]
            statuses.add((labels or said or [Status.WAITING])[-1])
        return statuses


class ScriptedBroker(MemoryBroker):
    """Each poll gives the simulation its turn."""

    def __init__(self, simulation):
        super().__init__()
        self.simulation = simulation

    def poll(self, timeout):
        self.simulation.tick()
        self.simulation.between_steps(idle=timeout > 0 and bool(self._next) and not self._unread())
        return super().poll(0)

    def flush(self, timeout):
        self.simulation.tick()
        self.simulation.during_step()
        return True

    def rebalance(self):
        self._assigned = list(PARTITIONS)


class Simulation:
    """One seed's run of the service, beside a plain record of what it was sent."""

    def __init__(self, state, seed, rounds):
        self.state = state
        self.rng = random.Random(seed)
        self.events = Counter()
        self.broker = ScriptedBroker(self)
        self.now = START
        self.transactions = {}
        self.coming = []  # labels that are not sent yet
        self.labels_read = {}  # the labels' offset, by journal step
        self.heard = -np.inf  # the latest date of any label that was sent
        self.silent_until = -np.inf
        self.fuse = None  # calls until the kill
        self.fence = False
        self.scripting = False
        self.script = self.play(rounds)

    def run(self):
        """Returns how often each accident happened."""
        with (
            patch.object(checkpointer, "REST", 0),
            patch.object(service_module, "FIRST_BACKOFF", 0),
            open_storage(self.state) as self.storage,
            self.dying_in_statements(),
        ):
            while True:
                self.service = Service(self.broker, KafkaSettings(), self.state, ROLES, SETTINGS)
                with suppress(Killed):
                    self.service.run()
                    return self.events
                self.events["kills"] += 1
                self.bury()

    def dying_in_statements(self):
        kind = type(self.storage.database)
        run = kind.run

        def run_or_die(database, sql, *values):
            if sql != "ROLLBACK":
                self.tick()
            return run(database, sql, *values)

        return patch.object(kind, "run", run_or_die)

    def bury(self):
        """A dead process would have taken its threads with it."""
        if self.service.processor:
            self.service.processor._state._checkpointer._thread.shutdown()

    def tick(self):
        if (
            self.fuse is not None
            and not self.scripting
            and threading.current_thread() is threading.main_thread()
        ):
            self.fuse -= 1
            if self.fuse < 0:
                self.fuse = self.rng.choice(
                    [None, None, None, self.rng.randrange(40)]
                )  # again while recovering
                raise Killed

    @contextmanager
    def as_operator(self):
        self.scripting = True
        yield
        self.scripting = False

    def between_steps(self, idle):
        with self.as_operator():
            database = self.storage.database
            with database.transaction():
                offset = database.one("SELECT next_offset FROM icll_partitions WHERE topic = 'labels'")
                self.labels_read.setdefault(self.storage.journal.last(), offset or 0)
            if idle and not self.service.processor.detector.model.is_fitting and next(self.script, True):
                self.fuse = None
                self.service.stop.set()

    def during_step(self):
        if self.fence:
            self.fence = False
            with self.as_operator(), self.storage.database.transaction():
                self.storage.offsets.claim(PARTITIONS)

    # The script

    def play(self, rounds):
        accidents = [
            *(self.redeliver, self.rebalance, self.zombie, self.wrong_clock, self.outage),
            *(self.bad_labels, self.stray_fields, self.rename, self.forget, self.freeze),
        ]
        for number in range(rounds):
            if self.rng.random() < 0.5:
                self.fuse = self.rng.randrange(120)
            yield from self.round()
            if number > 5 and self.rng.random() < 0.5:
                accident = self.rng.choice(accidents)
                self.events[accident.__name__] += 1
                yield from accident()
            if number % 4 == 3:
                yield from self.round()
                self.check(settled=False)

        self.silent_until = -np.inf
        for _ in range(int(6 * DAY / ROUND)):
            yield from self.round()
        self.check(settled=True)

    def send(self, topic, messages):
        self.broker.send(topic, [(0, None, json.dumps(each).encode()) for each in messages])

    def send_labels(self, labels):
        for label in labels:
            label.offset = self.broker.end("labels")
            self.transactions[label.id].labels.append(label)
            self.heard = max(self.heard, label.time)
            self.send(
                "labels",
                [{"id": label.id} | SAYS[label.status] | ({"time": label.time} if label.dated else {})],
            )

    def payment(self, time, written=None):
        rng = self.rng
        fraud = rng.random() < 0.08
        message = {
            "id": f"t{len(self.transactions)}",
            "time": time if written is None else written,
            "amount": round(rng.uniform(1, 100) + 80 * fraud, 2),
            "card": f"c{rng.randrange(80)}",
            "merchant": f"m{rng.randrange(10)}",
        }
        self.transactions[message["id"]] = Transaction(time, message)
        if written is None:
            story = [
                [],
                [Status.LEGITIMATE],
                [Status.VOID],
                [Status.DECLINED],
                [Status.FRAUD, Status.LEGITIMATE],
            ]
            said = rng.choices(story, [20, 4, 1, 1, 1])[0] + [Status.FRAUD] * fraud
            for at, status in enumerate(said):
                known = time + (at + rng.uniform(0.1, 0.6)) * DAY
                self.coming.append(
                    Label(message["id"], status, known, dated=len(said) > 1 or rng.random() < 0.7)
                )
        return message

    def round(self, change=lambda message: message):
        """Some labels are sent before they are due, and wait in the state."""
        times = sorted(self.now + self.rng.uniform(0, ROUND) for _ in range(ROWS))
        self.now += ROUND
        self.send("transactions", [change(self.payment(time)) for time in times])
        if self.now > self.silent_until:
            until = self.now + self.rng.choice([0, 0, DAY])
            due = [each for each in self.coming if each.time < (until if each.dated else self.now)]
            self.coming = [each for each in self.coming if each.time >= (until if each.dated else self.now)]
            self.send_labels(each if each.dated else replace(each, time=self.now) for each in due)
        yield

    def recent(self, count):
        young = [each for each in self.transactions.values() if self.now - 3 * DAY < each.time]
        young = [each for each in young if not each.is_forgotten]
        return self.rng.sample(young, min(count, len(young)))

    def redeliver(self):
        again = self.recent(self.rng.choice([3, 200]))
        self.send("transactions", [each.message for each in again])
        labels = [label for each in again for label in each.labels if label.dated and not label.withdrawn]
        self.send_labels(map(replace, labels))
        yield

    def rebalance(self):
        self.broker.rebalance()
        yield from self.round()

    def zombie(self):
        """Its partitions are claimed in the middle of a step."""
        self.fence = True
        yield from self.round()

    def wrong_clock(self):
        count = self.rng.choice([1, 20, 400])
        start, pace = self.rng.choice(
            [
                (0, 0),
                (4.07e9, 1),
                (self.now + 6 * DAY, 1),
                (self.now + 200 * DAY, 1),
                (self.now - 90 * DAY, 600),
            ]
        )
        self.send("transactions", [self.payment(self.now, start + at * pace) for at in range(count)])
        yield
        for _ in range(3):
            yield from self.round()

    def outage(self):
        if self.now > self.silent_until + 2 * DAY:
            self.silent_until = self.now + self.rng.choice([1, 5]) * DAY
        yield

    def bad_labels(self):
        """A false file, a rollback, and perhaps the good labels again."""
        with self.storage.database.transaction():
            last_good = self.storage.journal.last()
        false = [
            Label(each.message["id"], self.rng.choice(list(SAYS)), self.now) for each in self.recent(300)
        ]
        self.send_labels(false)
        for _ in range(self.rng.randrange(1, 4)):
            yield from self.round()

        kept = versions.kept_versions(self.storage)
        kept = [each for each in kept if each.step <= last_good and each.shown_time > self.now - 6 * DAY]
        if not kept:
            return
        target = self.rng.choice(kept)
        versions.roll_back(self.storage, target.version)
        self.events["rollbacks"] += 1
        lost = [
            label
            for each in self.transactions.values()
            for label in each.labels
            if label.offset >= self.labels_read[target.step] and not label.withdrawn
        ]
        resent = [replace(each) for each in lost if each.dated and not any(each is one for one in false)]
        for label in lost:
            label.withdrawn = True
        if self.rng.random() < 0.7:
            self.send_labels(resent)
        yield from self.round()

    def stray_fields(self):
        extra = {f"x{self.now:.0f}-{at}": at / 7 for at in range(20)}

        def widened(message):
            message |= extra
            return message

        yield from self.round(widened)

    def rename(self):
        def renamed(message):
            message["value"] = message.pop("amount")
            return message

        for _ in range(4):
            yield from self.round(renamed)

    def forget(self):
        """Of a card that has paid once, and never does again."""
        message = self.payment(self.now)
        message["card"] = card = f"once{self.now}"
        self.send("transactions", [message])
        yield
        yield from self.round()
        erasure = Erasure(self.storage, self.service.processor.encoder.entity("card", pa.array([card])))
        erasure.run()
        assert erasure.transactions == 1
        self.transactions[message["id"]].is_forgotten = True
        yield from self.round()

    def freeze(self):
        versions.freeze(self.storage, True)
        for _ in range(3):
            yield from self.round()
        versions.freeze(self.storage, False)
        yield from self.round()

    # The check

    def stored_statuses(self):
        database = self.storage.database
        with database.transaction():
            store = SqlTransactionStore(
                database, self.storage.metadata, self.storage.metadata.read(), lambda: 0
            )
            store.follow()
            found = store.find(hash_ids(self.transactions), -np.inf)
        assert len(set(found.key.tolist())) == len(found), "a transaction is stored twice"
        self.clean = np.count_nonzero(found.outcomes.is_clean)
        return dict(zip(found.key.tolist(), map(Status, found.outcomes.status.tolist()), strict=True))

    def check(self, settled):
        stored = self.stored_statuses()
        for key, each in zip(hash_ids(self.transactions).tolist(), self.transactions.values(), strict=True):
            if key not in stored:
                assert each.time < self.now - SETTINGS.retention + CLOCK_LAG, f"deleted early: {each}"
                continue
            allowed = each.may_be(self.now)
            mature_at = each.time + SETTINGS.maturity
            if Status.WAITING in allowed and mature_at < min(self.now, self.heard) + CLOCK_LAG:
                allowed.add(Status.MATURED)
            if settled and mature_at < self.now - BACKFILL_LEAD and each.message["time"] == each.time:
                allowed.discard(Status.WAITING)
            assert stored[key] in allowed, f"{stored[key]!r} at {self.now}: {each}"

        processor = self.service.processor
        assert processor.detector.model.rows == len(self.transactions), "counted twice, or not at all"
        assert not self.service.metrics.counts["refresh_failures"]
        scored = {json.loads(value)["id"] for _, _, value, _ in self.broker.read("scores", 0, 10**9)}
        assert scored == self.transactions.keys()
        if len(stored) == len(self.transactions):
            self.check_memory(Counter(stored.values()))
        if settled:
            assert abs(processor.detector.clock.now - self.now) < HOUR, processor.detector.clock

    def check_memory(self, statuses):
        """What is in memory has had each change of status once."""
        processor = self.service.processor
        histories = processor.detector.featurizer.entities.histories
        merchants = processor.encoder.entity("merchant", pa.array([f"m{at}" for at in range(10)]))
        cleans = histories.table.records["clean_labels"][histories.table.find(merchants)].sum()
        assert cleans == self.clean >= statuses[Status.LEGITIMATE] + statuses[Status.MATURED]
        assert np.isin(histories.fraud_log.entities, merchants).sum() == statuses[Status.FRAUD]
        assert processor.monitor.snapshot().cohorts.frauds.sum() == statuses[Status.FRAUD]
        self.events["full checks"] += 1
