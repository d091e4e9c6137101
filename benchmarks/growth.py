"""Each part at a usual size and at ten times that. Arguments: the parts to run."""

import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks import shapes
from benchmarks.parts import run_parts
from benchmarks.reference import backtest
from benchmarks.streams import DAY, Stream
from stream_icll.rules.files import read_rules
from stream_icll.settings import AlertSettings, StateSettings
from stream_icll.simulator import Simulator
from tests import streams
from tests.checkout import Checkout

PER_DAY = 3_000


def seconds(action: Callable, *arguments: object, times: int = 1, **options: object) -> float:
    """The median."""
    taken = []
    for _ in range(times):
        began = time.perf_counter()
        action(*arguments, **options)
        taken.append(time.perf_counter() - began)
    return statistics.median(taken)


def backtests() -> None:
    rng = np.random.default_rng(0)
    usual = shapes.cards(Simulator())
    noise = {f"x{at}": rng.normal(size=len(usual)).round(3) for at in range(72)}
    split = {
        name: usual[name] + "-" + rng.integers(10, size=len(usual)).astype(str)
        for name in ("card", "merchant")
    }
    frames = {
        "usual": usual,
        "10x rows": shapes.cards(Simulator(days=600)),
        "10x columns": usual.assign(**noise),
        "10x entities": usual.assign(**split),
    }
    with tempfile.TemporaryDirectory() as folder:
        for name, frame in frames.items():
            frame.to_csv(path := Path(folder, "rows.csv"), index=False)
            measured = backtest(
                Stream(path, "time", "fraud", "amount", DAY, 0, None, ("card", "merchant"), "s")
            )
            print(f"backtest, {name} {frame.shape}: {measured.seconds:.1f} s, {measured.megabytes:.0f} MB")


def rules() -> None:
    """Each has three clauses, one of which looks in the list."""
    rows = streams.payments(days=1, per_day=30_000)
    for count, listed in [(1, 1), (20, 100_000), (200, 1_000_000)]:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "stolen.txt").write_text(
                "\n".join(str(5_100_000_000_000_000 + at) for at in range(listed))
            )
            written = [
                f'[[rule]]\nname = "r{at}"\naction = "review"\n'
                f'when = "amount > {at} and card.count_hour > 1 and card in stolen"\n'
                for at in range(count)
            ]
            (path := Path(folder, "rules.toml")).write_text(
                '[lists]\nstolen = "stolen.txt"\n' + "".join(written)
            )
            loading = seconds(read_rules, path)
            with Checkout(
                StateSettings(state_dir=Path(folder)), alerts=AlertSettings(rules=path)
            ).running() as api:
                sent = iter(streams.transactions(rows))

                def score(size, api=api, sent=sent):
                    api.score([next(sent) for _ in range(size)])

                many = seconds(score, 1_000, times=15)
                one = seconds(score, 1, times=200)
            print(
                f"{count} rules and {listed:,} listed: {loading:.2f} s to load;"
                f" a request takes {one * 1e3:.1f} ms for one, {many * 1e3:.0f} ms for 1,000"
            )


def state() -> None:
    """A year of history, and a tenth of that, all within its retention."""
    for days in (36, 365):
        rows = streams.payments(days, PER_DAY, wave=(20, 30))
        with tempfile.TemporaryDirectory() as folder:
            stored = StateSettings(state_dir=Path(folder, "state"))
            streams.backtest(rows[:-PER_DAY], Path(folder), state=stored, retention=400 * DAY)
            alerts = AlertSettings(policy="threshold", threshold=0)  # so that there are reviews to list
            with Checkout(stored, alerts=alerts, retention=400 * DAY).running() as api:
                for start in range(len(rows) - PER_DAY, len(rows), PER_DAY // 3):
                    api.score(streams.transactions(rows[start : start + PER_DAY // 3]))
                paths = [
                    "/api/dashboard",
                    "/metrics",
                    "/api/reviews",
                    f"/v1/transactions/{rows.id.iloc[-PER_DAY]}",
                ]
                pages = {path: f"{seconds(api.ok, path, times=9) * 1e3:.0f} ms" for path in paths}
            backup = seconds(streams.command, "backup", Path(folder, "backup"), state=stored)
            forget = seconds(streams.command, "forget", "--entity", f"card={rows.card[0]}", state=stored)
            print(
                f"{len(rows):,} transactions in {days} days: {pages}; backup {backup:.1f} s, forget {forget:.1f} s"
            )


if __name__ == "__main__":
    run_parts(backtests, rules, state)
