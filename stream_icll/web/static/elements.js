// Elements. Everything reaches the page as text nodes, never as markup.

export const byId = (id) => document.getElementById(id);

export function el(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter((child) => child != null && child !== false));
  return node;
}

export function button(label, action) {
  const node = el("button", "", label);
  node.type = "button";
  node.addEventListener("click", action);
  return node;
}

export function tile(label, value, detail, tone = "") {
  return el(
    "div",
    `card tile ${tone}`,
    el("div", "label", label),
    el("div", "value", value),
    detail && el("div", "hint", detail),
  );
}

export function card(title, ...children) {
  return el("section", "card", el("h2", "", title), ...children);
}

// On a narrow screen each row becomes a block, in which a cell shows its heading. `numeric` are headings.
export function table(headings, rows, numeric = []) {
  const cell = (tag, heading, content) => {
    const node = el(tag, numeric.includes(heading) ? "number" : "", content);
    node.dataset.heading = heading;
    return node;
  };
  const row = (tag, contents) => el("tr", "", ...contents.map((content, at) => cell(tag, headings[at], content)));
  return el("table", "", el("thead", "", row("th", headings)), el("tbody", "", ...rows.map((each) => row("td", each))));
}

// A card that is redrawn only when its data changes. If it `holdsStill`, not while it is being read either.
export function panel(parent, { title, empty, render, holdsStill = false }) {
  const body = el("div", "scroll");
  body.tabIndex = 0;
  const section = parent.appendChild(card(title, body));
  let shown;
  return (data, stream) => {
    const text = JSON.stringify([data, stream.dated, stream.has_amount]);
    const isBeingRead = body.matches(":hover, :focus-within") || body.scrollTop > 0;
    if (text === shown || (holdsStill && isBeingRead && body.querySelector("table"))) return;
    shown = text;
    const isEmpty = data == null || data.length === 0;
    section.hidden = isEmpty && !empty;
    body.replaceChildren(...(isEmpty ? [el("p", "empty", empty)] : render(data, stream)));
  };
}
