// The matrix and the list of cases, and the filters that join them.

const sortedByName = (names) => [...new Set(names)].sort(new Intl.Collator("en", { numeric: true }).compare);
const opNames = sortedByName(run.opLists.flat());
const dtypeNames = sortedByName([...new Set(columns.dtype)].map((index) => texts[index]));

function choice(name, options) {
  const entries = [["", `Every ${name}`], ...options].map(([value, words]) => el("option", { value }, words));
  return el("select", { id: name, "aria-label": name, change: () => listCases() }, entries);
}

const filters = {
  search: el("input", {
    id: "search",
    type: "search",
    placeholder: "Search ids and messages",
    "aria-label": "Search ids and messages",
    input: () => listCases(),
  }),
  outcome: choice("outcome", SEVERITY.map((outcome) => [outcome, OUTCOMES[outcome].words])),
  backend: choice("backend", backends.map((backend, index) => [index, backend.label])),
  op: choice("op", opNames.map((name) => [name, name])),
  dtype: choice("dtype", dtypeNames.map((name) => [name, name])),
};
const caseList = el("div", { id: "case-list" });
const caseTally = el("span", { id: "case-count", class: "quiet", role: "status" });
const ranks = columns.outcome.map((index) => SEVERITY.indexOf(run.outcomes[index]));
const worstFirst = columns.id.map((_, position) => position).sort((a, b) => ranks[a] - ranks[b]);
const lowerIds = columns.id.map((id) => id.toLowerCase());
const lowerTexts = texts.map((text) => text.toLowerCase());
let chosenGroup = null;

function matcher() {
  const { search, outcome, backend, op, dtype } = Object.fromEntries(
    Object.entries(filters).map(([name, control]) => [name, control.value]),
  );
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  const inTexts = words.map((word) => lowerTexts.map((text) => text.includes(word)));
  const holds = (at, word, found) =>
    lowerIds[at].includes(word) || found[columns.message[at]] || found[columns.known[at]];
  return (at) =>
    (!outcome || outcomeOf(at) === outcome) &&
    (!backend || columns.backend[at] === Number(backend)) &&
    (!op || opsOf(at).includes(op)) &&
    (!dtype || textOf("dtype", at) === dtype) &&
    words.every((word, index) => holds(at, word, inTexts[index]));
}

function caseRow(position) {
  const note = (textOf("known", position) || textOf("message", position)).split("\n", 1)[0];
  const name = [caseLink(position), note && el("div", { class: "note" }, note)];
  return row(badge(outcomeOf(position)), name, backendOf(position), showUlp(columns.ulp[position]));
}

function listCases() {
  const found = (chosenGroup?.cases ?? worstFirst).filter(matcher());
  caseTally.textContent = counted(found.length, "case") + (chosenGroup ? ` in the group of ${chosenGroup.subject}` : "");
  const build = (page) => table("cases", ["Outcome", "Case", "Backend", "Max ULP"], page.map(caseRow));
  caseList.replaceChildren(found.length ? paged(found, 50, build) : el("p", { class: "card empty" }, "No case matches."));
}

function narrowTo(values, group = null) {
  for (const [name, control] of Object.entries(filters)) control.value = values[name] ?? "";
  chosenGroup = group;
  listCases();
  document.getElementById("cases").scrollIntoView();
}

function casesSection() {
  listCases();
  const clear = button("", () => narrowTo({}), "Clear");
  return [el("div", { class: "filters" }, Object.values(filters), clear, caseTally), caseList];
}

// By op, backend and dtype: how many cases had each outcome, in the order of SEVERITY.
function matrixCounts() {
  const counts = new Map(opNames.map((op) => [op, backends.map(() => new Map())]));
  for (let at = 0; at < caseCount; at++) {
    for (const op of opsOf(at)) {
      const [cells, dtype] = [counts.get(op)[columns.backend[at]], textOf("dtype", at)];
      if (!cells.has(dtype)) cells.set(dtype, SEVERITY.map(() => 0));
      cells.get(dtype)[ranks[at]]++;
    }
  }
  return counts;
}

const worstRank = (counts) => counts.findIndex(Boolean);

function matrixCell(op, backend, dtype, counts) {
  if (!counts) return el("td");
  const outcome = SEVERITY[worstRank(counts)];
  const parts = counts.flatMap((count, rank) => (count ? `${whole(count)} ${OUTCOMES[SEVERITY[rank]].words}` : []));
  const words = `${op}, ${dtype}, ${backends[backend].label}: ${parts.join(", ")}`;
  const click = () => narrowTo({ op, backend, dtype });
  const face = `${OUTCOMES[outcome].sign} ${whole(counts[worstRank(counts)])}`;
  return el("td", {}, el("button", { type: "button", class: outcome, title: words, "aria-label": words, click }, face));
}

function matrixSection() {
  const counts = matrixCounts();
  const cellsOf = (op) => counts.get(op).flatMap((cells) => [...cells.values()]);
  const worst = new Map(opNames.map((op) => [op, Math.min(...cellsOf(op).map(worstRank))]));
  const use = new Map(dtypeNames.map((dtype) => [dtype, 0]));
  for (const rows of counts.values()) for (const cells of rows) cells.forEach((_, x) => use.set(x, use.get(x) + 1));
  const dtypes = dtypeNames.toSorted((a, b) => use.get(b) - use.get(a));
  const rows = opNames
    .toSorted((a, b) => worst.get(a) - worst.get(b))
    .map((op) =>
      counts.get(op).map((cells, backend) =>
        el(
          "tr",
          { class: backend ? null : "first" },
          !backend && el("th", { scope: "row", rowspan: backends.length }, op),
          el("td", { class: "quiet" }, backends[backend].label),
          dtypes.map((dtype) => matrixCell(op, backend, dtype, cells.get(dtype))),
        ),
      ),
    );
  const legend = "A cell counts its worst outcome. Click one for its cases.";
  return [
    el("p", { class: "legend" }, SEVERITY.map(badge), span("quiet", legend)),
    el("div", { class: "card scroll tall" }, table("matrix", ["Op", "Backend", ...dtypes], rows)),
  ];
}
