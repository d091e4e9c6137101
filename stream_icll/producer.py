"""Sending transactions and their labels to Kafka from a script. `docs/producers.md` describes it."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from stream_icll.durations import DAY
from stream_icll.errors import UserError
from stream_icll.files import open_history
from stream_icll.kafka import client_for
from stream_icll.offline.replay import Replay
from stream_icll.offline.timeline import Timeline, label_delay
from stream_icll.settings import FileSettings, KafkaSettings, ReplaySettings, Roles
from stream_icll.simulator import LABEL_DELAY, ROLES, Simulator

__all__ = [
    "DAY",
    "FileSettings",
    "KafkaSettings",
    "ReplaySettings",
    "Roles",
    "Sent",
    "UserError",
    "send_files",
    "send_simulation",
]

# Given the number of transactions to come, it yields what to tell each time that some more have been sent.
Progress = Callable[[int], AbstractContextManager[Callable[[int], object]]]


@dataclass(frozen=True)
class Sent:
    """What the broker has acknowledged."""

    transactions: int
    labels: int
    set_aside: int = 0  # rows of the files that could not be read


def send_files(
    files: Iterable[str | PathLike[str]],
    *,
    roles: Roles | None = None,
    source: FileSettings | None = None,
    kafka: KafkaSettings | None = None,
    pace: ReplaySettings | None = None,
    notify: Callable[[str], None] = print,
    progress: Progress = lambda total: nullcontext(lambda count: None),
) -> Sent:
    """Send a history in the order of its times, each label when it would have become known."""
    roles = roles or Roles()
    source = source or FileSettings()
    kafka = kafka or KafkaSettings()
    pace = pace or ReplaySettings()
    client = client_for(kafka)
    paths = [Path(file) for file in files]
    with open_history(paths, roles, source, notify=notify) as history, progress(history.rows) as advance:
        timeline = Timeline(label_delay(source, history.span, notify), source.only_fraud_labels, pace.seed)
        replay = Replay(history, timeline, roles, kafka, history.id_prefix, pace.speed)
        for count in replay.run(client):
            advance(count)
    return Sent(history.rows, replay.labels_sent, len(history.set_aside))


def send_simulation(
    days: int | None = None, *, kafka: KafkaSettings | None = None, pace: ReplaySettings | None = None
) -> Sent:
    """Send simulated card payments, and their labels about a day late. Without `days` it never ends."""
    kafka = kafka or KafkaSettings()
    pace = pace or ReplaySettings()
    replay = Replay(Simulator(days, seed=pace.seed), Timeline(LABEL_DELAY), ROLES, kafka, speed=pace.speed)
    transactions = sum(replay.run(client_for(kafka)))
    return Sent(transactions, replay.labels_sent)
