// The list of cases, and its filters.

const sortedByName = (names) => [...new Set(names)].sort(new Intl.Collator("en", { numeric: true }).compare);
const rowNames = sortedByName([...new Set(columns.rows)].flatMap((index) => run.opLists[index]));
const dtypeNames = sortedByName([...new Set(columns.dtype)].map((index) => texts[index]));
const allGroups = Object.values(run.groups).flat();
const groupName = (group) => `${group.subject} on ${backends[group.backend].label}: ${group.cause}`;
const WRONG = "crashed,failed";

const onChange = ({ target }) => amend({ [target.id]: target.value, from: null });

function choice(name, options) {
  const entries = [["", `Every ${name}`], ...options].map(([value, words]) => el("option", { value }, words));
  return el("select", { id: name, "aria-label": name, change: onChange }, entries);
}

const SEARCH_WORDS = "Search ids, ops, messages and causes";
const controls = [
  el("input", { id: "search", type: "search", placeholder: SEARCH_WORDS, "aria-label": SEARCH_WORDS, input: onChange }),
  choice("outcome", [[WRONG, "failed or crashed"], ...SEVERITY.map((outcome) => [outcome, OUTCOMES[outcome].words])]),
  choice("backend", backends.map((backend) => [backend.name, backend.label])),
  choice("op", rowNames.map((name) => [name, name])),
  choice("dtype", dtypeNames.map((name) => [name, name])),
  run.comparison && choice("change", run.comparison.kinds.map(({ name }) => [name, name])),
].filter(Boolean);
const FILTERS = [...controls.map((control) => control.id), "group"];

const caseList = el("div", { id: "case-list" });
const caseTally = el("span", { id: "case-count", class: "quiet", role: "status" });
const chips = el("div", { class: "filters" });
const worstFirst = positions.toSorted((a, b) => isNewFailure(b) - isNewFailure(a) || ranks[a] - ranks[b]);
const hasDetects = columns.detects.some((detects) => detects != null);
const lowerIds = columns.id.map((id) => id.toLowerCase());
const lowerTexts = texts.map((text) => text.toLowerCase());
let listed = null;

function hasWord(word) {
  const inText = lowerTexts.map((text) => text.includes(word));
  const inOps = run.opLists.map((ops) => ops.some((op) => op.toLowerCase().includes(word)));
  const searched = [columns.message, columns.cause, columns.known, columns.step];
  return (at) => lowerIds[at].includes(word) || inOps[columns.ops[at]] || searched.some((column) => inText[column[at]]);
}

function matcher({ search = "", outcome, backend, op, dtype, change }) {
  const outcomes = outcome?.split(",");
  const tests = [
    outcome && ((at) => outcomes.includes(outcomeOf(at))),
    backend && ((at) => backends[columns.backend[at]].name === backend),
    op && ((at) => opsOf("rows", at).includes(op)),
    dtype && ((at) => textOf("dtype", at) === dtype),
    change && ((at) => changes.get(at)?.kind.name === change),
    ...search.toLowerCase().split(/\s+/).filter(Boolean).map(hasWord),
  ].filter(Boolean);
  return (at) => tests.every((test) => test(at));
}

function caseRow(position) {
  const said = ["known", "cause", "message"].map((column) => textOf(column, position)).find(Boolean);
  const note = said && el("div", { class: "note" }, said.split("\n", 1)[0]);
  const numbers = [showUlp(columns.ulp[position]), ...(hasDetects ? [showDetects(columns.detects[position])] : [])];
  const name = [caseLink(position), changeMark(position), note];
  return row(badge(outcomeOf(position)), name, backendOf(position), ...numbers);
}

// For a filter that no control shows: a group, or a value from an address that this report does not have.
function filterChip(name, value) {
  function remove() {
    amend({ [name]: null, from: null });
    controls[0].focus();
  }
  const chip = button("chosen", remove, span("quiet", `${name} `), value, " ✕");
  chip.setAttribute("aria-label", `Remove the filter: ${name} ${value}`);
  return chip;
}

const listKey = (choices) => JSON.stringify([...FILTERS, "from"].map((name) => choices[name] || ""));

// The list is left alone while only the open case changes, so that it keeps its place and its focus.
function listCases(choices) {
  if (listKey(choices) === listed) return;
  listed = listKey(choices);
  for (const control of controls) control.value = choices[control.id] ?? "";
  const unseen = FILTERS.filter((name) => choices[name] && !controls.find(({ id }) => id === name)?.value);
  chips.replaceChildren(...unseen.map((name) => filterChip(name, choices[name])));
  const groups = allGroups.filter((group) => groupName(group) === choices.group);
  const found = (choices.group ? groups.flatMap((group) => group.cases) : worstFirst).filter(matcher(choices));
  caseTally.textContent = counted(found.length, "case");
  const headings = ["Outcome", "Case", "Backend", "Max ULP", ...(hasDetects ? ["Detects"] : [])];
  const build = (page) => table("cases stacked", headings, page.map(caseRow));
  function onTurn(from) {
    listed = listKey({ ...chosen(), from: from && String(from) });
    amend({ from });
  }
  const list = found.length ? paged(found, 50, build, Number(choices.from), onTurn) : emptyCard("No case matches.");
  caseList.replaceChildren(list);
}

function narrowTo(filters) {
  advance({ ...filters, section: "cases" });
  bringTo(headingOf("cases"));
}

function casesSection() {
  const clear = () => amend(Object.fromEntries([...FILTERS, "from"].map((name) => [name, null])));
  return [el("div", { class: "filters" }, controls, button("", clear, "Clear"), caseTally), chips, caseList];
}
