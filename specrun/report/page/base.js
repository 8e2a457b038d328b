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
const ranks = columns.outcome.map((index) => SEVERITY.indexOf(run.outcomes[index]));
const positions = columns.id.map((_, position) => position);

const outcomeOf = (position) => run.outcomes[columns.outcome[position]];
const backendOf = (position) => backends[columns.backend[position]].label;
const opsOf = (column, position) => run.opLists[columns[column][position]];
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

function showDetects(error) {
  if (error == null) return "";
  if (isInfinite(error)) return "∞";
  return error < 1e-3 && error > 0 ? error.toExponential(1) : String(Number(error.toPrecision(2)));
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

// Each cell carries its heading, which a narrow window shows beside it.
function table(className, headings, rows) {
  for (const line of rows.flat()) [...line.cells].forEach((cell, at) => (cell.dataset.heading = headings[at]));
  const heading = el("tr", {}, headings.map((text) => el("th", { scope: "col" }, text)));
  return el("table", { class: className }, el("thead", {}, heading), el("tbody", {}, rows));
}

const row = (...cells) => el("tr", {}, cells.map((cell) => el("td", {}, cell)));
const emptyCard = (words) => el("p", { class: "card empty" }, words);

function factList(facts) {
  const given = Object.entries(facts).filter(([, value]) => value);
  return el("dl", {}, given.map(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]));
}

// For the eye and the keyboard alike.
function bringTo(node) {
  node.tabIndex = -1;
  node.focus({ preventScroll: true });
  node.scrollIntoView();
}

// Only a page of a long list is ever in the document.
function paged(items, size, build, first = 0, onTurn = () => {}) {
  const box = el("div", { class: "card paged", tabindex: -1 });
  function turnTo(start, words) {
    show(start);
    onTurn(start);
    // A short list stays where it is, so that its button can be pressed again.
    const again = [...box.querySelectorAll(".pager button:enabled")].find((x) => x.textContent === words);
    const headerBottom = document.querySelector("header").getBoundingClientRect().bottom;
    const isTopHidden = box.getBoundingClientRect().top < Math.max(headerBottom, 0);
    if (isTopHidden) bringTo(box);
    else (again ?? box).focus({ preventScroll: true });
  }
  function show(start) {
    const stop = Math.min(start + size, items.length);
    const turn = (words, to, possible) =>
      el("button", { type: "button", disabled: !possible, click: () => turnTo(to, words) }, words);
    const pager = el(
      "div",
      { class: "pager" },
      span("quiet", `${whole(start + 1)}–${whole(stop)} of ${whole(items.length)}`),
      turn("Previous", Math.max(start - size, 0), start > 0),
      turn("Next", stop, stop < items.length),
    );
    const page = el("div", { class: "scroll" }, build(items.slice(start, stop)));
    box.replaceChildren(page, ...(items.length > size ? [pager] : []));
  }
  show(Number.isInteger(first) && first > 0 && first < items.length ? first : 0);
  return box;
}

// By position: how the case differs from the baseline.
const changes = new Map(
  (run.comparison?.kinds ?? []).flatMap((kind) => kind.changes.map(([place, what]) => [place, { kind, what }])),
);
const isNewFailure = (position) => changes.get(position)?.kind.tone === "failed" && outcomeOf(position) !== "skipped";

function changeMark(position) {
  const kind = changes.get(position)?.kind;
  return kind && kind.tone !== "skipped" && span(`mark ${kind.tone}`, isNewFailure(position) ? "new" : kind.name);
}

function newMark(cases) {
  const count = cases.filter(isNewFailure).length;
  return count > 0 && span("mark failed", count < cases.length ? `${whole(count)} new` : "new");
}
