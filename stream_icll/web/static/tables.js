// The contents of the panels that are lists and tables. Each takes its own data, and the stream's view.

import { el, table } from "./elements.js";
import { amountOf, count, money, percent, period, probability, roughPercent, streamTime } from "./formats.js";

const SIGNALS = {
  role_missing: "roles",
  stray_times: "times",
  labels_stopped: "label feed",
  alerts_unconfirmed: "alerts' chargebacks",
  fraud_rise: "labels",
  fraud_fall: "labels",
  expected_rise: "scores",
  segment_rise: "a segment's labels",
  precision_fall: "precision",
  input_shift: "inputs",
};

export const isRise = ({ kind }) => kind.endsWith("_rise");

function badge(incident) {
  if (incident.end != null) return el("span", "badge", "Ended");
  if (incident.easing) return el("span", "badge warn", "Easing");
  return el("span", `badge ${isRise(incident) ? "bad" : "warn"}`, "Open");
}

function sources({ kind, drivers, concentration }) {
  if (kind === "segment_rise" || !isRise({ kind })) return null;
  const named = drivers.map(({ column, value, share }) =>
    el("span", "chip driver", `${column} ${value}: ${roughPercent(share)} of the rise`),
  );
  const spread = concentration.map(({ entity, top_share, for_half }) =>
    el("span", "chip", `${entity}: ${count(for_half)} make half, the largest ${roughPercent(top_share)}`),
  );
  return el(
    "div",
    "chips",
    ...(named.length ? named : [el("span", "chip", "No segment or amount band stands out")]),
    ...spread,
  );
}

export function incidentList(incidents, { dated }) {
  return incidents.map((incident) => {
    const { start, end, detected } = incident;
    const when =
      end == null ? `Since ${streamTime(start, dated)}` : `${streamTime(start, dated)} to ${streamTime(end, dated)}`;
    const signals = incident.signals.map((kind) => SIGNALS[kind]).join(", ");
    const about = el("div", "hint", `${when}. Raised ${streamTime(detected, dated)}; seen in ${signals}`);
    return el(
      "div",
      "incident",
      badge(incident),
      el("div", "", el("div", "summary", incident.summary), sources(incident), about),
    );
  });
}

export const reasonList = (reasons) =>
  el("div", "chips", ...(reasons ?? []).map(({ text }) => el("span", "chip reason", text)));

// From objects whose keys are the headings. A value of undefined leaves its column out.
export function recordTable(records, numeric) {
  const headings = Object.keys(records[0]).filter((heading) => records[0][heading] !== undefined);
  const rows = records.map((record) => headings.map((heading) => record[heading]));
  return table(headings, rows, numeric);
}

export function alertTable(alerts, { dated, has_amount }) {
  if (alerts === "locked") return [el("p", "empty", "They need the API token.")];
  const records = alerts.map((alert) => ({
    Time: streamTime(alert.time, dated),
    Transaction: el("span", "id", String(alert.id)),
    Amount: has_amount ? amountOf(alert) : undefined,
    Score: el("strong", "", probability(alert.score)),
    Layers: `${probability(alert.layer1)} × ${probability(alert.layer2)}`,
    Decision:
      alert.decision === "allow" ? "held out" : (alert.decision ?? "review") + (alert.rule ? ` (${alert.rule})` : ""),
    Why: reasonList(alert.reasons),
  }));
  return [recordTable(records, ["Amount", "Score", "Layers"])];
}

export function ruleTable(rules, { has_amount }) {
  const records = rules.map((rule) => ({
    Rule: rule.name,
    Hits: count(rule.hits),
    Amount: has_amount ? money(rule.amount) : undefined,
    Precision: percent(rule.precision),
    "In confirmed fraud": has_amount ? money(rule.fraud_amount) : undefined,
  }));
  return [
    el("p", "hint", "Since each rule's first hit."),
    recordTable(records, ["Hits", "Amount", "Precision", "In confirmed fraud"]),
  ];
}

export function currencyTable(currencies) {
  const rows = currencies.map(({ currency, caught, missed, refunds }) => [
    currency,
    money(caught),
    money(missed),
    money(refunds),
  ]);
  const hint = "Over all history. Elsewhere, money is in your own currency, and leaves out those that have no rate.";
  const totals = ["Caught", "Missed", "Refunds"];
  return [el("p", "hint", hint), table(["Currency", ...totals], rows, totals)];
}

function bar(label, share, text, tone = "") {
  const fill = el("div", `fill ${tone}`);
  fill.style.width = `${100 * (share ?? 0)}%`;
  return el("div", "bar", el("span", "name", label), el("div", "track", fill), el("span", "number", text));
}

export function segmentBars(segments, { periods, dated }) {
  const groups = segments.map(({ column, values }) => {
    const highest = Math.max(...values.map(({ rate }) => rate ?? 0)) || 1;
    const bars = values.map(({ value, rate, frauds, rows, low, high }) => {
      const drawn = bar(value, rate / highest, `${roughPercent(rate)} (${count(frauds)})`);
      drawn.title = `Likely ${roughPercent(low)} to ${roughPercent(high)}, of about ${count(rows)} transactions`;
      return drawn;
    });
    return el("div", "segment", el("h3", "", column), ...bars);
  });
  const hint = `Confirmed fraud rate and frauds, from a sample of ${period(periods.totals, dated)}. Name more columns with --segment.`;
  return [el("p", "hint", hint), el("div", "segments", ...groups)];
}

export function layerSummary(model, { dated }) {
  const layered = model.layers.length > 1;
  const roles = layered ? ["borderline against easy", "fraud among the borderline"] : ["fraud against legitimate"];
  const fact = (value, label) => el("div", "", el("div", "value", value), el("div", "hint", label));
  const facts = [
    fact(count(model.clusters), "clusters"),
    fact(count(model.mixed_clusters), "mixed"),
    fact(roughPercent(model.borderline_share), "borderline"),
  ];
  const layers = model.layers.map(({ name, rare_share, sampled_share }, at) =>
    el(
      "div",
      "layer",
      el("h3", "", `${name}: ${roles[at]}`),
      bar("As it comes", rare_share, percent(rare_share), "raw"),
      bar("Resampled", sampled_share, percent(sampled_share)),
    ),
  );
  const about = `Version ${model.version} of ${streamTime(model.time, dated)}, from ${count(model.window)} examples with ${count(model.frauds)} frauds`;
  return [el("p", "hint", about), el("div", "facts", ...(layered ? facts : [])), ...layers];
}
