// A report's curves, and its control for choosing a threshold.

import { Chart, shareAxis } from "./charts.js";
import { card, el, tile } from "./elements.js";
import { compact, count, money, percent } from "./formats.js";

// Six colours by three strokes tell eighteen methods apart.
const COLOURS = ["blue", "orange", "green", "red", "violet", "ink"];
const DASHES = [undefined, [8, 4], [2, 3]];

// uPlot wants one y for each x. Where a curve is vertical, the tied points are set a hair apart.
function untied([xs, ys]) {
  let last = -Infinity;
  const apart = xs.map((x) => {
    last = Math.max(x, last + 1e-9);
    return last;
  });
  return [apart, ys];
}

// The curve as it is drawn, at each of these rising xs. So the cursor finds every curve's own value.
function valuesAt(grid, [xs, ys]) {
  let next = 0;
  return grid.map((x) => {
    while (next < xs.length && xs[next] < x) next++;
    if (xs[next] === x) return ys[next];
    if (next === 0 || next === xs.length) return null;
    return ys[next - 1] + ((ys[next] - ys[next - 1]) * (x - xs[next - 1])) / (xs[next] - xs[next - 1]);
  });
}

function curveChart(parent, allRuns, key, xLabel, { diagonal, dotted, ...options }) {
  const styled = allRuns.map((run, at) => ({
    ...run,
    color: COLOURS[at % COLOURS.length],
    dash: DASHES[Math.floor(at / COLOURS.length)],
  }));
  const runs = styled.filter((run) => run[key]);
  const curves = runs.map((run) => untied(run[key]));
  const grid = [...new Set(curves.flatMap(([xs]) => xs))].sort((first, second) => first - second);
  const lines = runs.map(({ name, color, dash }, at) => {
    const own = curves[at][0].map((x) => grid.indexOf(x));
    return { label: name, color, dash, ...(dotted && { dots: () => own }) };
  });
  const data = [grid, ...curves.map((curve) => valuesAt(grid, curve))];
  if (diagonal && runs.length) {
    data.push(grid);
    lines.push({ label: diagonal, color: "grey", width: 1, dash: [4, 4] });
  }
  const empty = "This needs both frauds and legitimate transactions.";
  new Chart(parent, { height: 280, format: percent, range: [0, 1], empty, lines, ...options }).draw(
    shareAxis(xLabel),
    data,
  );
}

export function drawCurves(parent, { runs, review_cost }) {
  const draw = (...rest) => curveChart(parent, runs, ...rest);
  draw("pr", "Recall", {
    title: "Precision against recall",
    hint: "Each point is a threshold. Higher is better.",
    yLabel: "Precision",
  });
  draw("roc", "False positive rate", {
    title: "ROC curve",
    hint: "When fraud is rare, even a weak model looks good here.",
    yLabel: "Recall",
    diagonal: "Chance",
  });
  draw("calibration", "Mean score", {
    title: "Calibration",
    hint: "On the diagonal, a score is the probability of fraud.",
    yLabel: "Share that were fraud",
    diagonal: "Perfect",
    dotted: true,
  });
  if (review_cost == null) return;
  draw("money", "Threshold", {
    title: "Money saved against threshold",
    hint: `Fraud caught, less ${money(review_cost)} for each alert reviewed.`,
    yLabel: "Saved",
    format: compact,
    // Alerting on everything loses so much that it would flatten the part that matters.
    range: (_plot, low, high) => (high > 0 ? [Math.max(Math.min(low, 0), -high / 4), 1.1 * high] : [low || -1, 0]),
  });
}

// For the first run. It starts at the threshold with the best F1.
export function thresholdControl({ runs, review_cost }) {
  const { name, thresholds } = runs[0];
  if (!thresholds) return null;
  const f1 = thresholds.map(({ precision, recall }) => (precision * recall) / (precision + recall) || 0);
  const slider = Object.assign(el("input"), {
    type: "range",
    min: 0,
    max: thresholds.length - 1,
    ariaLabel: "Threshold",
  });
  slider.value = f1.indexOf(Math.max(...f1));
  const figures = el("div", "row tiles");
  const flag = el("code");
  const show = () => {
    const { threshold, alerts, precision, recall, money_saved } = thresholds[slider.valueAsNumber];
    const tiles = [
      tile("Threshold", String(threshold)),
      tile("Alerts", count(alerts)),
      tile("Precision", percent(precision)),
      tile("Recall", percent(recall)),
    ];
    figures.replaceChildren(...tiles, ...(review_cost == null ? [] : [tile("Money saved", count(money_saved))]));
    slider.ariaValueText = String(threshold);
    flag.textContent = `--policy threshold --threshold ${threshold}`;
  };
  slider.addEventListener("input", show);
  show();
  const hint = el("p", "hint", `What each threshold would have given ${name}'s scores, without any rules.`);
  return card("Choose a threshold", hint, slider, figures, flag);
}
