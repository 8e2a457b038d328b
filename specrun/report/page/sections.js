// The sections of the page, from top to bottom.

function groupRow(group) {
  const [first] = group.cases;
  const outcome = outcomeOf(first);
  const face = `${OUTCOMES[outcome].sign} ${whole(group.cases.length)}`;
  const count = button(`badge ${outcome}`, () => narrowTo({ group: groupName(group) }), face);
  count.title = "List these cases";
  const shared = group.shared.map((phrase) => span("chip", phrase));
  const step = textOf("step", first) && el("div", { class: "note" }, `First wrong step: ${textOf("step", first)}`);
  const cause = [caseLink(first, group.cause), newMark(group.cases), " ", shared, step];
  return row(count, el("b", {}, group.subject), backends[group.backend].label, cause);
}

function groupsSection(groups, size, heading) {
  const newFirst = groups.toSorted((a, b) => b.cases.some(isNewFailure) - a.cases.some(isNewFailure));
  const build = (page) => table("groups stacked", ["Cases", "Op", "Backend", heading], page.map(groupRow));
  return paged(newFirst, size, build);
}

function changesSection({ circumstances, kinds }) {
  const line = ([place, what]) =>
    row(typeof place === "string" ? span("id", breakable(place)) : [caseLink(place), ` on ${backendOf(place)}`], what);
  function kind({ name, tone, changes: found }) {
    const isNews = tone !== "skipped";
    return el(
      "details",
      { open: isNews },
      el("summary", {}, span(`badge ${tone}`, isNews && `${OUTCOMES[tone].sign} `, name), ` ${whole(found.length)}`),
      paged(found, 10, (page) => table("changes stacked", ["Case", "Baseline → now"], page.map(line))),
    );
  }
  const differences = circumstances.map((text) => el("p", { class: "quiet" }, text));
  return [differences, kinds.length ? kinds.map(kind) : emptyCard("Nothing has changed.")];
}

function sharpnessSection() {
  function line(position) {
    const note = textOf("note", position);
    const name = [caseLink(position), note && el("div", { class: "note" }, note)];
    return row(el("b", {}, showDetects(columns.detects[position])), name, backendOf(position));
  }
  const words = "A pass would have failed with a uniform relative error of this size. The least sharp come first.";
  const build = (page) => table("cases stacked", ["Detects", "Case", "Backend"], page.map(line));
  return [el("p", { class: "quiet" }, words), paged(bluntestFirst, 5, build)];
}

// Special values, which leave most binades empty, make no curve.
function isCurve({ binades }) {
  const exponents = [...new Set(binades.map(([, exponent]) => exponent))];
  return exponents.length > 1 && 2 * exponents.length > Math.max(...exponents) - Math.min(...exponents);
}

function sweepsSection(sweeps) {
  const sorted = sweeps.toSorted((a, b) => (b.wrong > 0) - (a.wrong > 0) || b.max_ulp - a.max_ulp);
  const name = (sweep) => caseLink(sweep.case, span("id", breakable(columns.id[sweep.case].replace(/^.*?::/, ""))));
  const figure = (sweep) =>
    el(
      "figure",
      {},
      el("figcaption", {}, badge(outcomeOf(sweep.case)), " ", el("b", {}, backendOf(sweep.case)), " ", name(sweep)),
      sweepChart(sweep, 580),
      el("p", { class: "quiet" }, sweepFacts(sweep)),
    );
  const holder = el("div");
  function show(text) {
    const words = text.toLowerCase().split(/\s+/);
    const found = sorted.filter((x) => words.every((word) => `${lowerIds[x.case]} ${backendOf(x.case)}`.includes(word)));
    const build = (page) => el("div", { class: "sweeps" }, page.map(figure));
    holder.replaceChildren(found.length ? paged(found, 4, build) : emptyCard("No sweep matches."));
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
    el("div", { class: "card scroll" }, table("probe stacked", ["Topic", "Subject", "Finding"], probe.findings.map(line))),
  ]);
}

function buildPage() {
  const { failures, inconclusive, known } = run.groups;
  const charted = run.sweeps.filter(isCurve);
  const sections = [
    run.comparison && ["changes", "Changes", changesSection(run.comparison)],
    run.hunts.length && ["hunt", "Hunt", huntSection(run.hunts)],
    failures.length && ["failures", "Failures", groupsSection(failures, 8, "What goes wrong")],
    inconclusive.length && ["inconclusive", "Inconclusive", groupsSection(inconclusive, 5, "Why")],
    known.length && ["known", "Known failures", groupsSection(known, 5, "What goes wrong")],
    rowNames.length && ["matrix", "Matrix", matrixSection()],
    bluntestFirst.length && ["sharpness", "Sharpness", sharpnessSection()],
    charted.length && ["sweeps", "Sweeps", sweepsSection(charted)],
    run.probes.length && ["probe", "Probe", probeSection(run.probes)],
    caseCount && ["cases", "Cases", casesSection()],
  ].filter(Boolean);
  document.querySelector("nav").append(...sections.map(([id, title]) => sectionLink(id, title)));
  const body = sections.map(([id, title, content]) => el("section", { id }, el("h2", {}, title), content));
  const onlyProbes = run.probes.length > 0 && backends.length === 0;
  filled(document.querySelector("main"), {}, [!onlyProbes && summary(), body]);
}

// A sandboxed frame has no storage, and throws when it is asked for it.
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

function keepTheme() {
  const { style } = document.documentElement;
  style.colorScheme = withStorage((storage) => storage.getItem("specrun-theme")) ?? "";
  document.getElementById("theme").addEventListener("click", () => {
    const isDark = style.colorScheme ? style.colorScheme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    style.colorScheme = isDark ? "light" : "dark";
    withStorage((storage) => storage.setItem("specrun-theme", style.colorScheme));
  });
}

keepTheme();
buildPage();
showChosen();
returnToChosenSection();
