"""What a worker tells its operators: health, metrics and the log."""

import logging
import time
from collections import Counter

from stream_icll.monitor.service_metrics import ServiceMetrics
from stream_icll.processor import Processor, Result

log = logging.getLogger(__name__)

GAUGE_INTERVAL = 1.0  # seconds; a budget's threshold is a quantile, too costly for every step


class Reporter:
    """Keeps the service's metrics up to date with a processor."""

    def __init__(self, metrics: ServiceMetrics, processor: Processor) -> None:
        self._metrics = metrics
        self._processor = processor
        self._gauged = 0.0
        self._lag = 0

    def stepped(self, result: Result) -> None:
        self.count(result.counts)
        for incident in result.incidents:
            log.warning("%s", incident.summary, extra={"incident": incident.id})

    def count(self, counts: Counter[str]) -> None:
        for name, count in counts.items():
            if count:
                self._metrics.count(name, count)
        if counts["refreshes"]:
            message = "Version %(version)d is serving, fitted on %(window)d examples with %(frauds)d frauds"
            log.info(message, self._processor.detector.model.summary())
        if counts["reused_ids"]:
            message = "%d transactions reused an id with other content; labels go to the latest"
            log.warning(message, counts["reused_ids"])
        if counts["undos_unmatched"]:
            message = (
                "%d labels were not undone: their file had not given them, or has changed since it was sent"
            )
            log.warning(message, counts["undos_unmatched"])

    def sent(self, scores: int, received: float) -> None:
        """Of transactions whose oldest was received then."""
        self._metrics.step(scores, time.monotonic() - received)

    def refused(self, messages: int, reason: str) -> None:
        self._metrics.refuse(messages, reason)

    def beat(self, *, broker_ok: bool, ready: bool, lag: int) -> None:
        """The loop has turned."""
        self._lag = lag
        self._metrics.beat(broker_ok=broker_ok, ready=ready, lag=lag)

    def gauge(self) -> None:
        """Call between steps."""
        if time.monotonic() - self._gauged > GAUGE_INTERVAL:
            self._gauged = time.monotonic()
            for name, value in self._processor.gauges().items():
                self._metrics.gauge(name, value)

    def waiting_for_broker(self) -> None:
        """The loop is not stuck, although it cannot turn."""
        self._metrics.beat(broker_ok=False, ready=False, lag=self._lag)
