"""A back office's file of labels, as the messages that send it or take it back."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from hashlib import blake2b
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from stream_icll.durations import is_date
from stream_icll.errors import UserError
from stream_icll.files.formats import Reading
from stream_icll.files.labels import read_labels_file
from stream_icll.files.rejects import Notify, Reject
from stream_icll.kafka import Client
from stream_icll.kafka.topics import ensure_topics
from stream_icll.offline.sending import Message, send_keyed, wait_for_broker, written_labels, written_times
from stream_icll.schema.encoder import id_keys
from stream_icll.schema.outcomes import BLANK
from stream_icll.settings import FileSettings, KafkaSettings, Roles


@dataclass
class LabelsFile:
    """It is read whole before anything is sent, so that a mistake at its end sends nothing."""

    ids: list[str]
    fraud: np.ndarray  # 1, 0 or UNKNOWN
    known: np.ndarray  # NaN where it gives no time
    roles: Roles
    set_aside: int  # rows that could not be read

    @classmethod
    def read(cls, path: Path, roles: Roles, settings: FileSettings, notify: Notify) -> Self:
        set_aside: list[Reject] = []
        tables = read_labels_file(
            Reading([path], settings.encoding, settings.sheet, roles.aliases),
            roles,
            settings,
            set_aside,
            notify,
        )
        table = pa.concat_tables(tables, promote_options="permissive")
        table = table.filter(table["fraud"].to_numpy() != BLANK)
        if not len(table):
            raise UserError(f"Every label in {path} is blank, so there is nothing to send")
        fraud = table["fraud"].to_numpy()
        return cls(table["id"].to_pylist(), fraud, table["known"].to_numpy(), roles, len(set_aside))

    def file_id(self) -> str:
        """By what it says, so that a copy that was renamed, sorted or saved again is the same file."""
        labels = np.rec.fromarrays([id_keys(self.ids), self.fraud, np.nan_to_num(self.known)])
        return blake2b(np.unique(labels).tobytes(), digest_size=8).hexdigest()

    def messages(self, size: int, *, undo: bool) -> Iterator[list[Message]]:
        """So many at a time. An undo has its label's time, so that it waits for as long as that label does."""
        file_id = self.file_id()
        is_timed = ~np.isnan(self.known)
        dated = bool(is_timed.any()) and is_date(float(np.median(self.known[is_timed])))
        for start in range(0, len(self.ids), size):
            rows = slice(start, start + size)
            part: list[Message] = [
                {"id": id_, "undo": file_id} if undo else {"id": id_, "label": fraud, "file_id": file_id}
                for id_, fraud in zip(self.ids[rows], written_labels(self.fraud[rows]), strict=True)
            ]
            timed = np.flatnonzero(is_timed[rows])
            times = written_times(self.known[rows][timed], self.roles, dated=dated)
            for row, time in zip(timed.tolist(), times, strict=True):
                part[row]["time"] = time
            yield part


def send_to_kafka(parts: Iterable[list[Message]], client: Client, kafka: KafkaSettings) -> None:
    """Keyed by id, so that an undo follows its label."""
    topic = kafka.labels_topic
    with closing(client.admin()) as admin:
        partitions = ensure_topics(admin, [topic], kafka.partitions)[topic].partitions
    with closing(client.sender()) as sender:
        for messages in parts:
            send_keyed(sender, topic, partitions, [each["id"] for each in messages], messages)
            wait_for_broker(sender)
