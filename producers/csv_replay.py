"""Replay a file to Kafka, its labels a week late: python producers/csv_replay.py FILE [HOST:PORT]

`stream-icll replay` does this with every option. Copy this one to change what is sent.
"""

import sys
from pathlib import Path

from stream_icll.durations import DAY
from stream_icll.files import open_history
from stream_icll.kafka import client_for
from stream_icll.offline.replay import Replay
from stream_icll.offline.timeline import Timeline
from stream_icll.settings import FileSettings, KafkaSettings, Roles


def main(file: str, bootstrap: str = "localhost:9092") -> None:
    roles = Roles()  # such as Roles(time=("paid_at",), label="fraud"); those left out are inferred
    kafka, labels = KafkaSettings(bootstrap=bootstrap), Timeline((7 * DAY, 7 * DAY))
    with open_history([Path(file)], roles, FileSettings(), notify=print) as history:
        sent = sum(Replay(history, labels, roles, kafka, history.id_prefix).run(client_for(kafka)))
    print(f"Sent {sent:,} transactions")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
