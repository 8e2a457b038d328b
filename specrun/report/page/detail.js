// The panel with all that is known of one case.

const panel = document.getElementById("detail");
const coversThePage = matchMedia("(max-width: 700px)");
let shownCase = "";
let opener = null;

const choiceOf = (position) => ({ case: columns.id[position], on: backends[columns.backend[position]].name });

// A long id breaks after its punctuation, not within a word.
const breakable = (text) => text.split(/(?<=[/:_[-])(?!:)/).map((piece) => [piece, el("wbr")]);

function caseLink(position, ...content) {
  const id = columns.id[position];
  const cut = id.includes("::") ? id.indexOf("::") + 2 : 0;
  const face = content.length ? content : [span("quiet", breakable(id.slice(0, cut))), breakable(id.slice(cut))];
  return link(content.length ? "" : "id", choiceOf(position), (from) => openCase(position, from), face);
}

// However many cases are opened in a row, one step back closes the panel.
function openCase(position, from) {
  opener = from;
  if (panel.hidden) advance({ ...chosen(), ...choiceOf(position) }, { openedCase: true });
  else amend(choiceOf(position), history.state);
  panel.focus();
}

function closeCase() {
  if (panel.hidden) return;
  showCase({});
  if (history.state?.openedCase) history.back();
  else amend({ case: null, on: null });
}

const part = (heading, ...content) => [el("h3", {}, heading), content];

function commandBox(command) {
  const code = el("code", {}, command.split(/(?<= )(?=--)/).map((option) => el("span", {}, option)));
  async function copy({ currentTarget }) {
    getSelection().selectAllChildren(code);
    // A page that is served over plain HTTP, or within a frame, may have no clipboard.
    const written = await navigator.clipboard?.writeText(command).then(() => true, () => false);
    currentTarget.textContent = written || document.execCommand("copy") ? "Copied" : "Press Ctrl+C";
  }
  return el("div", { class: "command" }, code, button("", copy, "Copy"));
}

function caseFacts(position) {
  const [elements, ulp, detects] = [columns.elements, columns.ulp, columns.detects].map((column) => column[position]);
  const change = changes.get(position);
  const facts = {
    backend: backendOf(position),
    declares: backends[columns.backend[position]].declared?.join(", "),
    ops: opsOf("ops", position).join(", "),
    "composed from others": opsOf("composed", position).join(", "),
    "first wrong step": textOf("step", position),
    dtype: textOf("dtype", position),
    compared: elements != null && counted(elements, "value"),
    "largest error": ulp != null && `${showUlp(ulp)} ULP`,
    detects: detects != null && `a relative error of ${showDetects(detects)}`,
    mode: textOf("mode", position),
    "known failure": textOf("known", position),
    "baseline → now": change?.what,
  };
  return factList(facts);
}

function comparisonParts(check) {
  const [worst, ...others] = check.mismatches.map(bitDiff);
  return [
    part(
      `The worst element of ${check.output}, by ${check.check}`,
      worst,
      others.length > 0 && el("details", {}, el("summary", {}, counted(others.length, "more element")), others),
    ),
    check.map.length > 0 && check.elements > 1 && part("Where the errors lie", errorMap(check)),
  ];
}

function stepRow({ number, text, type, node, wrong }) {
  return el(
    "li",
    { value: number, class: wrong && "failed" },
    span("sign", wrong ? "✕" : ""),
    span("quiet", whole(number)),
    el("code", {}, node ? [el("b", {}, breakable(node)), span("quiet", breakable(text))] : text),
    span("quiet type", type),
  );
}

function stepsPart({ count, listing, wrong, evidence, worst }) {
  const together = wrong[0].includes("; ") ? " These steps are wrong only when they run together." : "";
  const shown = `Steps ${whole(listing[0].number)} to ${whole(listing.at(-1).number)} of ${whole(count)}.`;
  return part(
    "The first wrong step",
    el("p", { class: "quiet" }, `${shown} Each is judged on the values that the backend gave it.${together}`),
    el("ol", { class: "steps" }, listing.map(stepRow)),
    el("pre", {}, evidence),
    worst && bitDiff(worst),
    wrong.length > 1 && el("p", {}, "Also wrong: ", el("code", {}, wrong.slice(1).join(", "))),
  );
}

const closingRow = (...content) => el("div", { class: "spread" }, span("", content), button("", closeCase, "Close"));

function caseParts(position) {
  const { source, gist, steps, checks = [] } = run.details[position] ?? {};
  const [message, rerun] = [textOf("message", position), textOf("rerun", position)];
  const said = checks.length || steps ? texts[gist] : message;
  const sweepPart = (sweep) =>
    part(
      `Error against input: ${sweep.check}`,
      sweep.binades.length > 0 && sweepChart(sweep, 610),
      el("p", { class: "quiet" }, sweepFacts(sweep)),
    );
  return [
    closingRow(badge(outcomeOf(position)), changeMark(position)),
    el("h2", { class: "id" }, breakable(columns.id[position])),
    caseFacts(position),
    rerun && commandBox(rerun),
    said && part("Message", el("pre", { class: "message" }, said)),
    steps && stepsPart(steps),
    checks.map(comparisonParts),
    run.sweeps.filter((sweep) => sweep.case === position).map(sweepPart),
    texts[source] && part("Spec", el("pre", {}, texts[source])),
    checks.length > 0 && el("details", {}, el("summary", {}, "The whole message as text"), el("pre", {}, message)),
  ];
}

function goneParts(id, on, elsewhere) {
  return [
    closingRow(),
    el("h2", { class: "id" }, breakable(id)),
    el("p", { class: "caveat xfailed", role: "alert" }, `▲ This case is not in this report${on ? ` for ${on}` : ""}.`),
    elsewhere.map((position) => el("p", {}, caseLink(position, `See it on ${backendOf(position)}`))),
  ];
}

function showCase({ case: id = "", on = "" }) {
  const name = id && `${id} ${on}`;
  if (name === shownCase) return;
  shownCase = name;
  panel.hidden = !id;
  shieldThePage();
  if (!id) {
    (opener?.isConnected ? opener : document.querySelector("main")).focus({ preventScroll: true });
    return;
  }
  const namesakes = positions.filter((position) => columns.id[position] === id);
  const position = namesakes.find((at) => !on || choiceOf(at).on === on);
  panel.replaceChildren(el("div", {}, position == null ? goneParts(id, on, namesakes) : caseParts(position)));
  panel.scrollTop = 0;
  panel.focus();
}

// The keyboard must not wander through what the panel hides.
function shieldThePage() {
  for (const node of document.querySelectorAll("header, main")) node.inert = !panel.hidden && coversThePage.matches;
}

coversThePage.addEventListener("change", shieldThePage);
addEventListener("keydown", (event) => event.key === "Escape" && closeCase());
