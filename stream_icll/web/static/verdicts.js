// The dashboard's tiles: three verdicts, and the headline figures.

import { el, tile } from "./elements.js";
import { compact, count, period, roughPercent } from "./formats.js";
import { isRise } from "./tables.js";

const NOT_CURRENT = "This waits for transactions to be scored";

function fraudVerdict({ recent }, { verdict }, open) {
  const rises = open.filter(isRise);
  const rise = rises.find(({ easing }) => !easing);
  const ofKind = (kind) => open.find((incident) => incident.kind === kind);
  if (rise) {
    const title = { fraud_rise: "Up", expected_rise: "Probably up", segment_rise: "Up in one segment" }[rise.kind];
    return tile("Fraud", title, rise.summary, "bad");
  }
  if (rises.length) return tile("Fraud", "Easing", rises[0].summary, "warn");
  if (ofKind("labels_stopped"))
    return tile("Fraud", "Labels have stopped", "Only the expected rate is current", "warn");
  if (ofKind("fraud_fall")) return tile("Fraud", "Down", ofKind("fraud_fall").summary, "warn");
  if (recent.confirmed == null) return tile("Fraud", "Not known yet", "Waiting for labels");
  if (!verdict.is_current) return tile("Fraud", "Not current", NOT_CURRENT, "warn");
  return tile("Fraud", "Steady", "No rise or fall detected", "good");
}

function modelVerdict({ model, recent }, { gauges, verdict }, open) {
  const seen = (kind) => open.find((incident) => incident.signals.includes(kind) && !incident.easing);
  const quality = `Precision ${roughPercent(recent.precision)}, recall ${roughPercent(recent.recall)}`;
  const declined = "Precision is unknown. If they are declined, send that outcome.";
  if (seen("role_missing")) return tile("Model", "A role is missing", seen("role_missing").summary, "bad");
  if (gauges.warming_up ?? !model) return tile("Model", "Warming up", "No alerts until it has learned enough");
  if (seen("alerts_unconfirmed")) return tile("Model", "Alerts get no chargebacks", declined, "warn");
  if (seen("precision_fall")) return tile("Model", "Precision has fallen", quality, "bad");
  if (seen("stray_times")) return tile("Model", "Stray times", seen("stray_times").summary, "warn");
  if (seen("input_shift"))
    return tile("Model", "Inputs have shifted", seen("input_shift").columns.slice(0, 5).join(", "), "warn");
  if (gauges.frozen) return tile("Model", "Frozen", "Scoring, but not learning", "warn");
  if (!verdict.is_current) return tile("Model", "Not current", NOT_CURRENT, "warn");
  return tile("Model", "Learning", recent.recall == null ? "Its alerts have no labels yet" : quality, "good");
}

export function verdictTiles(stream, process) {
  const open = stream.incidents.filter((incident) => incident.end == null);
  const { title, detail, tone } = process.verdict;
  return [
    tile("Service", title, detail, tone),
    fraudVerdict(stream, process, open),
    modelVerdict(stream, process, open),
  ];
}

// Each names its period, since rates from labels end earlier than the rest.
export function figureTiles({ recent, totals, periods, dated, has_amount }) {
  const figure = (label, value, source, detail) => {
    const words = period(periods[source], dated).split(/( )/);
    return tile(
      label,
      value,
      el("div", "", detail || null, el("div", "period", ...words.map((word) => el("span", "", word)))),
    );
  };
  const band = recent.confirmed != null && `Likely ${roughPercent(recent.low)} to ${roughPercent(recent.high)}`;
  const moneyShare =
    totals.fraud_amount > 0 && `${roughPercent(totals.caught_amount / totals.fraud_amount)} of confirmed fraud`;
  const decisions = `${count(totals.alerts - totals.blocked - totals.held_out)} to review, ${count(totals.blocked)} blocked, ${count(totals.held_out)} held out`;
  const tiles = [
    figure("Confirmed fraud rate", roughPercent(recent.confirmed), "labels", band),
    figure("Expected fraud rate", roughPercent(recent.expected), "scores", "From scores"),
    figure("Precision", roughPercent(recent.precision), "labels"),
    figure("Recall", roughPercent(recent.recall), "labels"),
    figure("Alerts", count(totals.alerts), "totals", decisions),
  ];
  if (has_amount) tiles.push(figure("Money caught", compact(totals.caught_amount), "totals", moneyShare));
  if (has_amount && totals.held_out) tiles.push(figure("Hold-out cost", compact(totals.holdout_cost), "totals"));
  return tiles;
}
