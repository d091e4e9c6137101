"""The monitor's rates, model and incidents as Prometheus metrics, worked out when they are scraped."""

from collections.abc import Callable, Iterator
from typing import Any

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from stream_icll.monitor.cohorts import Cohorts
from stream_icll.monitor.currencies import TOTALS
from stream_icll.monitor.estimates import recent_rates
from stream_icll.monitor.incidents import KINDS
from stream_icll.monitor.monitor import Monitor

# Each gauge's name and help, by its key in `recent_rates` or in the model's summary.
RATE_GAUGES = {
    "confirmed": ("confirmed_fraud_rate", "Recent fraud rate by labels, allowing for those still to come."),
    "expected": ("expected_fraud_rate", "Recent mean score."),
    "alert_rate": ("alert_rate", "Recent share of transactions that raised an alert."),
    "precision": ("precision", "Recent share of alerts that were fraud."),
    "recall": ("recall", "Recent share of frauds that raised an alert."),
}
MODEL_GAUGES = {
    "version": ("model_version", "Version of the model that is serving."),
    "window": ("window_examples", "Examples in the window at the last refresh."),
    "frauds": ("window_frauds", "Frauds in the window at the last refresh."),
    "clusters": ("clusters", "Clusters found at the last refresh."),
    "mixed_clusters": ("mixed_clusters", "Clusters that hold both classes."),
    "borderline_share": ("borderline_share", "Share of the window that reaches layer 2."),
}
LAYER_GAUGES = {
    "rare_share": "Share of the rare class that a layer is given, before resampling.",
    "sampled_share": "Share of the rare class that a layer learns from, after resampling.",
}
RULE_GAUGES = {
    "hits": "Transactions that a rule has decided or, in shadow, would have.",
    "amount": "Money in those.",
    "precision": "Share of those that were fraud, where they were not blocked.",
    "fraud_amount": "Money in the confirmed frauds among them.",
}


class MonitorCollector(Collector):
    """Reads a snapshot at each scrape. It is given a function, since a recovery replaces the monitor."""

    def __init__(self, current_monitor: Callable[[], Monitor]) -> None:
        self._current_monitor = current_monitor

    def collect(self) -> Iterator[Metric]:
        monitor = self._current_monitor().snapshot()
        model = monitor.model or {}
        yield from _gauges(RATE_GAUGES, recent_rates(monitor))
        yield from _gauges(MODEL_GAUGES, model)
        yield from _layer_gauges(model.get("layers", []))
        yield _money_gauge(monitor.completed().cohorts)
        cost = monitor.cohorts.held_fraud_amount.sum()
        yield GaugeMetricFamily(
            "stream_icll_holdout_cost", "Money in confirmed frauds that were held out.", cost
        )
        yield _currency_gauge(monitor.currencies.figures())
        yield from _rule_gauges(monitor.rule_figures())
        yield from _incident_metrics(monitor)


def _gauges(gauges: dict[str, tuple[str, str]], values: dict[str, Any]) -> Iterator[Metric]:
    for key, (name, help_text) in gauges.items():
        yield GaugeMetricFamily(f"stream_icll_{name}", help_text, values.get(key))


def _layer_gauges(layers: list[dict[str, Any]]) -> Iterator[Metric]:
    for key, help_text in LAYER_GAUGES.items():
        by_layer = {layer["name"]: layer[key] for layer in layers}
        yield _labelled_gauge(f"layer_{key}", help_text, "layer", by_layer)


def _rule_gauges(rules: list[dict[str, Any]]) -> Iterator[Metric]:
    for key, help_text in RULE_GAUGES.items():
        yield _labelled_gauge(f"rule_{key}", help_text, "rule", {rule["name"]: rule[key] for rule in rules})


def _money_gauge(cohorts: Cohorts) -> Metric:
    caught = cohorts.caught_amount.sum()
    by_outcome = {"caught": caught, "missed": cohorts.fraud_amount.sum() - caught}
    help_text = "Money in confirmed frauds and those that the hold-out stands for, by whether they alerted."
    return _labelled_gauge("fraud_amount", help_text, "outcome", by_outcome)


def _currency_gauge(currencies: list[dict[str, Any]]) -> Metric:
    help_text = "Money in confirmed frauds, in each currency as it was written."
    family = GaugeMetricFamily("stream_icll_currency_fraud_amount", help_text, labels=["currency", "outcome"])
    for each in currencies:
        for total in TOTALS:
            family.add_metric([each["currency"], total], each[total])
    return family


def _incident_metrics(monitor: Monitor) -> Iterator[Metric]:
    open_kinds = [incident.kind for incident in monitor.incidents if incident.end is None]
    by_kind: dict[str, float] = {kind: open_kinds.count(kind) for kind in KINDS}
    yield _labelled_gauge("open_incidents", "Incidents open now.", "kind", by_kind)
    yield CounterMetricFamily("stream_icll_incidents", "Incidents opened.", monitor.tracker.opened)


def _labelled_gauge(name: str, help_text: str, label: str, values: dict[str, float]) -> Metric:
    family = GaugeMetricFamily(f"stream_icll_{name}", help_text, labels=[label])
    for label_value, value in values.items():
        if value is not None:
            family.add_metric([label_value], value)
    return family
