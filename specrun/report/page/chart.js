// The chart of a sweep: the largest error in each binade of its input.

function ulpScale(errors) {
  if (errors.some(isInfinite)) {
    const finite = ulpScale(errors.filter((ulp) => !isInfinite(ulp)));
    const share = (ulp) => (isInfinite(ulp) ? 1 : 0.82 * finite.share(ulp));
    return { name: finite.name, share, ticks: [...finite.ticks, Infinity] };
  }
  const top = Math.max(0, ...errors);
  if (top <= 8) {
    const limit = [0.5, 1, 2, 4, 8].find((bound) => top <= bound);
    return { name: "linear", share: (ulp) => Math.min(ulp / limit, 1), ticks: [0, limit / 2, limit] };
  }
  // From 0.1 up, so that half an ULP shows beside a million.
  const decades = Math.min(Math.ceil(Math.log10(top)), 307);
  const share = (ulp) => Math.min(Math.max((Math.log10(ulp) + 1) / (decades + 1), 0), 1);
  return { name: "log", share, ticks: [...new Set([1, 10 ** Math.ceil(decades / 2), 10 ** decades])] };
}

const centredText = (x, y, ...content) => svg("text", { x, y, "text-anchor": "middle" }, content);

// From the most negative binade to the most positive.
function inputAxis({ binades, zeroExponent }, left, right, baseline) {
  const exponents = [...new Set(binades.map(([, exponent]) => exponent))];
  const [least, most] = [Math.min(...exponents), Math.max(...exponents)];
  const signs = [-1, 1].filter((sign) => binades.some((binade) => binade[0] === sign));
  const perSign = most - least + 1;
  const step = (right - left) / (signs.length * perSign);
  const x = (sign, exponent) =>
    left + step * (signs.indexOf(sign) * perSign + (sign < 0 ? most - exponent : exponent - least) + 0.5);
  const stride = 2 ** Math.max(Math.ceil(Math.log2(40 / step)), 0);
  const isClearOfZero = (exponent) => exponent > zeroExponent && (exponent - least + 0.5) * step > 24;
  const hasZero = least === zeroExponent;
  const marked = exponents.filter((x) => x % stride === 0 && (isClearOfZero(x) || (!hasZero && signs.length < 2)));
  const power = (sign, exponent) => [
    sign < 0 ? "−2" : "2",
    svg("tspan", { dy: -4, "font-size": 9 }, String(exponent).replace("-", "−")),
  ];
  const labels = signs.map((sign) => marked.map((at) => centredText(x(sign, at), baseline, power(sign, at))));
  const middle = signs.length > 1 ? left + step * perSign : null;
  return { x, step, middle, labels: [labels, hasZero && centredText(middle ?? x(signs[0], least), baseline, "0")] };
}

function binadeName(sweep, sign, exponent) {
  const minus = sign < 0 ? "−" : "";
  return exponent === sweep.zeroExponent ? `${minus}0 and subnormals` : `${minus}2^${exponent}`;
}

function sweepChart(sweep, widest) {
  const [width, height] = [Math.min(widest, innerWidth - 48), 200];
  const [left, right, top, bottom] = [62, width - 14, 26, height - 40];
  const specialX = right - 16;
  const axis = inputAxis(sweep, left, sweep.special ? right - 54 : right, bottom + 17);
  const bars = sweep.binades.map(([sign, exponent, ulp, wrong]) => {
    const breadth = axis.step > 4 ? Math.min(axis.step - 1, 40) : Math.max(axis.step, wrong ? 2 : 1);
    const isWorst = sweep.worst?.[0] === sign && sweep.worst[1] === exponent;
    return { x: axis.x(sign, exponent), breadth, ulp, wrong, isWorst, name: binadeName(sweep, sign, exponent) };
  });
  if (sweep.special) {
    const [ulp, wrong] = sweep.special;
    bars.push({ x: specialX, breadth: 12, ulp, wrong, isWorst: sweep.worst === "special", name: "∞ and NaN" });
  }
  const scale = ulpScale(bars.map((bar) => bar.ulp));
  const y = (ulp) => bottom - scale.share(ulp) * (bottom - top);
  const drawn = bars.map(({ x, breadth, ulp, wrong, isWorst, name }) => {
    const box = { x: x - breadth / 2, y: y(ulp), width: breadth, height: bottom - y(ulp) };
    const words = `${name}: ${showUlp(ulp)} ULP, ${whole(wrong)} wrong`;
    const sign = (className, rise, face) =>
      svg("text", { class: className, x, y: y(ulp) - rise, "text-anchor": "middle" }, face);
    return [
      svg("rect", { class: wrong ? "wrong" : "bar", ...box }, svg("title", {}, words)),
      wrong > 0 && sign("wrong", 3, "✕"),
      isWorst && ulp > 0 && sign("worst", wrong ? 14 : 3, "▼"),
    ];
  });
  const grid = scale.ticks.map((ulp) => [
    svg("line", { x1: left, x2: right, y1: y(ulp), y2: y(ulp) }),
    svg("text", { x: left - 6, y: y(ulp) + 4, "text-anchor": "end" }, showUlp(ulp)),
  ]);
  const dividers = [axis.middle, sweep.special && right - 40].filter(Boolean);
  const titles = [
    centredText((left + right) / 2, height - 4, `input ${sweep.input} (log scale)`),
    svg("g", { transform: "rotate(-90)" }, centredText(-(top + bottom) / 2, 10, `max ULP (${scale.name} scale)`)),
    sweep.special && centredText(specialX, bottom + 17, "∞, NaN"),
  ];
  const label = `The largest error in ULP for each binade of the input; in all, ${showUlp(sweep.max_ulp)}`;
  const frame = { class: "chart", viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": label };
  const lines = dividers.map((x) => svg("line", { x1: x, x2: x, y1: top, y2: bottom + 5 }));
  return [svg("svg", frame, grid, lines, drawn, axis.labels, titles), sweepLegend(sweep)];
}

function sweepLegend(sweep) {
  const key = (className, sign, words) => span("", span(className, sign), ` ${words}`);
  return el(
    "p",
    { class: "legend keys quiet" },
    key("bar", "■", "within the bound"),
    sweep.wrong > 0 && key("wrong", "✕", "has wrong results"),
    sweep.worst && sweep.max_ulp > 0 && key("worst", "▼", "the worst input"),
  );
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
