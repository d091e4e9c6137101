// The live page. The period that it shows is in its address, and so survives a reload.

import { Chart, timeAxis } from "./charts.js";
import { byId, tile } from "./elements.js";
import { compact, count, latency, streamTime } from "./formats.js";
import { streamPanels } from "./panels.js";
import { ask, hasToken, rememberToken } from "./requests.js";
import { Reviews } from "./reviews.js";
import { figureTiles, verdictTiles } from "./verdicts.js";

const POLL_MS = 1000;

const showStream = streamPanels(byId("stream"));
const reviews = new Reviews();
const processCharts = [
  {
    title: "Throughput, transactions a second",
    format: compact,
    lines: [{ key: "throughput", label: "Scored", filled: true }],
  },
  {
    title: "Lag, messages",
    format: compact,
    lines: [{ key: "lag", label: "Waiting to be read", color: "orange", filled: true }],
  },
  {
    title: "Latency, receipt to send",
    format: latency,
    lines: [
      { key: "latency", label: "Mean", color: "violet" },
      { key: "worst_latency", label: "Worst", color: "grey", width: 1 },
    ],
  },
].map(
  (options) =>
    new Chart(byId("process"), {
      ...options,
      hint: "The last hour, by the wall clock.",
      height: 130,
      empty: "Nothing measured yet.",
    }),
);

function showAccess({ locked, has_token, takes_verdicts, has_api }) {
  const wouldHelp = locked || (has_api && !takes_verdicts);
  byId("access").hidden = !wouldHelp;
  byId("no-token").hidden = has_token;
  byId("unlock").hidden = !has_token;
  byId("token-label").textContent = locked
    ? "Single transactions need the API token"
    : "Recording verdicts needs the API token";
  byId("wrong-token").textContent = hasToken() ? "That is not this service's token." : "";
}

function show({ stream, process, access }) {
  const upTo = `${count(stream.totals.rows)} transactions, up to ${streamTime(stream.now, stream.dated)}`;
  byId("clock").textContent = stream.now == null ? "Waiting for the first transaction" : upTo;
  byId("verdicts").replaceChildren(...verdictTiles(stream, process));
  byId("figures").replaceChildren(...figureTiles(stream));
  showAccess(access);
  showStream(stream, access.locked);
  reviews.follow(access);
  for (const chart of processCharts) {
    chart.draw(timeAxis(true), [
      process.timeline.time,
      ...chart.options.lines.map((line) => process.timeline[line.key]),
    ]);
  }
}

async function refresh() {
  const span = byId("span").value;
  const view = await ask("api/dashboard", span ? { span } : {}).catch(() => null);
  if (span !== byId("span").value) return;
  document.body.classList.toggle("stale", !view);
  if (view) show(view);
  else
    byId("verdicts").replaceChildren(
      tile("Service", "Not answering", "These are the last figures received. Retrying.", "bad"),
    );
}

function poll() {
  (document.hidden ? Promise.resolve() : refresh()).finally(() => setTimeout(poll, POLL_MS));
}

function followAddress() {
  byId("span").value = location.hash.slice(1);
  if (byId("span").selectedIndex < 0) byId("span").value = "";
  return refresh();
}

byId("span").addEventListener("change", () => {
  location.hash = byId("span").value;
});
addEventListener("hashchange", followAddress);
byId("unlock").addEventListener("submit", (event) => {
  event.preventDefault();
  rememberToken(byId("token").value);
  refresh();
});
followAddress().finally(() => setTimeout(poll, POLL_MS));
