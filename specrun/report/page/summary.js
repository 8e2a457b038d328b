// The top of the page: the verdict on the run, and a card for each backend.

const isPass = (position) => ["passed", "xpassed"].includes(outcomeOf(position));
const bluntestFirst = positions
  .filter((at) => isPass(at) && columns.detects[at] != null)
  .sort((a, b) => columns.detects[b] - columns.detects[a]);
const caseCountOf = (groups) => groups.reduce((sum, group) => sum + group.cases.length, 0);

function sharpnessOf(backend) {
  const errors = bluntestFirst.filter((at) => columns.backend[at] === backend).map((at) => columns.detects[at]);
  const [largest, median] = [errors[0], errors[(errors.length - 1) >> 1]].map(showDetects);
  return errors.length > 0 && `Its passes detect a relative error of ${median} (median) to ${largest}.`;
}

function backendCard(backend, index) {
  const own = positions.filter((at) => columns.backend[at] === index);
  const counts = countsByRank(own).flatMap((count, rank) => (count ? [[SEVERITY[rank], count]] : []));
  const facts = [
    backend.hardware && (backend.simulated ? `simulated ${backend.hardware}` : backend.hardware),
    backend.compute_capability && `compute capability ${backend.compute_capability.join(".")}`,
    ...Object.entries(backend.versions).map((pair) => pair.join(" ")),
    backend.threads && counted(backend.threads, "thread"),
  ];
  function count([outcome, number]) {
    const { sign, words } = OUTCOMES[outcome];
    const face = [el("b", {}, `${sign} ${whole(number)}`), words];
    const click = () => narrowTo({ backend: backend.name, outcome });
    return button(`count ${outcome}`, click, face, newMark(own.filter((at) => outcomeOf(at) === outcome)));
  }
  const declared = (backend.declared ?? []).map((trait) => el("code", { class: "chip" }, trait));
  const sharpness = sharpnessOf(index);
  return el(
    "div",
    { class: "card backend" },
    el("h3", {}, backend.label),
    el("p", { class: "quiet" }, facts.filter(Boolean).join(" · ")),
    el("div", { class: "stack" }, counts.map(([outcome, n]) => el("i", { class: outcome, style: `flex: ${n}` }))),
    el("div", { class: "counts" }, counts.map(count)),
    sharpness && el("p", { class: "quiet" }, sharpness),
    declared.length > 0 && el("p", { class: "declared" }, "Declares ", declared),
  );
}

function verdict() {
  const { header, comparison, groups } = run;
  const [failed, undecided] = [groups.failures, groups.inconclusive].map(caseCountOf);
  const ran = positions.filter((at) => outcomeOf(at) !== "skipped").length;
  const against = comparison && `Against the baseline: ${comparison.summary}`;
  const ofAll = (count) => `${whole(count)} of ${counted(ran, "case")}`;
  const wereInconclusive = `${undecided === 1 ? "was" : "were"} inconclusive`;
  if (comparison?.regressed) return ["failed", against];
  const findings = run.hunts.flatMap((hunt) => hunt.findings).length;
  if (findings && !comparison) return ["failed", `${counted(findings, "finding")} in ${counted(ran, "case")}`];
  if (failed && !comparison) {
    const more = undecided ? `; ${whole(undecided)} ${wereInconclusive}` : "";
    return ["failed", `${ofAll(failed)} failed, in ${counted(groups.failures.length, "distinct way")}${more}`];
  }
  if (undecided && !comparison) return ["inconclusive", `${ofAll(undecided)} ${wereInconclusive}`];
  if (!ran) return ["xfailed", "Nothing was checked"];
  if (comparison) return [comparison.warns || header.caveats.length ? "xfailed" : "passed", against];
  if (header.caveats.length) return ["xfailed", "Not everything was checked"];
  return ["passed", `No ${groups.known.length ? "unexpected " : ""}failure in ${counted(ran, "case")}`];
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
