// Charts, drawn by uPlot. Colours are named after the style sheet's variables, and so follow its scheme.

import { card, el } from "./elements.js";
import { DAY, percent, streamTime, timeParts } from "./formats.js";

const FONT = "12px system-ui, sans-serif";
const DARK = matchMedia("(prefers-color-scheme: dark)");
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const tint = (name) => `${colour(name)}26`;

// No step is over twice the one before, so that a narrow chart has at least two ticks.
const TICK_SPACE = 62;
const TIME_STEPS = [
  ...[1, 2, 3, 5, 10, 15, 30],
  ...[1, 2, 3, 5, 10, 15, 30, 60, 120, 180, 360, 720].map((minutes) => minutes * 60),
  ...[1, 2, 3, 5, 7, 14, 21, 30, 60, 90, 180, 365, 730, 1460, 2920].map((days) => days * DAY),
];

export function timeAxis(dated) {
  const tick = (seconds, step) => {
    const { day, clock } = timeParts(seconds, dated);
    if (step < 60) return clock;
    if (seconds % DAY) return clock.slice(0, 5);
    if (!dated) return day;
    const parts = step >= 90 * DAY ? { year: "numeric" } : { day: "numeric" };
    return new Date(seconds * 1000).toLocaleDateString("en", { month: "short", timeZone: "UTC", ...parts });
  };
  return {
    label: "Time",
    zone: dated ? "UTC" : "",
    steps: TIME_STEPS,
    tick,
    format: (seconds) => streamTime(seconds, dated),
  };
}

export const shareAxis = (label) => ({ label, titled: true, range: [0, 1], tick: percent, format: percent });

// A card holding one chart, or the reason why there is nothing to draw yet. The arrow keys read its values out.
export class Chart {
  constructor(parent, { title, hint, empty, height = 170, ...options }) {
    this.options = { height, ...options };
    this.body = el("div", "plot");
    this.body.tabIndex = 0;
    this.body.role = "group";
    this.body.ariaLabel = `${title}. The arrow keys give its values.`;
    this.spoken = el("p", "spoken");
    this.spoken.ariaLive = "polite";
    this.empty = el("p", "empty", empty);
    this.empty.style.height = `${height + 28}px`;
    this.card = parent.appendChild(card(title, hint && el("p", "hint", hint), this.body, this.empty, this.spoken));

    new ResizeObserver(() => this.plot?.setSize(this.size())).observe(this.body);
    this.body.addEventListener("keydown", (event) => this.move(event));
    this.body.addEventListener("blur", () => this.plot?.setCursor({ left: -10, top: -10 }));
    DARK.addEventListener("change", () => this.repaint());
  }

  // `data` is the x values followed by one array for each line. `spans` are stretches to shade, and perhaps to name.
  draw(x, data, spans = []) {
    const drawable = data.slice(1).some((line) => line.some((value) => value != null));
    this.empty.hidden = drawable;
    this.body.hidden = !drawable;
    this.spans = spans;
    this.x = x;
    if (!drawable) return;
    if (this.plot) this.plot.setData(data);
    else this.plot = new uPlot(this.configuration(), data, this.body);
  }

  repaint() {
    if (!this.plot) return;
    const { data } = this.plot;
    this.plot.destroy();
    this.plot = new uPlot(this.configuration(), data, this.body);
  }

  size() {
    return { width: this.body.clientWidth, height: this.options.height };
  }

  move(event) {
    const { data, cursor } = this.plot;
    const last = data[0].length - 1;
    const stride = Math.ceil(last / 200);
    const from = cursor.idx ?? last + stride;
    const to = { ArrowLeft: from - stride, ArrowRight: from + stride, Home: 0, End: last }[event.key];
    if (to == null) return;
    event.preventDefault();
    const at = Math.max(0, Math.min(last, to));
    this.plot.setCursor({ left: this.plot.valToPos(data[0][at], "x"), top: 10 });
    const values = this.options.lines.map(({ label }, line) => `${label} ${this.options.format(data[line + 1][at])}`);
    this.spoken.textContent = `${this.x.format(data[0][at])}: ${values.join(", ")}`;
  }

  configuration() {
    const { lines, format, range, band, yLabel } = this.options;
    const axis = {
      stroke: colour("muted"),
      font: FONT,
      labelFont: FONT,
      grid: { stroke: colour("grid"), width: 1 },
      ticks: { show: false },
    };
    // At rest the legend is a key; under the cursor it shows values.
    const hovered = (show) => (_plot, value, _line, index) => (index == null ? "" : show(value));
    const series = lines.map(({ label, color = "blue", filled, dots = isolatedPoints, key: _key, ...rest }) => ({
      label,
      stroke: colour(color),
      fill: filled ? tint(color) : undefined,
      width: 2,
      value: hovered(format),
      points: { show: true, size: 5, fill: colour(color), filter: dots },
      ...rest,
    }));
    return {
      ...this.size(),
      padding: [10, 26, 0, 0],
      cursor: { y: false, drag: { x: false }, focus: { prox: lines.length > 4 ? 12 : -1 } },
      focus: { alpha: 0.15 },
      legend: { markers: { dash: (_plot, line) => dashStyle(lines[line - 1].dash) } },
      scales: {
        x: { time: false, range: this.x.range ?? timeRange },
        y: { range: range ?? ((_plot, low, high) => [Math.min(low, 0), high > 0 ? high * 1.1 : 1]) },
      },
      axes: [
        {
          ...axis,
          size: 28,
          space: TICK_SPACE,
          incrs: this.x.steps,
          label: this.x.titled ? this.x.label : undefined,
          labelSize: 18,
          values: (_plot, ticks, _axis, _space, step) => ticks.map((tick) => this.x.tick(tick, step)),
        },
        { ...axis, size: 56, label: yLabel, labelSize: 16, values: (_plot, ticks) => ticks.map(format) },
      ],
      series: [{ label: this.x.label, value: hovered((value) => this.x.format(value)) }, ...series],
      bands: band ? [{ series: band, fill: tint("blue") }] : [],
      hooks: { drawClear: [(plot) => this.annotate(plot)] },
    };
  }

  annotate({ ctx, bbox, scales, valToPos }) {
    const { left, top, width, height } = bbox;
    const position = (time) => Math.max(left, Math.min(left + width, valToPos(time, "x", true)));
    const line = 14 * devicePixelRatio;
    ctx.save();
    ctx.font = `${11 * devicePixelRatio}px system-ui, sans-serif`;
    ctx.textAlign = "left";
    ctx.textBaseline = "top";
    let names = 0;
    for (const { start, end, color, name } of this.spans) {
      if ((end ?? Infinity) < scales.x.min) continue;
      ctx.fillStyle = tint(color);
      ctx.fillRect(position(start), top, Math.max(position(end ?? Infinity) - position(start), 2), height);
      if (!name) continue;
      ctx.fillStyle = colour("muted");
      ctx.fillText(
        name,
        Math.min(position(start) + 2, left + width - ctx.measureText(name).width),
        top + line * (names++ % 2),
      );
    }
    ctx.fillStyle = colour("muted");
    ctx.fillText(this.x.zone ?? "", 0, top + height + line * 0.6);
    ctx.restore();
  }
}

// uPlot's own range around a lone point is decades wide.
function timeRange({ data: [times] }) {
  const [first, last] = [times[0], times.at(-1)];
  return last - first > 4 ? [first, last] : [first - 30, last + 30];
}

function dashStyle(dash) {
  if (!dash) return "solid";
  return dash[0] > 3 ? "dashed" : "dotted";
}

// A value between two gaps has no line to show it.
function isolatedPoints(plot, line) {
  const values = plot.data[line];
  return values.flatMap((value, at) => (value != null && values[at - 1] == null && values[at + 1] == null ? [at] : []));
}
