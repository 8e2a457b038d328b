// The matrix of ops, dtypes and backends. It is one stop for the Tab key, and the arrows move within it.

const FAILED_RANK = SEVERITY.indexOf("failed");

// By op, backend and dtype: the positions of the cases.
function matrixCases() {
  const byOp = new Map(rowNames.map((op) => [op, backends.map(() => new Map())]));
  for (const at of positions) {
    for (const op of opsOf("rows", at)) {
      const [cells, dtype] = [byOp.get(op)[columns.backend[at]], textOf("dtype", at)];
      if (!cells.has(dtype)) cells.set(dtype, []);
      cells.get(dtype).push(at);
    }
  }
  return byOp;
}

function countsByRank(cases) {
  const counts = SEVERITY.map(() => 0);
  for (const at of cases) counts[ranks[at]]++;
  return counts;
}

// Crashes and failures count together.
function worstOf(cases) {
  const counts = countsByRank(cases);
  const rank = Math.max(counts.findIndex(Boolean), FAILED_RANK);
  const worst = cases.filter((at) => ranks[at] <= rank);
  const outcomes = SEVERITY.filter((_, at) => at <= rank && counts[at]);
  return { counts, rank, worst, outcomes };
}

// Most broken first. Names that merely passed or were skipped keep their order.
function byTrouble(names, casesOf) {
  const trouble = new Map(names.map((name) => [name, worstOf(casesOf(name))]));
  const weight = ({ rank, worst }) => (rank < SEVERITY.indexOf("passed") ? worst.length : 0);
  const compare = (a, b) => a.rank - b.rank || weight(b) - weight(a);
  return names.toSorted((a, b) => compare(trouble.get(a), trouble.get(b)));
}

function matrixCell(op, backend, dtype, cases) {
  if (!cases) return el("td");
  const { counts, worst, outcomes } = worstOf(cases);
  const parts = counts.flatMap((count, rank) => (count ? `${whole(count)} ${OUTCOMES[SEVERITY[rank]].words}` : []));
  const words = `${op}, ${dtype}, ${backend.label}: ${parts.join(", ")}`;
  const click = () => narrowTo({ op, backend: backend.name, dtype, outcome: outcomes.join(",") });
  const [outcome] = outcomes;
  const attributes = { type: "button", class: outcome, title: words, "aria-label": words, tabindex: -1, click };
  return el("td", {}, el("button", attributes, `${OUTCOMES[outcome].sign} ${whole(worst.length)}`, newMark(worst)));
}

// `grid` holds a button or null for each cell.
function moveByArrows(grid, box) {
  const STEPS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };
  let stop = grid.flat().find(Boolean);
  stop.tabIndex = 0;
  box.addEventListener("focusin", ({ target }) => {
    stop.tabIndex = -1;
    stop = target;
    stop.tabIndex = 0;
  });
  box.addEventListener("keydown", (event) => {
    if (!STEPS[event.key] || event.altKey || event.metaKey) return;
    event.preventDefault();
    const [down, across] = STEPS[event.key];
    const y = grid.findIndex((line) => line.includes(stop));
    const x = grid[y].indexOf(stop);
    // Up and down take the nearest cell of the next row, so that every cell can be reached.
    const line = down ? grid[y + down] : grid[y].map((cell, at) => (Math.sign(at - x) === across ? cell : null));
    const nearest = [...(line ?? []).entries()].filter(([, cell]) => cell);
    nearest.sort(([a], [b]) => Math.abs(a - x) - Math.abs(b - x))[0]?.[1].focus();
  });
}

function matrixSection() {
  const byOp = matrixCases();
  const byDtype = Map.groupBy(positions, (at) => textOf("dtype", at));
  const byUse = dtypeNames.toSorted((a, b) => byDtype.get(b).length - byDtype.get(a).length);
  const dtypes = byTrouble(byUse, (dtype) => byDtype.get(dtype));
  const ops = byTrouble(rowNames, (op) => byOp.get(op).flatMap((cells) => [...cells.values()].flat()));
  const grid = [];
  const rows = ops.map((op) => {
    const tried = backends.map((backend, at) => [backend, byOp.get(op)[at]]).filter(([, cases]) => cases.size);
    return tried.map(([backend, cases], at) => {
      const cells = dtypes.map((dtype) => matrixCell(op, backend, dtype, cases.get(dtype)));
      grid.push(cells.map((cell) => cell.firstChild));
      const name = at === 0 && el("th", { scope: "row", rowspan: tried.length }, op);
      return el("tr", { class: at ? null : "first" }, name, el("td", { class: "quiet" }, backend.label), cells);
    });
  });
  const matrix = table("matrix", ["Op", "Backend", ...dtypes], rows);
  moveByArrows(grid, matrix);
  const legend =
    "A cell counts its worst outcome; choose it to list those cases. A failed program counts against its first " +
    "wrong step. Ops that cannot be told apart share a row.";
  return [
    el("p", { class: "legend" }, SEVERITY.map(badge)),
    el("p", { class: "quiet" }, legend),
    el("div", { class: "card scroll tall" }, matrix),
  ];
}
