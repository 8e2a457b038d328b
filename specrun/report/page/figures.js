// The bit-level diff and the map of errors.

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
  const cells = entries.map(([label, x, other]) => [label, x.value, bitCells(x.bits, other), x.hex === x.bits ? "" : x.hex]);
  const grid = (...picked) => el("table", {}, el("tbody", {}, cells.map((all) => row(...picked.map((i) => all[i])))));
  // An integer's bits are its hexadecimal digits. Where there is no room beside them, bits get a table of their own.
  const values = entries.every(([, x]) => x.bits === x.hex) ? [0, 1] : [0, 1, 3];
  const isCramped = entries.some(([, x]) => x.bits.length > (innerWidth < 700 ? 12 : 40));
  const tables = isCramped ? [grid(...values), grid(0, 2)] : grid(0, 1, 2, ...values.slice(2));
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
  const side = Math.min(22, Math.floor(Math.min(rows > 12 ? 352 : 576, innerWidth - 32) / Math.max(rows, across)));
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
