// The page from top to bottom.

function outcomeCounts(backend) {
  const counts = SEVERITY.map(() => 0);
  for (let at = 0; at < caseCount; at++) if (backend == null || columns.backend[at] === backend) counts[ranks[at]]++;
  return SEVERITY.map((outcome, rank) => [outcome, counts[rank]]).filter(([, count]) => count);
}

function backendCard(backend, index) {
  const counts = outcomeCounts(index);
  const facts = [
    backend.hardware && (backend.simulated ? `simulated ${backend.hardware}` : backend.hardware),
    backend.compute_capability && `compute capability ${backend.compute_capability.join(".")}`,
    ...Object.entries(backend.versions).map((pair) => pair.join(" ")),
    backend.threads && counted(backend.threads, "thread"),
  ];
  const count = ([outcome, number]) => {
    const click = () => narrowTo({ backend: index, outcome });
    return button(`count ${outcome}`, click, el("b", {}, `${OUTCOMES[outcome].sign} ${whole(number)}`), OUTCOMES[outcome].words);
  };
  return el(
    "div",
    { class: "card backend" },
    el("h3", {}, backend.label),
    el("p", { class: "quiet" }, facts.filter(Boolean).join(" · ")),
    el("div", { class: "stack" }, counts.map(([outcome, n]) => el("i", { class: outcome, style: `flex: ${n}` }))),
    el("div", { class: "counts" }, counts.map(count)),
  );
}

function verdict() {
  const { header, comparison, groups } = run;
  const failures = groups.reduce((sum, group) => sum + group.cases.length, 0);
  const ran = caseCount - (Object.fromEntries(outcomeCounts()).skipped ?? 0);
  if (comparison?.regressed) return ["failed", `Against the baseline: ${comparison.summary}`];
  if (failures && !comparison) {
    return ["failed", `${whole(failures)} of ${counted(ran, "case")} failed, in ${counted(groups.length, "distinct way")}`];
  }
  if (header.caveats.length || !ran) return ["xfailed", ran ? "Not everything was checked" : "Nothing was checked"];
  if (comparison) return ["passed", `Against the baseline: ${comparison.summary}`];
  return ["passed", `No ${run.knownGroups.length ? "unexpected " : ""}failure in ${counted(ran, "case")}`];
}

function summary() {
  const { header } = run;
  const [outcome, words] = verdict();
  const facts = [
    header.started && String(header.started).replace("T", " ").replace("+00:00", " UTC"),
    `${header.seconds.toFixed(1)} s`,
    header.seed != null && `seed ${header.seed}`,
    header.shard && `shard ${header.shard.join("/")}`,
    header.specrun && `specrun ${header.specrun}`,
    header.python && `Python ${header.python}`,
  ];
  return el(
    "section",
    {},
    el("h1", {}, span(`badge ${outcome}`, OUTCOMES[outcome].sign), words),
    el("p", { class: "quiet" }, facts.filter(Boolean).join(" · ")),
    header.caveats.map((caveat) => el("p", { class: "caveat xfailed", role: "alert" }, `▲ ${caveat}`)),
    el("div", { class: "grid" }, backends.map(backendCard)),
  );
}

function groupRow(group) {
  const [first] = group.cases;
  const outcome = outcomeOf(first);
  const face = `${OUTCOMES[outcome].sign} ${whole(group.cases.length)}`;
  const count = button(`badge ${outcome}`, () => narrowTo({}, group), face);
  count.title = "List these cases";
  const cause = el("a", { href: `#case-${first}` }, group.cause);
  const shared = group.shared.map((phrase) => span("chip", phrase));
  return row(count, el("b", {}, group.subject), backends[group.backend].label, [cause, " ", shared]);
}

const groupsSection = (groups, size) =>
  paged(groups, size, (page) => table("groups", ["Cases", "Op", "Backend", "What goes wrong"], page.map(groupRow)));

function changesSection({ circumstances, kinds }) {
  const line = ([place, what]) =>
    typeof place === "string" ? row(span("id", place), what) : row([caseLink(place), ` on ${backendOf(place)}`], what);
  const kind = ({ name, regression, changes }) =>
    el(
      "details",
      { open: regression },
      el("summary", {}, el("b", {}, `${regression ? "✕ " : ""}${name}`), ` ${whole(changes.length)}`),
      paged(changes, 10, (page) => table("changes", ["Case", "Baseline → now"], page.map(line))),
    );
  const differences = circumstances.map((text) => el("p", { class: "quiet" }, text));
  return [differences, kinds.length ? kinds.map(kind) : el("p", { class: "card empty" }, "Nothing has changed.")];
}

// Special values, which leave most binades empty, make no curve.
function isCurve({ binades }) {
  const exponents = [...new Set(binades.map(([, exponent]) => exponent))];
  return exponents.length > 1 && 2 * exponents.length > Math.max(...exponents) - Math.min(...exponents);
}

function sweepsSection(sweeps) {
  const sorted = sweeps.toSorted((a, b) => (b.wrong > 0) - (a.wrong > 0) || b.max_ulp - a.max_ulp);
  const link = (sweep) =>
    el("a", { class: "id", href: `#case-${sweep.case}` }, columns.id[sweep.case].replace(/^.*?::/, ""));
  const figure = (sweep) =>
    el(
      "figure",
      {},
      el("figcaption", {}, badge(outcomeOf(sweep.case)), " ", el("b", {}, backendOf(sweep.case)), " ", link(sweep)),
      sweepChart(sweep, 560, 160),
      el("p", { class: "quiet" }, sweepFacts(sweep)),
    );
  const holder = el("div");
  function show(text) {
    const words = text.toLowerCase().split(/\s+/);
    const found = sorted.filter((x) => words.every((word) => `${lowerIds[x.case]} ${backendOf(x.case)}`.includes(word)));
    holder.replaceChildren(paged(found, 4, (page) => el("div", { class: "sweeps" }, page.map(figure))));
  }
  show("");
  const words = "Find a sweep";
  const search = el("input", { type: "search", placeholder: words, "aria-label": words, input: () => show(search.value) });
  const legend = span("quiet", "The largest ULP error in each binade of the input; the worst sweep first.");
  return [el("div", { class: "filters" }, search, legend), holder];
}

function probeSection(probes) {
  const line = (finding, index, all) =>
    row(el("b", {}, all[index - 1]?.topic === finding.topic ? "" : finding.topic), finding.subject, finding.text);
  return probes.map((probe) => [
    el("h3", {}, probe.title),
    el("div", { class: "card scroll" }, table("probe", ["Topic", "Subject", "Finding"], probe.findings.map(line))),
  ]);
}

function buildPage() {
  const charted = run.sweeps.filter(isCurve);
  const sections = [
    run.comparison && ["changes", "Changes", changesSection(run.comparison)],
    run.groups.length && ["failures", "Failures", groupsSection(run.groups, 8)],
    run.knownGroups.length && ["known", "Known failures", groupsSection(run.knownGroups, 5)],
    opNames.length && ["matrix", "Matrix", matrixSection()],
    charted.length && ["sweeps", "Sweeps", sweepsSection(charted)],
    run.probes.length && ["probe", "Probe", probeSection(run.probes)],
    caseCount && ["cases", "Cases", casesSection()],
  ].filter(Boolean);
  document.querySelector("nav").append(...sections.map(([id, title]) => el("a", { href: `#${id}` }, title)));
  const body = sections.map(([id, title, content]) => el("section", { id }, el("h2", {}, title), content));
  const onlyProbes = run.probes.length > 0 && backends.length === 0;
  filled(document.querySelector("main"), {}, [!onlyProbes && summary(), body]);
}

document.getElementById("theme").addEventListener("click", () => {
  const { style } = document.documentElement;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  style.colorScheme = isDark ? "light" : "dark";
});
buildPage();
showAddressedCase();
