// The report: figures, notes, tables, the curves of each run, and the stream's panels.

import { drawCurves, thresholdControl } from "./curves.js";
import { byId, card, el, tile } from "./elements.js";
import { streamPanels } from "./panels.js";
import { recordTable } from "./tables.js";

const report = JSON.parse(byId("data").textContent);

byId("figures").append(...report.figures.map(([label, value]) => tile(label, value)));
if (report.notes.length) {
  byId("summary").append(card("Notes", el("ul", "", ...report.notes.map((note) => el("li", "", note)))));
}
for (const [title, records] of report.tables) {
  byId("summary").append(card(title, el("div", "scroll whole", recordTable(records))));
}
byId("threshold").append(...[thresholdControl(report)].filter(Boolean));
drawCurves(byId("curves"), report);
if (report.stream) streamPanels(byId("stream"))(report.stream);
