// The panels that the dashboard and the report share.
"use strict";

const SIGNALS = {
  role_missing: "roles",
  stray_times: "times",
  labels_stopped: "label feed",
  alerts_unconfirmed: "alerts' chargebacks",
  fraud_rise: "labels",
  fraud_fall: "labels",
  expected_rise: "scores",
  precision_fall: "precision",
  input_shift: "inputs",
};
const isRise = (incident) => incident.kind === "fraud_rise" || incident.kind === "expected_rise";

function tile(label, value, detail, tone = "") {
  return el("div", `card tile ${tone}`, el("div", "label", label), el("div", "value", value), detail && el("div", "hint", detail));
}

function table(headings, rows, numeric = []) {
  const cells = (tag, values) => el("tr", "", ...values.map((value, i) => el(tag, numeric.includes(i) ? "number" : "", value)));
  return el("table", "", el("thead", "", cells("th", headings)), el("tbody", "", ...rows.map((row) => cells("td", row))));
}

// A card that is redrawn only when its data changes, so that a selection or a scroll position survives a poll.
function panel(parent, title, empty, render) {
  const body = el("div", "scroll");
  parent.append(el("section", "card", el("h2", "", title), body));
  let shown;
  return (data, dated) => {
    const text = JSON.stringify([data, dated]);
    if (text === shown) return;
    shown = text;
    body.replaceChildren(...(data == null || data.length === 0 ? [el("p", "empty", empty)] : render(data, dated)));
  };
}

function incidentList(incidents, dated) {
  return incidents.map((incident) => {
    const open = incident.end == null;
    const when = open ? `Since ${streamTime(incident.start, dated)}` : `${streamTime(incident.start, dated)} to ${streamTime(incident.end, dated)}`;
    const signals = incident.signals.map((kind) => SIGNALS[kind]).join(", ");
    return el(
      "div",
      "incident",
      el("span", `badge ${open ? (isRise(incident) ? "bad" : "warn") : ""}`, open ? "Open" : "Ended"),
      el("div", "", el("div", "summary", incident.summary), el("div", "hint", when), el("div", "hint", `Raised ${streamTime(incident.detected, dated)}; seen in ${signals}`)),
    );
  });
}

function currencyTable(currencies) {
  const rows = currencies.map(({ currency, caught, missed, refunds }) => [currency, money(caught), money(missed), money(refunds)]);
  const hint = "Elsewhere, money is in your own currency, and leaves out those that have no rate.";
  return [el("p", "hint", hint), table(["Currency", "Caught", "Missed", "Refunds"], rows, [1, 2, 3])];
}

function alertTable(alerts, dated) {
  const rows = alerts.map((alert) => [
    streamTime(alert.time, dated),
    el("span", "id", String(alert.id)),
    `${money(alert.amount)} ${alert.currency ?? ""}`.trim(),
    el("strong", "", probability(alert.score)),
    probability(alert.layer1),
    probability(alert.layer2),
    alert.decision === "allow" ? "held out" : (alert.decision ?? "review") + (alert.rule ? ` (${alert.rule})` : ""),
    el("div", "reasons", ...(alert.reasons ?? []).map((reason) => el("span", "reason", reason.text))),
  ]);
  return [table(["Time", "Transaction", "Amount", "Score", "Layer 1", "Layer 2", "Decision", "Why"], rows, [2, 3, 4, 5])];
}

function ruleTable(rules) {
  const rows = rules.map((rule) => [rule.name, count(rule.hits), money(rule.amount), percent(rule.precision), money(rule.fraud_amount)]);
  return [table(["Rule", "Hits", "Amount", "Precision", "In confirmed fraud"], rows, [1, 2, 3, 4])];
}

function bar(label, share, tone) {
  const fill = el("div", `fill ${tone}`);
  fill.style.width = `${100 * (share ?? 0)}%`;
  return el("div", "bar", el("span", "hint", label), el("div", "track", fill), el("span", "number", percent(share)));
}

function layerSummary(model, dated) {
  const layered = model.layers.length > 1;
  const roles = layered ? ["borderline against easy", "fraud among the borderline"] : ["fraud against legitimate"];
  const fact = (value, label) => el("div", "", el("div", "value", value), el("div", "hint", label));
  const facts = layered
    ? [fact(count(model.clusters), "clusters"), fact(count(model.mixed_clusters), "mixed"), fact(roughPercent(model.borderline_share), "borderline")]
    : [];
  return [
    el("p", "hint", `Version ${model.version} of ${streamTime(model.time, dated)}, from ${count(model.window)} examples with ${count(model.frauds)} frauds`),
    el("div", "facts", ...facts),
    ...model.layers.map((layer, i) =>
      el("div", "layer", el("h3", "", `${layer.name}: ${roles[i]}`), bar("As it comes", layer.rare_share, "raw"), bar("Resampled", layer.sampled_share, "")),
    ),
  ];
}

// Lay out the stream's panels in `root`, and return the function that fills them.
function streamPanels(root) {
  const [top, middle, bottom] = ["wide-narrow", "thirds", "wide-narrow"].map((layout) => root.appendChild(el("div", `row ${layout}`)));
  const bound = { width: 0, points: { show: false }, class: "bound" };
  const charts = [
    new Chart(top, {
      title: "Fraud rate",
      hint: "By transaction time. Confirmed allows for labels still to come, within its 95% band; expected comes from scores alone. Incidents are shaded.",
      empty: "The fraud rate appears with the first labels.",
      height: 270,
      format: percent,
      lines: [
        { key: "confirmed", label: "Confirmed", color: COLORS.blue },
        { key: "expected", label: "Expected", color: COLORS.orange, dash: [6, 4] },
        { key: "low", label: "Low", ...bound },
        { key: "high", label: "High", ...bound },
      ],
      band: { series: [4, 3], fill: "#2563eb22" },
      // The band of a barely labelled cohort is very tall, and must not flatten the lines.
      range: (plot) => {
        const [lines, high] = [plot.data.slice(1, 3).flat(), plot.data[4]].map((values) => Math.max(0, ...values));
        return [0, 1.05 * (Math.min(Math.max(lines, high), 1.5 * lines) || high || 0.01)];
      },
    }),
    new Chart(middle, {
      title: "Precision and recall",
      empty: "These need alerts and their labels.",
      format: percent,
      range: [0, 1],
      lines: [
        { key: "precision", label: "Precision", color: COLORS.violet },
        { key: "recall", label: "Recall", color: COLORS.green },
      ],
    }),
    new Chart(middle, {
      title: "Alert rate",
      empty: "No transactions yet.",
      format: percent,
      range: (_plot, _low, high) => [0, 1.1 * high || 0.01],
      lines: [{ key: "alert_rate", label: "Share of transactions", color: COLORS.blue, fill: "#2563eb14" }],
    }),
    new Chart(middle, {
      title: "Money in confirmed fraud, cumulative",
      empty: "No transactions yet.",
      format: compact,
      lines: [
        { key: "caught_amount", label: "Caught", color: COLORS.green, fill: "#05966914" },
        { key: "missed_amount", label: "Missed", color: COLORS.red },
      ],
    }),
  ];
  const incidents = panel(top, "Incidents", "No incidents.", incidentList);
  const alerts = panel(bottom, "Latest alerts", "No alerts yet.", (shown, dated) => (shown === "locked" ? [el("p", "empty", "They need the API token.")] : alertTable(shown, dated)));
  const layers = panel(bottom, "ICLL layers", "The layers appear after the first refresh, which needs labelled frauds.", layerSummary);
  const ruleRow = root.appendChild(el("div", "row"));
  const rules = panel(ruleRow, "Rules", "", ruleTable);
  const currencyRow = root.appendChild(el("div", "row"));
  const currencies = panel(currencyRow, "Confirmed fraud by currency", "", currencyTable);

  return (stream, locked = false) => {
    const spans = stream.incidents.map((incident) => ({ ...incident, color: isRise(incident) ? "#dc26261a" : "#d977061a" }));
    for (const chart of charts) {
      const keys = ["time", ...chart.options.lines.map((line) => line.key)];
      chart.draw(streamAxis(stream.dated), keys.map((key) => stream.timeline?.[key] ?? []), spans);
    }
    incidents(stream.incidents, stream.dated);
    alerts(locked ? "locked" : stream.alerts, stream.dated);
    ruleRow.style.display = stream.rules.length ? "" : "none";
    rules(stream.rules);
    currencyRow.hidden = stream.currencies.length < 2;
    currencies(stream.currencies);
    layers(stream.model, stream.dated);
  };
}
