// What a hunt found, and what it covered.

function findingCard(finding, number) {
  const count = span("badge failed", `✕ ${counted(finding.cases, "case")}`);
  const dtypes = finding.dtypes.map((dtype) => span("chip", dtype));
  return el(
    "details",
    { class: "card finding", open: number === 0 },
    el("summary", {}, count, " ", el("b", {}, finding.heading), dtypes),
    el("p", { class: "quiet" }, `The smallest case is ${finding.size}.`),
    finding.rerun && commandBox(finding.rerun),
    part("Message", el("pre", {}, finding.message)),
    finding.source && part("Spec", el("pre", {}, finding.source)),
  );
}

function coverageCard(hunt) {
  const kinds = Object.entries(hunt.kinds).map(([kind, count]) => `${whole(count)} with ${kind}`);
  const facts = {
    cases: `${whole(hunt.judged)} judged, ${whole(hunt.inconclusive)} inconclusive, ${whole(hunt.skipped)} skipped`,
    "of those judged": kinds.join(", "),
    [counted(hunt.ops.length, "op")]: hunt.ops.join(", "),
    [counted(hunt.dtypes.length, "dtype")]: hunt.dtypes.join(", "),
    "never judged": hunt.never_judged.join(", "),
  };
  return el("div", { class: "card coverage" }, factList(facts));
}

function huntSection(hunts) {
  return hunts.map((hunt) => {
    const where = `${backends.find(({ name }) => name === hunt.backend).label}, with seed ${hunt.seed}`;
    return [
      el("h3", {}, `${counted(hunt.findings.length, "finding")} on ${where}`),
      hunt.findings.map(findingCard),
      el("h3", {}, "Coverage"),
      coverageCard(hunt),
    ];
  });
}
