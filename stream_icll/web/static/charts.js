// Elements, formats and charts. Everything reaches the page as text nodes, never as markup.
"use strict";

const DAY = 86400;
const COLORS = { blue: "#2563eb", orange: "#d97706", green: "#059669", red: "#dc2626", violet: "#7c3aed", grey: "#64748b" };
const PALETTE = [...Object.values(COLORS), "#0891b2", "#db2777", "#65a30d", "#92400e", "#0f172a", "#eab308"];

const byId = (id) => document.getElementById(id);

function el(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter((child) => child != null));
  return node;
}

const orDash = (format) => (value) => (value == null ? "–" : format(value));
const formatter = (options) => orDash(new Intl.NumberFormat("en", options).format);
const percent = formatter({ style: "percent", maximumSignificantDigits: 3 });
const roughPercent = formatter({ style: "percent", maximumSignificantDigits: 2 });
const count = formatter({ maximumFractionDigits: 0 });
const compact = formatter({ notation: "compact", maximumSignificantDigits: 3 });
const money = formatter({ minimumFractionDigits: 2, maximumFractionDigits: 2 });
const probability = orDash((value) => value.toFixed(2));
const latency = orDash((seconds) => (seconds < 1 ? `${compact(seconds * 1000)} ms` : `${compact(seconds)} s`));

// A stream's times are dates in UTC, or plain seconds from its own zero.
function streamTime(seconds, dated) {
  if (seconds == null) return "–";
  const date = new Date((dated ? seconds : ((seconds % DAY) + DAY) % DAY) * 1000);
  if (Number.isNaN(date.getTime())) return String(seconds);
  const [day, time] = date.toISOString().split("T");
  return `${dated ? day : `day ${Math.floor(seconds / DAY)}`} ${time.slice(0, 5)}`;
}

const TIME_STEPS = [1, 5, 15, 30, 60, 300, 900, 1800, 3600, 10800, 21600, 43200].concat(
  [1, 2, 5, 7, 14, 30, 60, 90, 180, 365, 730, 1825, 3650].map((days) => days * DAY),
);

function streamAxis(dated) {
  const tick = (seconds, step) => {
    const [, day, time] = streamTime(seconds, dated).match(/(.*) (.*)/) ?? [];
    if (step < 60) return `${time}:${String(Math.floor(seconds % 60)).padStart(2, "0")}`;
    if (seconds % DAY) return time;
    if (!dated) return day;
    const parts = step >= 90 * DAY ? { year: "numeric" } : { day: "numeric" };
    return new Date(seconds * 1000).toLocaleDateString("en", { month: "short", timeZone: "UTC", ...parts });
  };
  return { label: "Time", steps: TIME_STEPS, tick, format: (seconds) => streamTime(seconds, dated) };
}

const wallTime = orDash((seconds) => new Date(seconds * 1000).toLocaleTimeString("en-GB"));
const WALL_AXIS = { label: "Time", steps: TIME_STEPS, tick: wallTime, format: wallTime };
const shareAxis = (label) => ({ label, titled: true, range: [0, 1], tick: percent, format: percent });

// A card holding one chart, or the reason why there is nothing to draw yet.
class Chart {
  constructor(parent, { title, hint, empty, height = 170, ...options }) {
    this.options = { height, ...options };
    this.body = el("div", "plot");
    this.empty = el("p", "empty", empty);
    this.empty.style.height = `${height + 28}px`;
    this.spans = [];
    parent.append(el("section", "card", el("h2", "", title), hint && el("p", "hint", hint), this.body, this.empty));
    new ResizeObserver(() => this.plot?.setSize(this.size())).observe(this.body);
  }

  size() {
    return { width: this.body.clientWidth, height: this.options.height };
  }

  // `data` is the x values followed by one array for each line; `spans` are stretches to shade.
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

  configuration() {
    const { lines, format, range, band, yLabel } = this.options;
    const font = "12px system-ui, sans-serif";
    const axis = { stroke: "#64748b", font, labelFont: font, grid: { stroke: "#eef1f5", width: 1 }, ticks: { show: false } };
    // At rest the legend is a key; under the cursor it shows values.
    const hovered = (show) => (_plot, value, _line, index) => (index == null ? "" : show(value));
    const series = lines.map(({ label, color, ...rest }) => ({
      label,
      stroke: color,
      width: 2,
      value: hovered(format),
      points: { show: true, size: 5, fill: color, filter: isolatedPoints },
      ...rest,
    }));
    return {
      ...this.size(),
      padding: [10, 22, 0, 0],
      cursor: { y: false, drag: { x: false } },
      scales: {
        x: { time: false, range: this.x.range ?? ((_plot, low, high) => (low < high ? [low, high] : [low - 30, high + 30])) },
        y: { range: range ?? ((_plot, low, high) => [Math.min(low, 0), high > 0 ? high * 1.1 : 1]) },
      },
      axes: [
        {
          ...axis,
          size: 28,
          space: 80,
          incrs: this.x.steps,
          label: this.x.titled ? this.x.label : undefined,
          labelSize: 18,
          values: (_plot, ticks, _axis, _space, step) => ticks.map((tick) => this.x.tick(tick, step)),
        },
        { ...axis, size: 56, label: yLabel, labelSize: 16, values: (_plot, ticks) => ticks.map(format) },
      ],
      series: [{ label: this.x.label, value: hovered((value) => this.x.format(value)) }, ...series],
      bands: band ? [band] : [],
      hooks: { drawClear: [(plot) => this.shade(plot)] },
    };
  }

  shade(plot) {
    const { left, top, width, height } = plot.bbox;
    const position = (time) => Math.max(left, Math.min(left + width, plot.valToPos(time, "x", true)));
    plot.ctx.save();
    for (const { start, end, color } of this.spans) {
      plot.ctx.fillStyle = color;
      plot.ctx.fillRect(position(start), top, position(end ?? Infinity) - position(start), height);
    }
    plot.ctx.restore();
  }
}

// A value between two gaps has no line to show it.
function isolatedPoints(plot, line) {
  const values = plot.data[line];
  return values.flatMap((value, i) => (value != null && values[i - 1] === null && values[i + 1] == null ? [i] : values.length === 1 ? [i] : []));
}
