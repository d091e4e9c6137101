"""The service on simulated traffic, in one process."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event
from typing import Any

import msgspec
import numpy as np

from stream_icll.durations import DAY
from stream_icll.engine.answers import Score
from stream_icll.kafka.memory import MemoryBroker
from stream_icll.offline.metrics import Results, alert_metrics, ranking_metrics
from stream_icll.offline.replay import Replay
from stream_icll.service.obeying import ObeyingTimeline
from stream_icll.service.service import Service
from stream_icll.settings import AlertSettings, KafkaSettings, StateSettings
from stream_icll.simulator import LABEL_DELAY, ROLES, Simulator

PERIOD = 4  # days
DAYS = 60
WAVE = (32, 40)
BLOCK_ABOVE = 0.9
MOST_AHEAD = 5_000  # transactions sent but not yet scored
STORY = (
    f"The detector starts out knowing nothing, and labels come about a day late. On day {WAVE[0] + 1} a kind of\n"
    f"fraud that it has never seen arrives in a wave, which ebbs after day {WAVE[1]}. Alerts that score\n"
    f"{BLOCK_ABOVE} or more are blocked and get no label, but for one in twenty that is held out to learn from."
)


@dataclass
class Demo:
    """A simulator that feeds a service through a broker in memory."""

    service: Service
    broker: MemoryBroker
    simulator: Simulator
    speed: float

    def periods(self) -> Iterator[dict[str, Any]]:
        """Run it, and judge the published scores a few days at a time."""
        stop = self.service.stop
        truth = self.simulator.payments()
        with ThreadPoolExecutor(2) as threads:
            jobs = [threads.submit(self.service.run), threads.submit(self._send)]
            try:
                judged = 0
                for day in range(0, self.simulator.days or 10**9, PERIOD):
                    fraud = np.concatenate([next(truth).pattern for _ in range(PERIOD)]) > 0
                    while self.broker.end("scores") < judged + len(fraud):
                        for job in jobs:
                            if job.done():
                                job.result()
                        if stop.wait(0.05):
                            return
                    yield self._judge(day, fraud, judged)
                    judged += len(fraud)
            finally:
                stop.set()

    def _send(self) -> None:
        """No faster than the service reads and refreshes, however short the demo is made."""
        service = self.service
        sent = 0
        replay = Replay(
            self.simulator,
            ObeyingTimeline(LABEL_DELAY, self.broker, service.stop),
            ROLES,
            service.kafka,
            speed=self.speed,
            stop=service.stop,
        )
        for count in replay.run(self.broker):
            sent += count
            while self._is_busy(sent) and not service.stop.is_set():
                time.sleep(0.01)

    def _is_busy(self, sent: int) -> bool:
        if sent - self.broker.end("scores") > MOST_AHEAD:
            return True
        processor = self.service.processor
        return processor is not None and processor.detector.model.is_fitting

    def _judge(self, day: int, fraud: np.ndarray, start: int) -> dict[str, Any]:
        scores = [
            msgspec.json.decode(value or b"", type=Score)
            for _, _, value, _ in self.broker.read("scores", start, len(fraud))
        ]
        score = np.array([each.score for each in scores])
        alert = np.array([each.alert for each in scores])
        figures = alert_metrics(Results(fraud, score, alert, *np.zeros((5, len(fraud)))), 0)
        note = ""
        if scores[0].warming_up:
            note = "  warming up"
        elif WAVE[0] <= day < WAVE[1]:
            note = "  fraud wave"
        period = {"days": f"{day + 1}-{day + PERIOD}", "payments": len(fraud), "note": note}
        period["blocked"] = sum(each.decision == "block" for each in scores)
        return figures | period | {"average_precision": ranking_metrics(fraud, score)[0]}


@contextmanager
def open_demo(seconds: float, linger: bool, stop: Event, *, has_api: bool = False) -> Iterator[Demo]:
    broker = MemoryBroker()
    simulator = Simulator(days=None if linger else DAYS, wave=WAVE)
    with TemporaryDirectory(prefix="stream-icll-") as folder:
        service = Service(
            broker,
            KafkaSettings(),
            StateSettings(state_dir=Path(folder)),
            ROLES,
            alerts=AlertSettings(block_above=BLOCK_ABOVE),
            stop=stop,
            has_api=has_api,
        )
        yield Demo(service, broker, simulator, DAYS * DAY / seconds)
