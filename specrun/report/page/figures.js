// The bit-level diff, the map of errors, and the chart of a sweep.

const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function bitCells(bits, other) {
  const comparable = other != null && other.length === bits.length;
  const differs = (at) => comparable && other[at] !== bits[at];
  return span("bits", [...bits].map((digit, at) => (differs(at) ? el("mark", {}, digit) : digit)));
}

function bitDiff(mismatch) {
  const { got, want } = mismatch;
  const entries = [...Object.entries(mismatch.inputs ?? {}), ["got", got, want.bits], ["want", want, got.bits]];
  const cells = entries.map(([label, x, other]) => [label, x.value, bitCells(x.bits, other), x.hex]);
  const grid = (...picked) => el("table", {}, el("tbody", {}, cells.map((all) => row(...picked.map((i) => all[i])))));
  // 64 bits leave no room beside them.
  const tables = entries.some(([, x]) => x.bits.length > 40) ? [grid(0, 1, 3), grid(0, 2)] : grid(0, 1, 2, 3);
  const place = `at [${mismatch.index.join(", ")}]${mismatch.row ? `, row ${mismatch.row}` : ""}`;
  return el(
    "figure",
    { class: "diff" },
    el("figcaption", {}, el("b", {}, place), ` · ${showUlp(mismatch.ulp)} ULP off`),
    el("div", { class: "scroll" }, tables),
    mismatch.note && el("p", { class: "quiet" }, mismatch.note),
  );
}

// The more of a cell is wrong, the larger its square.
function errorMap(check) {
  const [rows, across] = [check.map.length, check.map[0].length];
  const side = Math.min(22, Math.floor((rows > 12 ? 352 : 576) / Math.max(rows, across)));
  const cells = check.map.flatMap((digits, y) =>
    [...digits].map((digit, x) => {
      const square = (className, size) => {
        const margin = (side - size) / 2;
        return svg("rect", { class: className, x: x * side + margin, y: y * side + margin, width: size, height: size });
      };
      return [square("right", side - 1), digit > 0 && square("wrong", (side - 1) * (0.4 + digit / 15))];
    }),
  );
  const axes = check.shape.length > 1 ? "Across: the last axis. Down: all others." : "From first to last.";
  const words = `${check.output} has the shape [${check.shape.join(", ")}]. ${axes} A larger square means more errors.`;
  const size = { width: across * side, height: rows * side };
  const picture = svg("svg", { class: "map", role: "img", "aria-label": words, ...size }, cells);
  return el("figure", {}, el("div", { class: "scroll" }, picture), el("figcaption", { class: "quiet" }, words));
}

function ulpScale(binades) {
  if (binades.some(([, , ulp]) => isInfinite(ulp))) {
    const finite = ulpScale(binades.filter(([, , ulp]) => !isInfinite(ulp)));
    return { share: (ulp) => (isInfinite(ulp) ? 1 : 0.82 * finite.share(ulp)), ticks: [...finite.ticks, Infinity] };
  }
  const top = Math.max(0, ...binades.map(([, , ulp]) => ulp));
  if (top <= 8) {
    const limit = [0.5, 1, 2, 4, 8].find((bound) => top <= bound);
    return { share: (ulp) => Math.min(ulp / limit, 1), ticks: [0, limit / 2, limit] };
  }
  // Logarithmic from 0.1 up, so that half an ULP shows beside a million.
  const decades = Math.min(Math.ceil(Math.log10(top)), 307);
  const share = (ulp) => Math.min(Math.max((Math.log10(ulp) + 1) / (decades + 1), 0), 1);
  return { share, ticks: [...new Set([1, 10 ** Math.ceil(decades / 2), 10 ** decades])] };
}

// Inputs run from the most negative binade to the most positive. A binade with wrong results is crossed.
function sweepChart(sweep, width = 600, height = 190) {
  const [left, right, top, bottom] = [44, 14, 16, 24];
  const exponents = sweep.binades.map(([, exponent]) => exponent);
  const [least, most] = [Math.min(...exponents), Math.max(...exponents)];
  const signs = [-1, 1].filter((sign) => sweep.binades.some((binade) => binade[0] === sign));
  const perSign = most - least + 1;
  const step = (width - left - right) / (signs.length * perSign);
  const x = (sign, exponent) =>
    left + step * (signs.indexOf(sign) * perSign + (sign < 0 ? most - exponent : exponent - least) + 0.5);
  const scale = ulpScale(sweep.binades);
  const y = (ulp) => height - bottom - scale.share(ulp) * (height - top - bottom);
  const bars = sweep.binades.map(([sign, exponent, ulp, wrong]) => {
    const [middle, breadth] = [x(sign, exponent), step > 4 ? Math.min(step - 1, 40) : Math.max(step, wrong ? 2 : 1)];
    const box = { x: middle - breadth / 2, y: y(ulp), width: breadth, height: y(0) - y(ulp) };
    const words = `${sign < 0 ? "−" : ""}2^${exponent}: ${showUlp(ulp)} ULP, ${whole(wrong)} wrong`;
    return [
      svg("rect", { class: wrong ? "wrong" : "bar", ...box }, svg("title", {}, words)),
      wrong > 0 && svg("text", { class: "wrong", x: middle, y: y(ulp) - 3, "text-anchor": "middle" }, "✕"),
    ];
  });
  const grid = scale.ticks.map((ulp) => [
    svg("line", { x1: left, x2: width - right, y1: y(ulp), y2: y(ulp) }),
    svg("text", { x: left - 6, y: y(ulp) + 4, "text-anchor": "end" }, showUlp(ulp)),
  ]);
  const stride = 2 ** Math.max(Math.ceil(Math.log2(50 / step)), 0);
  const marked = [...new Set(exponents)].filter(
    (exponent) => exponent % stride === 0 && (signs.length < 2 || (exponent - least + 0.5) * step > 20),
  );
  const labels = signs.map((sign) =>
    marked.map((exponent) =>
      svg(
        "text",
        { x: x(sign, exponent), y: height - 6, "text-anchor": "middle" },
        sign < 0 ? "−2" : "2",
        svg("tspan", { dy: -4, "font-size": 9 }, String(exponent).replace("-", "−")),
      ),
    ),
  );
  const zero = left + step * perSign;
  const divider = signs.length > 1 && svg("line", { x1: zero, x2: zero, y1: top, y2: y(0) + 5 });
  const label = `The largest error in ULP for each binade of the input; in all, ${showUlp(sweep.max_ulp)}`;
  const frame = { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label };
  return svg("svg", frame, grid, divider, bars, labels);
}

function sweepFacts(sweep) {
  const worst = Object.entries(sweep.worst_input ?? {}).map(([name, input]) => `${name} = ${input.value}`);
  // Rounded down, so that 100% means every one.
  const share = sweep.correctly_rounded == null ? null : Math.floor(sweep.correctly_rounded * 1e4) / 100;
  return [
    counted(sweep.inputs, "input"),
    sweep.wrong > 0 && `${whole(sweep.wrong)} wrong`,
    `at most ${showUlp(sweep.max_ulp)} ULP${worst.length ? `, at ${worst.join(", ")}` : ""}`,
    share != null && `${share}% correctly rounded`,
  ]
    .filter(Boolean)
    .join(" · ");
}
