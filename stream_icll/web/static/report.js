// The report: figures, notes, tables, the curves of each run, and the stream's panels.
"use strict";

const report = JSON.parse(byId("data").textContent);

byId("figures").append(...report.figures.map(([label, value]) => tile(label, value)));
if (report.notes.length) {
  byId("summary").append(el("section", "card", el("h2", "", "Notes"), el("ul", "", ...report.notes.map((note) => el("li", "", note)))));
}
for (const [title, records] of report.tables) {
  const rows = records.map(Object.values);
  byId("summary").append(el("section", "card", el("h2", "", title), el("div", "scroll whole", table(Object.keys(records[0]), rows))));
}

// uPlot wants one y for each x. Where a curve is vertical, the tied points are set a hair apart.
function distinct([xs, ys]) {
  let last = -Infinity;
  return [xs.map((x) => (last = Math.max(x, last + 1e-9))), ys];
}

function curveChart(key, xLabel, { diagonal, dots, ...options }) {
  const runs = report.runs.map((run, i) => ({ ...run, color: PALETTE[i % PALETTE.length] })).filter((run) => run[key]);
  const curves = runs.map((run) => distinct(run[key]));
  const lines = runs.map(({ name, color }) => ({ label: name, color, spanGaps: true, points: { show: Boolean(dots), size: 6, fill: color } }));
  if (diagonal && runs.length) {
    curves.push([[0, 1], [0, 1]]);
    lines.push({ label: diagonal, color: "#94a3b8", width: 1, dash: [4, 4], spanGaps: true });
  }
  const empty = "This needs both frauds and legitimate transactions.";
  const chart = new Chart(byId("curves"), { height: 280, format: percent, range: [0, 1], empty, lines, ...options });
  chart.draw(shareAxis(xLabel), curves.length ? uPlot.join(curves) : [[]]);
}

curveChart("pr", "Recall", { title: "Precision against recall", hint: "Each point is a threshold. Higher is better.", yLabel: "Precision" });
curveChart("roc", "False positive rate", { title: "ROC curve", hint: "When fraud is rare, even a weak model looks good here.", yLabel: "Recall", diagonal: "Chance" });
curveChart("calibration", "Mean score", {
  title: "Calibration",
  hint: "On the diagonal, a score is the probability of fraud.",
  yLabel: "Share that were fraud",
  diagonal: "Perfect",
  dots: true,
});
curveChart("money", "Threshold", {
  title: "Money saved against threshold",
  hint: `Fraud caught, less ${money(report.review_cost)} for each alert reviewed.`,
  yLabel: "Saved",
  format: compact,
  // Alerting on everything loses so much that it would flatten the part that matters.
  range: (_plot, low, high) => (high > 0 ? [Math.max(Math.min(low, 0), -high / 4), 1.1 * high] : [low || -1, 0]),
});

if (report.stream) streamPanels(byId("stream"))(report.stream);
