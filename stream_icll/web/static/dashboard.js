// The live page: three verdicts, the headline figures, the stream's panels and the process's charts.
"use strict";

const POLL_MS = 1000;
const HEALTH = {
  ok: ["Healthy", "good"],
  starting: ["Starting", ""],
  not_ready: ["Not ready", "warn"],
  no_broker: ["Broker unreachable", "bad"],
  stuck: ["Loop is stuck", "bad"],
};

const showStream = streamPanels(byId("stream"));
const processCharts = [
  ["Throughput, transactions a second", compact, [{ key: "throughput", label: "Scored", color: COLORS.blue, fill: "#2563eb14" }]],
  ["Lag, messages", compact, [{ key: "lag", label: "Waiting to be read", color: COLORS.orange, fill: "#d9770614" }]],
  ["Latency, receipt to send", latency, [{ key: "latency", label: "Mean", color: COLORS.violet }, { key: "worst_latency", label: "Worst", color: COLORS.grey, width: 1 }]],
].map(([title, format, lines]) => new Chart(byId("process"), { title, format, lines, height: 130, empty: "Nothing measured yet." }));

function serviceVerdict({ health, timeline, counts, gauges }) {
  if (health === "ok" && gauges.settings_ok === 0) return tile("Service", "Rules or settings have a mistake", "The log names it", "warn");
  const [text, tone] = HEALTH[health];
  const facts = timeline.time.length ? [`${count(timeline.throughput.at(-1))} transactions a second`, `lag ${count(timeline.lag.at(-1))}`] : [];
  if (counts.dead_letters) facts.push(`${count(counts.dead_letters)} dead letters`);
  return tile("Service", text, facts.join(", ") || "Nothing measured yet", tone);
}

function fraudVerdict({ recent }, open) {
  const rise = open.find(isRise);
  const fall = open.find((incident) => incident.kind === "fraud_fall");
  const silence = open.find((incident) => incident.kind === "labels_stopped");
  if (rise) return tile("Fraud", rise.kind === "fraud_rise" ? "Up" : "Probably up", rise.summary, "bad");
  if (silence) return tile("Fraud", "Labels have stopped", "Only the expected rate is current", "warn");
  if (fall) return tile("Fraud", "Down", fall.summary, "warn");
  if (recent.confirmed == null) return tile("Fraud", "Not known yet", "Waiting for labels");
  return tile("Fraud", "Steady", "No rise or fall detected", "good");
}

function modelVerdict({ model, recent }, { gauges }, open) {
  const seen = (kind) => open.find((incident) => incident.signals.includes(kind));
  const quality = `Precision ${roughPercent(recent.precision)}, recall ${roughPercent(recent.recall)}`;
  if (seen("role_missing")) return tile("Model", "A role is missing", seen("role_missing").summary, "bad");
  if (gauges.warming_up ?? !model) return tile("Model", "Warming up", "No alerts until it has learned enough");
  if (seen("alerts_unconfirmed")) return tile("Model", "Alerts get no chargebacks", "Precision is unknown. If they are declined, send that outcome.", "warn");
  if (seen("precision_fall")) return tile("Model", "Precision has fallen", quality, "bad");
  if (seen("stray_times")) return tile("Model", "Stray times", seen("stray_times").summary, "warn");
  if (seen("input_shift")) return tile("Model", "Inputs have shifted", seen("input_shift").columns.slice(0, 5).join(", "), "warn");
  if (gauges.frozen) return tile("Model", "Frozen", "Scoring, but not learning", "warn");
  return tile("Model", "Learning", recent.recall == null ? "Its alerts have no labels yet" : quality, "good");
}

// The token is kept for as long as the tab.
const authorization = () => (sessionStorage.token ? { Authorization: `Bearer ${sessionStorage.token}` } : {});

function showAccess({ locked, has_token }) {
  byId("locked").hidden = !locked;
  byId("no-token").hidden = has_token;
  byId("unlock").hidden = !has_token;
  byId("wrong-token").textContent = sessionStorage.token ? "That is not this service's token." : "";
}

function show({ stream, process, access }) {
  showAccess(access);
  const { recent, totals } = stream;
  const open = stream.incidents.filter((incident) => incident.end == null);
  const moneyShare = totals.fraud_amount > 0 ? `${roughPercent(totals.caught_amount / totals.fraud_amount)} of confirmed fraud` : "No confirmed fraud yet";
  byId("clock").textContent = stream.now == null ? "Waiting for the first transaction" : `${count(totals.rows)} transactions, up to ${streamTime(stream.now, stream.dated)}`;
  byId("verdicts").replaceChildren(serviceVerdict(process), fraudVerdict(stream, open), modelVerdict(stream, process, open));
  byId("figures").replaceChildren(
    tile("Confirmed fraud rate", roughPercent(recent.confirmed), recent.confirmed == null ? "From labels" : `Likely ${roughPercent(recent.low)} to ${roughPercent(recent.high)}`),
    tile("Expected fraud rate", roughPercent(recent.expected), "From scores, ahead of labels"),
    tile("Alert rate", roughPercent(recent.alert_rate), `${count(totals.alerts)} alerts in all`),
    tile("Precision", roughPercent(recent.precision), "Recent alerts that were fraud"),
    tile("Recall", roughPercent(recent.recall), "Recent frauds that alerted"),
    tile("Money caught", compact(totals.caught_amount), moneyShare),
    ...(totals.blocked + totals.held_out > 0 ? [tile("Hold-out cost", compact(totals.holdout_cost), `${count(totals.held_out)} let through, ${count(totals.blocked)} blocked`)] : []),
  );
  showStream(stream, access.locked);
  for (const chart of processCharts) {
    chart.draw(WALL_AXIS, [process.timeline.time, ...chart.options.lines.map((line) => process.timeline[line.key])]);
  }
}

async function refresh() {
  const span = byId("span").value;
  const view = await fetch(span ? `api/dashboard?span=${span}` : "api/dashboard", { headers: authorization(), signal: AbortSignal.timeout(10 * POLL_MS) })
    .then((response) => (response.ok ? response.json() : null))
    .catch(() => null);
  document.body.classList.toggle("stale", !view);
  if (view) show(view);
  else byId("verdicts").replaceChildren(tile("Service", "Not answering", "These are the last figures received. Retrying.", "bad"));
}

function poll() {
  (document.hidden ? Promise.resolve() : refresh()).finally(() => setTimeout(poll, POLL_MS));
}

byId("span").addEventListener("change", refresh);
byId("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.token = byId("token").value.trim();
  refresh();
});
refresh().finally(() => setTimeout(poll, POLL_MS));
