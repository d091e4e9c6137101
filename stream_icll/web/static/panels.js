// The stream's charts and panels, which the dashboard and the report share.

import { Chart, timeAxis } from "./charts.js";
import { el, panel } from "./elements.js";
import { compact, percent } from "./formats.js";
import { alertTable, currencyTable, incidentList, isRise, layerSummary, ruleTable, segmentBars } from "./tables.js";

const MARKS = { freeze: "Frozen", rollback: "Labels rolled back" };

function fraudRateChart(parent) {
  const bound = { width: 0, dots: () => [], class: "bound" };
  return new Chart(parent, {
    title: "Fraud rate",
    hint: "By transaction time. Confirmed allows for labels still to come, within its 95% band; expected comes from scores alone. Incidents are shaded.",
    empty: "The fraud rate appears with the first labels.",
    height: 270,
    format: percent,
    lines: [
      { key: "confirmed", label: "Confirmed", color: "blue" },
      { key: "expected", label: "Expected", color: "orange", dash: [6, 4] },
      { key: "low", label: "Low", ...bound },
      { key: "high", label: "High", ...bound },
    ],
    band: [4, 3],
    // The band of a period with few rows is very tall, and must not flatten the lines.
    range: (plot) => {
      const [lines, high] = [plot.data.slice(1, 3).flat(), plot.data[4]].map((values) => Math.max(0, ...values));
      return [0, 1.05 * (Math.min(Math.max(lines, high), 1.5 * lines) || high || 0.01)];
    },
  });
}

function qualityChart(parent) {
  return new Chart(parent, {
    title: "Precision and recall",
    empty: "These need alerts and their labels.",
    format: percent,
    range: [0, 1],
    lines: [
      { key: "precision", label: "Precision", color: "violet" },
      { key: "recall", label: "Recall", color: "green" },
    ],
  });
}

function alertRateChart(parent) {
  return new Chart(parent, {
    title: "Alert rate",
    empty: "No transactions yet.",
    format: percent,
    range: (_plot, _low, high) => [0, 1.1 * high || 0.01],
    lines: [{ key: "alert_rate", label: "Share of transactions", filled: true }],
  });
}

function moneyChart(parent) {
  return new Chart(parent, {
    title: "Money in confirmed fraud, cumulative",
    empty: "No transactions yet.",
    format: compact,
    lines: [
      { key: "caught_amount", label: "Caught", color: "green", filled: true },
      { key: "missed_amount", label: "Missed", color: "red" },
    ],
  });
}

// Lay them out in `root`, and return the function that fills them.
export function streamPanels(root) {
  const row = (layout = "") => root.appendChild(el("div", `row ${layout}`));
  const [top, middle, bySegment, bottom, extra] = [
    row("wide-narrow"),
    row("fitted"),
    row(),
    row("wide-narrow"),
    row("fitted"),
  ];
  const charts = [fraudRateChart(top), qualityChart(middle), alertRateChart(middle), moneyChart(middle)];
  const incidents = panel(top, { title: "Incidents", empty: "No incidents.", render: incidentList });
  const segments = panel(bySegment, { title: "Where the fraud is", render: segmentBars });
  const alerts = panel(bottom, {
    title: "Latest alerts",
    empty: "No alerts yet.",
    render: alertTable,
    holdsStill: true,
  });
  const noLayers = "The layers appear after the first refresh, which needs labelled frauds.";
  const layers = panel(bottom, { title: "ICLL layers", empty: noLayers, render: layerSummary });
  const rules = panel(extra, { title: "Rules", render: ruleTable });
  const currencies = panel(extra, { title: "Confirmed fraud by currency", render: currencyTable });

  return (stream, locked = false) => {
    const spans = [
      ...stream.incidents.map(({ kind, start, end }) => ({ start, end, color: isRise({ kind }) ? "red" : "orange" })),
      ...stream.marks.map(({ kind, start, end }) => ({ start, end, color: "grey", name: MARKS[kind] })),
    ];
    charts.at(-1).card.hidden = !stream.has_amount;
    for (const chart of charts) {
      const keys = ["time", ...chart.options.lines.map((line) => line.key)];
      chart.draw(
        timeAxis(stream.dated),
        keys.map((key) => stream.timeline?.[key] ?? []),
        spans,
      );
    }
    incidents(stream.incidents, stream);
    segments(stream.segments, stream);
    alerts(locked ? "locked" : stream.alerts, stream);
    layers(stream.model, stream);
    rules(stream.rules, stream);
    currencies(stream.currencies.length > 1 ? stream.currencies : [], stream);
  };
}
