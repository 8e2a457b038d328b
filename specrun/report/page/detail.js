// The panel with all that is known of one case. The address names the case, so that it can be passed on.

const panel = document.getElementById("detail");

const part = (heading, ...content) => [el("h3", {}, heading), content];

function commandBox(command) {
  const code = el("code", {}, command.split(/(?<= )(?=--)/).map((option) => el("span", {}, option)));
  async function copy(event) {
    getSelection().selectAllChildren(code);
    await navigator.clipboard.writeText(command);
    event.target.textContent = "Copied";
  }
  return el("div", { class: "command" }, code, button("", copy, "Copy"));
}

function caseFacts(position) {
  const elements = columns.elements[position];
  const facts = {
    backend: backendOf(position),
    ops: opsOf(position).join(", "),
    dtype: textOf("dtype", position),
    compared: elements != null && counted(elements, "value"),
    "largest error": columns.ulp[position] != null && `${showUlp(columns.ulp[position])} ULP`,
    mode: textOf("mode", position),
    "known failure": textOf("known", position),
  };
  const given = Object.entries(facts).filter(([, value]) => value);
  return el("dl", {}, given.map(([name, value]) => [el("dt", {}, name), el("dd", {}, value)]));
}

function comparisonParts(check) {
  const count = `${whole(check.wrong)} of ${counted(check.elements, "element")} wrong`;
  const [worst, ...others] = check.mismatches.map(bitDiff);
  return [
    part(
      `${check.check} of ${check.output}: ${count}`,
      check.cause && el("p", { class: "cause" }, "Likely cause: ", el("b", {}, check.cause)),
      worst,
      others.length > 0 && el("details", {}, el("summary", {}, counted(others.length, "more element")), others),
    ),
    check.map.length > 0 && check.elements > 1 && part("Where the errors lie", errorMap(check)),
  ];
}

function caseParts(position) {
  const { source, checks = [] } = run.details[position] ?? {};
  const [message, rerun] = [textOf("message", position), textOf("rerun", position)];
  const compared = checks.filter((check) => check.mismatches?.length);
  const sweeps = run.sweeps.filter((sweep) => sweep.case === position);
  const text = el("pre", {}, message);
  const allShown = compared.length > 0 && compared.length === checks.length;
  return [
    el("div", { class: "spread" }, badge(outcomeOf(position)), button("", closeCase, "Close")),
    el("h2", { class: "id" }, columns.id[position]),
    caseFacts(position),
    rerun && commandBox(rerun),
    message && !allShown && part("Message", text),
    compared.map(comparisonParts),
    sweeps.map((sweep) =>
      part(
        `ULP error against input: ${sweep.check}`,
        sweep.binades.length > 0 && sweepChart(sweep),
        el("p", { class: "quiet" }, sweepFacts(sweep)),
      ),
    ),
    texts[source] && part("Spec", el("pre", {}, texts[source])),
    allShown && el("details", {}, el("summary", {}, "The message as text"), text),
  ];
}

function showAddressedCase() {
  const position = Number(location.hash.match(/^#case-(\d+)$/)?.[1]);
  panel.hidden = !(position < caseCount);
  if (panel.hidden) return;
  panel.replaceChildren(el("div", {}, caseParts(position)));
  panel.scrollTop = 0;
  panel.focus();
}

// No element has this id, so the page stays where it is.
const closeCase = () => location.replace("#-");

addEventListener("hashchange", showAddressedCase);
addEventListener("keydown", (event) => event.key === "Escape" && !panel.hidden && closeCase());
