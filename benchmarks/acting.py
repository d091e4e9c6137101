"""Acting on the scores, with chargebacks alone: `python -m benchmarks.acting STREAM [SCENARIO ...]`."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np
import pandas as pd

from benchmarks.reference import reference
from benchmarks.streams import Stream
from stream_icll.durations import HOUR
from stream_icll.engine.answers import Score
from stream_icll.files import open_history
from stream_icll.kafka.memory import MemoryBroker
from stream_icll.monitor.monitor import Monitor
from stream_icll.offline.backtest import open_backtest
from stream_icll.offline.closed_loop import ClosedLoop
from stream_icll.offline.metrics import Results, alert_metrics, beside_estimates, ranking_metrics
from stream_icll.offline.replay import Replay
from stream_icll.schema.actions import DECISIONS, Action
from stream_icll.service.demo import MOST_AHEAD
from stream_icll.service.obeying import ObeyingTimeline
from stream_icll.service.service import Service
from stream_icll.settings import (
    AlertSettings,
    FileSettings,
    KafkaSettings,
    ModelSettings,
    Roles,
    StateSettings,
)

SEEDS = range(int(os.environ.get("SEEDS", 3)))
SCENARIOS = {
    "watching": {},
    "blocking": {"block_above": 0.0},
    "no-holdout": {"block_above": 0.0, "holdout": 0.0},
    "unannounced": {},
    "reviews": {},
    "served": {"block_above": 0.0},
}


class DecliningAlerts(ClosedLoop):
    """A payment system that stops every alert, and says nothing of it."""

    def follow(self, answers, fraud, time) -> None:
        self.stop(answers.key[answers.decisions.alert])


def roles_of(stream: Stream) -> Roles:
    return Roles(
        id=stream.id,
        time=(stream.time,),
        time_unit=stream.time_unit,
        label=stream.label,
        amount=stream.amount,
        entity=stream.entities,
    )


def backtested(stream: Stream, scenario: str, seed: int) -> dict[str, float]:
    roles = roles_of(stream)
    source = FileSettings(label_delay=(stream.label_delay, stream.label_delay), only_fraud_labels=True)
    alerts = AlertSettings(**SCENARIOS[scenario])
    settings = (source, ModelSettings(seed=seed), alerts, StateSettings())
    review_delay = HOUR if scenario == "reviews" else None
    with open_backtest([stream.path], roles, *settings, lambda _: None, review_delay) as backtest:
        if scenario == "unannounced":
            backtest.loop = DecliningAlerts(None, labels_cover=True)
        time = np.concatenate([played.time for played in backtest.play(explain=False)])
    return figures_of(stream, backtest.judged(), time, backtest.processor.monitor)


def served(stream: Stream, scenario: str, seed: int) -> dict[str, float]:
    """The whole service on SQLite, with a broker in memory, and a payment system that obeys it."""
    roles = roles_of(stream)
    broker = MemoryBroker()
    scores = []
    with TemporaryDirectory() as folder, ThreadPoolExecutor(1) as thread:
        state = StateSettings(state_dir=Path(folder))
        alerts = AlertSettings(**SCENARIOS[scenario])
        service = Service(broker, KafkaSettings(), state, roles, ModelSettings(seed=seed), alerts)
        timeline = ObeyingTimeline((stream.label_delay,) * 2, broker, service.stop, only_fraud=True)
        running = thread.submit(service.run)
        sent = 0
        with open_history([stream.path], roles, FileSettings(), notify=lambda _: None) as history:
            for count in Replay(history, timeline, roles, service.kafka).run(broker):
                sent += count
                while (
                    len(scores) < (sent if sent == history.rows else sent - MOST_AHEAD) and not running.done()
                ):
                    service.stop.wait(0.005)
                    records = broker.read("scores", len(scores), sent)
                    scores += [msgspec.json.decode(record[2], type=Score) for record in records]
                if sent == history.rows:
                    service.stop.set()
        running.result()
    rows, time = stream.read()
    action = [Action.HOLD_OUT if each.holdout else DECISIONS.index(each.decision) for each in scores]
    results = Results(
        fraud=rows[stream.label].to_numpy(bool),
        score=np.array([each.score for each in scores]),
        alert=np.array([each.alert for each in scores]),
        amount=rows[stream.amount].to_numpy(),
        time=time,
        warming_up=np.array([each.warming_up for each in scores]),
        entity=np.zeros(len(rows)),
        action=np.array(action),
    )
    return figures_of(stream, results, time, service.monitor())


def figures_of(stream: Stream, results: Results, time: np.ndarray, monitor: Monitor) -> dict[str, float]:
    review_cost = AlertSettings().review_cost
    judged = results[time - time[0] >= stream.judged_from]
    metrics = alert_metrics(judged, review_cost)
    figures = {
        "average precision": ranking_metrics(judged.fraud, judged.score)[0],
        "precision": metrics["precision"],
        "recall": metrics["recall"],
        "summed scores": metrics["predicted_over_actual"],
        "incidents": len(monitor.incidents),
        "unconfirmed": len(monitor.unconfirmed.spans),
    }
    for name, each in beside_estimates(results, monitor, roles_of(stream), review_cost).items():
        if each["estimate"] is not None:
            figures[f"{name} / truth"] = each["estimate"] / each["truth"]
            figures[f"{name} covered"] = float(each["low"] <= each["truth"] <= each["high"])
    return figures


if __name__ == "__main__":
    name, *scenarios = sys.argv[1:]
    for scenario in scenarios or SCENARIOS:
        run = served if scenario == "served" else backtested
        runs = pd.DataFrame([run(reference(name), scenario, seed) for seed in SEEDS])
        print(name, scenario, runs.mean().round(3).to_dict(), flush=True)
