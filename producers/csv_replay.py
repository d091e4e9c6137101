"""Replay a file to Kafka, its labels a week late: python producers/csv_replay.py FILE [HOST:PORT]

`stream-icll replay` does this with every option. Copy this one to change what is sent.
"""

import sys

from stream_icll.producer import DAY, FileSettings, KafkaSettings, Roles, send_files


def main(file: str, bootstrap: str = "localhost:9092") -> None:
    sent = send_files(
        [file],
        roles=Roles(),  # such as Roles(time=("paid_at",), label="fraud"); those left out are inferred
        source=FileSettings(label_delay=(7 * DAY, 7 * DAY)),
        kafka=KafkaSettings(bootstrap=bootstrap),
    )
    print(f"Sent {sent.transactions:,} transactions")


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
