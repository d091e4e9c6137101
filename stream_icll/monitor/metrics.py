"""The monitor's figures as Prometheus metrics, worked out when they are scraped."""

from collections.abc import Callable, Iterator

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from stream_icll.monitor.incidents import KINDS
from stream_icll.monitor.monitor import Monitor
from stream_icll.monitor.view import recent_rates

RATES = {
    "confirmed": ("confirmed_fraud_rate", "Recent fraud rate by labels, allowing for those still to come."),
    "expected": ("expected_fraud_rate", "Recent mean score."),
    "alert_rate": ("alert_rate", "Recent share of transactions that raised an alert."),
    "precision": ("precision", "Recent share of alerts that were fraud."),
    "recall": ("recall", "Recent share of frauds that raised an alert."),
}
MODEL = {
    "version": ("model_version", "Version of the model that is serving."),
    "window": ("window_examples", "Examples in the window at the last refresh."),
    "frauds": ("window_frauds", "Frauds in the window at the last refresh."),
    "clusters": ("clusters", "Clusters found at the last refresh."),
    "mixed_clusters": ("mixed_clusters", "Clusters that hold both classes."),
    "borderline_share": ("borderline_share", "Share of the window that reaches layer 2."),
}
LAYERS = {
    "rare_share": "Share of the rare class that a layer is given, before resampling.",
    "sampled_share": "Share of the rare class that a layer learns from, after resampling.",
}


class MonitorCollector(Collector):
    def __init__(self, monitor: Callable[[], Monitor]) -> None:
        self._monitor = monitor

    def collect(self) -> Iterator[Metric]:
        monitor = self._monitor().snapshot()
        rates, model = recent_rates(monitor), monitor.model or {}
        for values, names in (rates, RATES), (model, MODEL):
            for key, (name, text) in names.items():
                yield GaugeMetricFamily(f"stream_icll_{name}", text, values.get(key))
        for key, text in LAYERS.items():
            layers = {layer["name"]: layer[key] for layer in model.get("layers", [])}
            yield _by("layer", f"layer_{key}", text, layers)

        caught = monitor.cohorts.caught_amount.sum()
        money = {"caught": caught, "missed": monitor.cohorts.fraud_amount.sum() - caught}
        yield _by("outcome", "fraud_amount", "Money in confirmed frauds, by whether they alerted.", money)
        open_now = [incident.kind for incident in monitor.incidents if incident.end is None]
        yield _by("kind", "open_incidents", "Incidents open now.", {k: open_now.count(k) for k in KINDS})
        yield CounterMetricFamily("stream_icll_incidents", "Incidents opened.", monitor.casebook.opened)


def _by(label: str, name: str, text: str, values: dict[str, float]) -> Metric:
    family = GaugeMetricFamily(f"stream_icll_{name}", text, labels=[label])
    for key, value in values.items():
        if value is not None:
            family.add_metric([key], value)
    return family
