"""Send simulated card payments, and their labels a day late. Score them with:

stream-icll serve --state-dir state --amount amount --entity card --entity merchant
"""

import click

from stream_icll.producer import DAY, KafkaSettings, ReplaySettings, UserError, send_simulation


@click.command(help=__doc__)
@click.option("--bootstrap", default="localhost:9092", show_default=True)
@click.option("--days", type=int, help="How many to send. Endless if left out.")
@click.option("--seconds-a-day", default=5.0, show_default=True)
def main(bootstrap: str, days: int | None, seconds_a_day: float) -> None:
    pace = ReplaySettings(speed=DAY / seconds_a_day)
    try:
        sent = send_simulation(days, kafka=KafkaSettings(bootstrap=bootstrap), pace=pace)
    except UserError as error:
        raise click.ClickException(str(error)) from None
    print(f"Sent {sent.transactions:,} transactions")


if __name__ == "__main__":
    main()
