// Numbers and times as text. What is unknown is a dash.

export const DAY = 86400;

const orDash = (format) => (value) => (value == null ? "–" : format(value));
const formatter = (options) => orDash(new Intl.NumberFormat("en", options).format);

export const percent = formatter({ style: "percent", maximumSignificantDigits: 3 });
export const roughPercent = formatter({ style: "percent", maximumSignificantDigits: 2 });
export const count = formatter({ maximumFractionDigits: 0 });
export const compact = formatter({ notation: "compact", maximumSignificantDigits: 3 });
export const money = formatter({ minimumFractionDigits: 2, maximumFractionDigits: 2 });
export const probability = orDash((value) => value.toFixed(2));
export const latency = orDash((seconds) => (seconds < 1 ? `${compact(seconds * 1000)} ms` : `${compact(seconds)} s`));

export const amountOf = ({ amount, currency }) => `${money(amount)} ${currency ?? ""}`.trim();

// A stream's times are dates in UTC, or plain seconds from its own zero.
export function timeParts(seconds, dated) {
  const date = new Date((dated ? seconds : ((seconds % DAY) + DAY) % DAY) * 1000);
  if (Number.isNaN(date.getTime())) return { day: String(seconds), clock: "" };
  const [day, time] = date.toISOString().split("T");
  return { day: dated ? day : `day ${Math.floor(seconds / DAY)}`, clock: time.slice(0, 8) };
}

export function streamTime(seconds, dated) {
  if (seconds == null) return "–";
  const { day, clock } = timeParts(seconds, dated);
  return `${day} ${clock.slice(0, 5)}${dated ? " UTC" : ""}`;
}

// A stored transaction's time is an ISO date, or a plain number.
export function storedTime(time) {
  return typeof time === "string" ? streamTime(Date.parse(time) / 1000, true) : streamTime(time, false);
}

export function period([start, end], dated) {
  if (start == null || end == null) return "";
  if (end - start < 3 * DAY) return `${streamTime(start, dated).replace(" UTC", "")} to ${streamTime(end, dated)}`;
  return `${timeParts(start, dated).day} to ${timeParts(end, dated).day}`;
}
