"""A service on a real cluster, with traffic for it and a check of what it made of that."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from tests import rig, streams
from tests.rig import QUICK_GROUP, Serving, until
from tests.streams import FLAGS

TOPICS = ("transactions", "labels", "scores", "dead-letters", "drift")


@dataclass
class Topics:
    """Names that no other test uses, so that tests can share a cluster."""

    prefix: str

    def __getattr__(self, name):
        return f"{self.prefix}-{name.replace('_', '-')}"

    @property
    def every(self):
        return [getattr(self, name) for name in TOPICS]

    def flags(self, cluster):
        topics = [word for name in TOPICS for word in (f"--{name}-topic", getattr(self, name))]
        return ["--bootstrap", cluster.address, "--group", self.prefix, *topics]


@dataclass
class Deployment:
    """One service's topics and state on a cluster, and traffic for it."""

    cluster: rig.Cluster
    topics: Topics
    client: str
    state: Path
    payments: pd.DataFrame

    def flags(self, *more, group=QUICK_GROUP):
        state = [] if "--state-url" in more else ["--state-dir", self.state]
        return [*self.topics.flags(self.cluster), *FLAGS, "--client", self.client, *group, *state, *more]

    def serve(self, *more, **options):
        return Serving(*self.flags(*more, **options))

    def transactions(self, start, stop):
        return streams.transactions(self.payments[start:stop])

    def labels(self, start, stop):
        """Known at once, so that each is due with the next transaction."""
        return streams.labels(self.payments[start:stop], delay=0)

    def send(self, start, stop, partition=0):
        self.cluster.send(self.topics.transactions, self.transactions(start, stop), partition)
        self.cluster.send(self.topics.labels, self.labels(start, stop), partition)

    def finish(self, service, rows, state=None, closing=1):
        """Stop the service once it has caught up. It must have scored these rows, and learned each label once.

        So many later transactions are sent to make the last labels due.
        """
        later = self.transactions(0, 1)[0] | {"time": int(rows.time.max()) + 60}
        last_ids = [f"last{at}" for at in range(closing)]
        self.cluster.send(self.topics.transactions, [later | {"id": each} for each in last_ids])
        scores = self.cluster.scores(self.topics.scores, len(rows) + closing)
        expected = (len(rows) + closing, len(rows), rows.fraud.sum())
        until(lambda: streams.remembered(state or self.state)[:2] >= expected[:2], what="every label")
        assert service.stop() == 0
        assert {score["id"] for score in scores} == {*rows.id, *last_ids}
        assert streams.remembered(state or self.state) == expected
        assert "Traceback" not in service.log()
