// The run's data, and the helpers that build elements. Text only ever enters the page as text nodes.
"use strict";

const run = JSON.parse(document.getElementById("data").textContent);
const { columns, texts, backends } = run;
const caseCount = columns.id.length;

// From worst to best. Each has a sign of its own, so that colour is never the only cue.
const OUTCOMES = {
  crashed: { sign: "‼", words: "crashed" },
  failed: { sign: "✕", words: "failed" },
  inconclusive: { sign: "?", words: "inconclusive" },
  xpassed: { sign: "↑", words: "listed, but passed" },
  xfailed: { sign: "▲", words: "known failure" },
  passed: { sign: "✓", words: "passed" },
  skipped: { sign: "–", words: "skipped" },
};
const SEVERITY = Object.keys(OUTCOMES);

const outcomeOf = (position) => run.outcomes[columns.outcome[position]];
const backendOf = (position) => backends[columns.backend[position]].label;
const opsOf = (position) => run.opLists[columns.ops[position]];
const textOf = (column, position) => texts[columns[column][position]];
const whole = new Intl.NumberFormat("en-US").format;
const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

// JSON has no infinity, so the largest floats stand for it.
const isInfinite = (number) => number >= 1e308;

function showUlp(ulp) {
  if (ulp == null) return "";
  if (isInfinite(ulp)) return "∞";
  return ulp >= 1e5 ? ulp.toExponential(1) : String(Number(ulp.toPrecision(3)));
}

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value != null && value !== false) node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => child != null && child !== false && child !== ""));
  return node;
}

const el = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const span = (className, ...children) => el("span", { class: className }, children);
const button = (className, click, ...children) => el("button", { type: "button", class: className, click }, children);
const badge = (outcome) => span(`badge ${outcome}`, `${OUTCOMES[outcome].sign} ${OUTCOMES[outcome].words}`);

function table(className, headings, rows) {
  const heading = el("tr", {}, headings.map((text) => el("th", { scope: "col" }, text)));
  return el("table", { class: className }, el("thead", {}, heading), el("tbody", {}, rows));
}

const row = (...cells) => el("tr", {}, cells.map((cell) => el("td", {}, cell)));

// Only a page of a long list is ever in the document.
function paged(items, size, build) {
  const box = el("div", { class: "card" });
  function show(start) {
    const stop = Math.min(start + size, items.length);
    const turn = (words, to, possible) =>
      el("button", { type: "button", disabled: !possible, click: () => show(to) }, words);
    const pager = el(
      "div",
      { class: "pager" },
      span("quiet", `${whole(start + 1)}–${whole(stop)} of ${whole(items.length)}`),
      turn("Previous", start - size, start > 0),
      turn("Next", stop, stop < items.length),
    );
    const page = el("div", { class: "scroll" }, build(items.slice(start, stop)));
    box.replaceChildren(page, ...(items.length > size ? [pager] : []));
  }
  show(0);
  return box;
}

function caseLink(position) {
  const id = columns.id[position];
  const cut = id.includes("::") ? id.indexOf("::") + 2 : 0;
  return el("a", { class: "id", href: `#case-${position}` }, span("quiet", id.slice(0, cut)), id.slice(cut));
}
