"""What the dashboard says of the service, as time passes."""

import pytest

from stream_icll.monitor.service_metrics import ServiceMetrics
from stream_icll.monitor.verdict import service_verdict


def verdict_after(*periods):
    """Each period is its seconds, and the transactions, the unreadable messages and the lag in each of them."""
    now = 0
    metrics = ServiceMetrics(clock=lambda: now)
    for seconds, scored, unreadable, lag in periods:
        for _ in range(seconds):
            now += 1
            if scored:
                metrics.step(scored, 0.01)
            if unreadable:
                metrics.refuse(unreadable, "no id")
            metrics.beat(broker_ok=True, ready=True, lag=lag)
    return service_verdict(metrics)


BUSY = (60, 100, 0, 0)


@pytest.mark.parametrize(
    ("periods", "title", "tone", "detail"),
    [
        ([BUSY], "Healthy", "good", "Last transaction just now"),
        ([(5, 0, 0, 0)], "No transactions", "warn", "No transaction has been scored"),
        ([BUSY, (120, 0, 0, 0)], "No transactions", "warn", "Last transaction 2m ago"),
        ([BUSY, (1_200, 0, 0, 0)], "No transactions", "bad", "Last transaction 20m ago"),
        ([(1, 1, 0, 0), (99, 0, 0, 0)] * 5, "Healthy", "good", "ago"),
        ([BUSY, (120, 0, 100, 0)], "Messages cannot be read", "bad", "no id. Last transaction 2m ago"),
        ([(60, 80, 20, 0)], "Messages cannot be read", "warn", "20% of the latest"),
        ([(60, 0, 100, 0), (600, 100, 0, 0)], "Healthy", "good", "100 transactions a second"),
        ([(60, 100, 0, 3_000)], "Falling behind", "warn", "3,000 messages wait"),
        ([(60, 100, 0, 300_000)], "Falling behind", "bad", "300,000 messages wait"),
        ([(60, 10_000, 0, 3_000)], "Healthy", "good", "lag 3,000"),
    ],
)
def test_the_verdict_names_its_cause(periods, title, tone, detail):
    verdict = verdict_after(*periods)
    assert (verdict.title, verdict.tone) == (title, tone)
    assert detail in verdict.detail
