"""A finished backtest's figures: as JSON, as text and as a report."""

from typing import Any

from stream_icll.cli.output import format_table, show
from stream_icll.durations import format_duration
from stream_icll.monitor.view import stream_view
from stream_icll.offline.backtest import Backtest
from stream_icll.offline.judging import (
    basis_of,
    by_period,
    cautions,
    describe_basis,
    judged_rows,
    show_moment,
)
from stream_icll.offline.metrics import beside_estimates, summarise
from stream_icll.schema.money import currency_name
from stream_icll.settings import AlertSettings
from stream_icll.web.curves import LabelledScores
from stream_icll.web.hindsight import timeline_in_hindsight
from stream_icll.web.report import render_report

Table = list[list[Any]]  # under a row of headings


class Summary:
    """It leads with the rows after the warm-up, since only they say how the model would serve."""

    def __init__(self, run: Backtest, alerts: AlertSettings) -> None:
        history = run.history
        self._run = run
        self._alerts = alerts
        self._roles = history.roles
        judged = run.judged()
        warm = judged[~judged.warming_up]
        self._charted = warm if len(warm) else judged
        self._overall = summarise(judged, self._roles, alerts)
        periods = by_period(warm)
        self.figures: dict[str, Any] = {
            "transactions": history.rows,
            "set_aside": len(history.set_aside),
            "warming_up": int(run.results.warming_up.sum()),
            **self._overall,
            "refreshes": run.counts["refreshes"],
            "incidents": len(run.processor.monitor.incidents),
            "judged": judged_rows(judged, history),
            "after_warm_up": basis_of(warm) | summarise(warm, self._roles, alerts),
            "periods": periods,
            "cautions": cautions(warm, periods) + self._currency_cautions(),
        }
        if run.loop:
            monitor = run.processor.monitor
            self.figures["estimates"] = beside_estimates(judged, monitor, self._roles, alerts.review_cost)
        if rules := run.rules.figures(has_amount=bool(self._roles.amount), labels_cover=history.labels_cover):
            self.figures["rules"] = rules
        if currencies := run.currencies.figures():
            self.figures["currencies"] = currencies

    def text(self) -> str:
        figures = self.figures
        parts = [describe_basis(figures["judged"]), format_table(self._comparison())]
        if len(figures["periods"]) > 1:
            parts.append(format_table(_rows(self._periods())))
        parts.append(format_table([[caption, value] for caption, value in self._counts().items()]))
        if len(figures.get("currencies", ())) > 1:
            parts.append(format_table(_rows(figures["currencies"])))
        if "rules" in figures:
            parts.append(format_table(_rows(figures["rules"])))
        return "\n\n".join(parts + figures["cautions"])

    def report(self, subject: str) -> str:
        """Its tiles and charts are of the rows after the warm-up, if there are any."""
        has_warm_rows = bool(self.figures["after_warm_up"]["rows"])
        _, *comparison = self._comparison()
        tiles = {caption: show(warm if has_warm_rows else overall) for caption, warm, overall in comparison}
        notes = [*self.figures["cautions"], describe_basis(self.figures["judged"])]
        if has_warm_rows:
            notes.append("The tiles and charts are of the rows after the warm-up.")
        notes.append(describe_run(self._run, self._alerts))
        charted = self._charted
        stream = stream_view(self._run.processor.monitor.snapshot())
        stream["timeline"] = timeline_in_hindsight(charted)
        return render_report(
            title=f"Backtest of {subject}",
            metrics=tiles | self._counts(),
            runs={"stream-icll": LabelledScores(charted.fraud, charted.score, charted.amount)},
            stream=stream,
            review_cost=self._alerts.review_cost if self._roles.amount else None,
            tables={"By period, after the warm-up": self._periods()},
            notes=notes,
        )

    def _comparison(self) -> Table:
        warm = self.figures["after_warm_up"]
        judged = self.figures["judged"]
        rows: Table = [
            ["", "after warm-up", "all rows"],
            ["rows judged", warm["rows"], judged["rows"]],
            ["base rate", _percent(warm["base_rate"]), _percent(judged["base_rate"])],
        ]
        return rows + [[self._caption(key), warm.get(key), value] for key, value in self._overall.items()]

    def _periods(self) -> list[dict[str, str]]:
        return [
            {
                "from": show_moment(period["first"]),
                "to": show_moment(period["last"]),
                "frauds": show(period["frauds"]),
                "base rate": _percent(period["base_rate"]),
                **{
                    self._caption(key): show(period[key])
                    for key in ("average_precision", "precision", "recall")
                },
            }
            for period in self.figures["periods"]
        ]

    def _counts(self) -> dict[str, str]:
        keys = ("transactions", "set_aside", "warming_up", "refreshes", "incidents")
        counts = {self._caption(key): show(self.figures[key]) for key in keys}
        for key, figures in self.figures.get("estimates", {}).items():
            counts[f"{key.replace('_', ' ')}, true and estimated"] = _show_beside(**figures)
        return counts

    def _currency_cautions(self) -> list[str]:
        if not self._run.without_rate:
            return []
        names = ", ".join(sorted(map(currency_name, self._run.without_rate)))
        home = self._run.processor.detector.exchange.home
        only = "" if home is None else f" is in {currency_name(home)} alone, and"
        return [
            f"The money{only} leaves out {names}, for which there is no rate; give them with --rates FILE."
        ]

    def _caption(self, key: str) -> str:
        """A metric's name for people, from its key in the JSON."""
        first_entity = self._roles.entity[0] if self._roles.entity else ""
        captions = {
            "roc_auc": "ROC AUC",
            "warming_up": "scored while warming up",
            "set_aside": "rows set aside",
            "predicted_over_actual": "summed scores / frauds",
            "blocked_legitimate": "blocked though legitimate",
            "money_lost_to_holdout": "money lost to the hold-out",
            "money_saved": "money saved, after reviews",
            "top_k_precision": f"precision of the top {self._alerts.top_k} by {first_entity} a day",
        }
        return captions.get(key, key.replace("_", " "))


def describe_run(run: Backtest, alerts: AlertSettings) -> str:
    """The two settings that change a result most."""
    parameter = {"fbeta": "beta", "cost": "review_cost"}.get(alerts.policy, alerts.policy)
    flags = f"--policy {alerts.policy} --{parameter.replace('_', '-')} {getattr(alerts, parameter):g}"
    if alerts.block_above is not None:
        flags += f" --block-above {alerts.block_above:g}"
    delay = " to ".join(dict.fromkeys(map(format_duration, run.timeline.delay)))
    own_times = "at their own times, or else " if run.history.has_label_times else ""
    return f"Alerts are by {flags}. Labels came {own_times}{delay} late."


def _rows(records: list[dict[str, Any]]) -> Table:
    return [[key.replace("_", " ") for key in records[0]], *(list(each.values()) for each in records)]


def _percent(share: float | None) -> str:
    return show(None) if share is None else f"{share:.3%}"


def _show_beside(truth: float, estimate: float | None, low: float, high: float) -> str:
    if estimate is None:
        return f"{show(truth)}, unknown"
    return f"{show(truth)}, {show(estimate)} ({show(low)} to {show(high)})"
