"""Send simulated card payments, and their labels a day late. Score them with:

stream-icll serve --state-dir state --amount amount --entity card --entity merchant
"""

import click

from stream_icll.durations import DAY
from stream_icll.errors import UserError
from stream_icll.kafka import client_for
from stream_icll.offline.replay import Replay
from stream_icll.offline.timeline import Timeline
from stream_icll.settings import KafkaSettings
from stream_icll.simulator import LABEL_DELAY, ROLES, Simulator


@click.command(help=__doc__)
@click.option("--bootstrap", default="localhost:9092", show_default=True)
@click.option("--days", type=int, help="How many to send. Endless if left out.")
@click.option("--seconds-a-day", default=5.0, show_default=True)
def main(bootstrap: str, days: int | None, seconds_a_day: float) -> None:
    kafka = KafkaSettings(bootstrap=bootstrap)
    replay = Replay(Simulator(days), Timeline(LABEL_DELAY), ROLES, kafka, speed=DAY / seconds_a_day)
    try:
        print(f"Sent {sum(replay.run(client_for(kafka))):,} transactions")
    except UserError as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
