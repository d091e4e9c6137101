"""The merging of partitions, with a broker that misbehaves on cue."""

from stream_icll.kafka import Topic
from stream_icll.kafka.topics import ensure_topics
from stream_icll.service import buffers
from stream_icll.settings import StateSettings
from tests import streams
from tests.streams import InProcess, WatchedBroker


class StuckLabels(WatchedBroker):
    """The labels partition always claims to have more, as when its leader is gone."""

    def position(self, partition):
        position = super().position(partition)
        return position._replace(lag=position.lag + 5) if partition[0] == "labels" else position

    def _unread(self):
        return [each for each in super()._unread() if self._next[each] < self.end(each[0])]

    def all_read(self):
        return self._next and not self._unread()


def test_live_transactions_never_wait_for_labels(tmp_path, payments, monkeypatch):
    monkeypatch.setattr(buffers, "PATIENCE", 3_600)
    with InProcess(StateSettings(state_dir=tmp_path), StuckLabels()).running() as service:
        service.feed()
        assert len(service.feed(streams.transactions(payments[:50]))) == 50


def test_a_backlog_waits_for_a_silent_partition_but_not_for_ever(tmp_path, payments, monkeypatch):
    monkeypatch.setattr(buffers, "PATIENCE", 3_600)
    service = InProcess(StateSettings(state_dir=tmp_path), StuckLabels())
    service.put("transactions", streams.transactions(payments[:50]))
    with service.running():
        assert service.feed() == []
        monkeypatch.setattr(buffers, "PATIENCE", 0.1)
        service.until(lambda: service.counts["transactions"] == 50)


def test_a_flood_of_old_labels_does_not_come_before_a_live_transaction(tmp_path, payments):
    flood = streams.labels(payments[:100], delay=0) * 1_000
    labels_when_scored = []

    class Noting(WatchedBroker):
        """Notes how many labels had been read when each batch of scores went out."""

        def send(self, topic, messages, headers=None):
            messages = list(messages)
            if topic == "scores" and messages:
                labels_when_scored.append(service.counts["labels"])
            super().send(topic, messages, headers)

    with InProcess(StateSettings(state_dir=tmp_path), Noting()).running() as service:
        service.feed(streams.transactions(payments[:100]))
        service.feed(streams.transactions(payments[100:101]), flood)
    assert labels_when_scored[-1] < len(flood) / 2 and service.counts["labels"] == len(flood)


def test_a_new_topic_is_waited_for_until_the_metadata_has_its_partitions():
    class Lagging(WatchedBroker):
        """A cluster that is slow to learn of a topic that it has just created."""

        answers = iter([{}, {}, {"new": Topic("id", 0)}, {"new": Topic("id", 3)}])

        def describe(self, topics):
            return next(self.answers)

    assert ensure_topics(Lagging(), ["new"], 3) == {"new": Topic("id", 3)}
