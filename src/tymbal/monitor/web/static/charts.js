import { createHtml, createSvg } from "./elements.js";
import { formatClock, formatCount, formatNumber, formatPValue, isDate, listTicks } from "./format.js";

const DECADE_COUNT = 6;
const HISTORY = { left: 44, width: 352, top: 16, height: 78 };
const P_VALUE_TICKS = [
  [1, "p = 1"],
  [1e-2, "0.01"],
  [1e-4, "10⁻⁴"],
  [1e-6, "≤ 10⁻⁶"],
];
const MAP = { left: 28, width: 170, top: 2, height: 130 };

const createScale = (low, high, start, length) => (value) =>
  start + length * (high === low ? 0.5 : (value - low) / (high - low));

// Return the colour of `deviation`, from -1 (a deficit) through 0 to 1 (an excess).
function computeColour(deviation) {
  const endColour = deviation < 0 ? [40, 140, 255] : [255, 140, 30];
  const fraction = Math.min(Math.abs(deviation), 1);
  return `rgb(${[58, 68, 82].map((value, index) => Math.round(value + fraction * (endColour[index] - value))).join(" ")})`;
}

export const computeRatioColour = (observed, expected) =>
  computeColour(observed || expected ? Math.log2(Math.max(observed, 0) / Math.max(expected, 0)) / 3 || 0 : 0);

// Draw `ticks` below `y`. Labels stay within `width`, and one that would overlap its predecessor is left out.
function drawHorizontalTicks(ticks, scaleX, y, width, characterWidth) {
  let previousEnd = -Infinity;
  return ticks.flatMap(([value, label]) => {
    const halfWidth = (label.length * characterWidth) / 2;
    const x = Math.min(Math.max(scaleX(value), halfWidth), width - halfWidth);
    const mark = createSvg("line", { class: "axis", x1: scaleX(value), x2: scaleX(value), y1: y, y2: y + 4 });
    if (x - halfWidth < previousEnd + 4) return [mark];
    previousEnd = x + halfWidth;
    return [mark, createSvg("text", { class: "tick", x, y: y + 15, "text-anchor": "middle" }, label)];
  });
}

// Split `history` at each start of a run, and wherever its time steps back. Without data times, it uses the clock.
function splitHistory(history, runStarts) {
  const hasDataTimes = history.some((point) => point[4] != null);
  const segments = [];
  for (const [batch, pValue, alarm, unixTime, dataTime] of history) {
    const time = hasDataTimes ? dataTime : unixTime;
    if (time == null) continue;
    const run = runStarts.findLast(([firstBatch]) => firstBatch <= batch)?.[1];
    const previous = segments.at(-1);
    if (!previous || previous.run !== run || time < previous.points[0].time) {
      segments.push({ run, startsRun: !previous || previous.run !== run, points: [] });
    }
    segments.at(-1).points.push({ batch, pValue, alarm, unixTime, time });
  }
  return segments;
}

function drawHistorySegment({ run, startsRun, points }, left, width, scaleY) {
  const times = points.map((point) => point.time);
  const [low, high] = [Math.min(...times), Math.max(...times)];
  const margin = Math.min(5, width / 2);
  const scaleX = createScale(low, high, left + margin, width - 2 * margin);
  // A clock axis shorter than its smallest step still gets one label.
  const ticks = listTicks(
    isDate(low) && high - low < 1 ? Math.floor(low) : low,
    high,
    Math.max(Math.round(width / 35), 2),
    isDate(low),
  )
    .map(([value, label]) => [Math.max(value, low), isDate(low) ? label : `${label} s`])
    .filter(([value, label]) => left === HISTORY.left || scaleX(value) - left > 3 * label.length + 18);
  const bottom = HISTORY.top + HISTORY.height;
  const label = run && width > 30 && (run.length * 6 > width ? `${run.slice(0, width / 6 - 2)}…` : run);
  return [
    createSvg("line", { class: startsRun ? "boundary" : "grid", x1: left, x2: left, y1: 0, y2: bottom + 3 }),
    startsRun && label && createSvg("text", { class: "run", x: left + 4, y: 9 }, label),
    ...drawHorizontalTicks(ticks, scaleX, bottom + 3, 400, 6),
    ...points.map(({ batch, pValue, alarm, unixTime, time }) =>
      createSvg(
        "circle",
        { class: alarm ? "bad" : "", cx: scaleX(time), cy: scaleY(pValue), r: 2.4 },
        createSvg("title", {}, `batch ${batch}, judged ${formatClock(unixTime)} UTC: ${formatPValue(pValue)}`),
      ),
    ),
  ];
}

// Draw the p-values of `history` against time, on a logarithmic axis that clips the smallest.
export function drawHistory(history, runStarts) {
  const scaleY = (pValue) =>
    HISTORY.top + (HISTORY.height * Math.min(-Math.log10(pValue), DECADE_COUNT)) / DECADE_COUNT;
  const elements = P_VALUE_TICKS.flatMap(([pValue, label]) => [
    createSvg("line", { class: "grid", x1: HISTORY.left, x2: 400, y1: scaleY(pValue), y2: scaleY(pValue) }),
    createSvg("text", { x: HISTORY.left - 5, y: scaleY(pValue) + 4, "text-anchor": "end" }, label),
  ]);
  const segments = splitHistory(history, runStarts);
  // A short run still gets the width for its name.
  const weights = segments.map(({ points }) => points.length + history.length / 8);
  const totalWeight = weights.reduce((sum, weight) => sum + weight, 0);
  let left = HISTORY.left;
  segments.forEach((segment, index) => {
    const width = (HISTORY.width * weights[index]) / totalWeight;
    elements.push(...drawHistorySegment(segment, left, width, scaleY));
    left += width;
  });
  const attributes = { class: "history", viewBox: "0 0 400 116", role: "img", "aria-label": "p-values against time" };
  return createSvg("svg", attributes, ...elements);
}

function drawSteps({ edges, reference, recent, deviating }) {
  const scaleX = createScale(edges[0], edges.at(-1), 2, 196);
  const computeDensities = (values) => values.map((value, bin) => value / (edges[bin + 1] - edges[bin] || 1));
  const maxDensity = Math.max(...computeDensities(reference), ...computeDensities(recent ?? [])) || 1;
  const buildPath = (values) =>
    "M2,84" +
    computeDensities(values)
      .map((density, bin) => `V${(84 - (80 * density) / maxDensity).toFixed(1)}H${scaleX(edges[bin + 1]).toFixed(1)}`)
      .join("") +
    "V84";
  const createBand = (bin) => {
    const width = Math.max(scaleX(edges[bin + 1]) - scaleX(edges[bin]), 1);
    return createSvg("rect", { class: "deviating", x: scaleX(edges[bin]), y: 0, width, height: 84 });
  };
  return [
    createSvg("path", { class: "reference", d: buildPath(reference) }),
    ...(deviating ?? []).map((isDeviating, bin) => isDeviating && createBand(bin)),
    recent && createSvg("path", { class: "recent", d: buildPath(recent) }),
    ...drawHorizontalTicks(listTicks(edges[0], edges.at(-1), 5), scaleX, 84, 200, 7.5),
  ];
}

// Draw a two-dimensional histogram. A bin's colour is its ratio to the reference.
function drawMap({ edges, y_edges: yEdges, reference, recent, deviating }) {
  const bottom = MAP.top + MAP.height;
  const scaleX = createScale(edges[0], edges.at(-1), MAP.left, MAP.width);
  const scaleY = createScale(yEdges[0], yEdges.at(-1), bottom, -MAP.height);
  const createBin = (column, row) => {
    const [observed, expected] = [recent?.[column][row], reference[column][row]];
    const [x, y] = [scaleX(edges[column]), scaleY(yEdges[row + 1])];
    const size = { width: scaleX(edges[column + 1]) - x, height: scaleY(yEdges[row]) - y };
    const fill = computeRatioColour(observed, expected);
    const text = `bin ${column}, ${row}: ${formatNumber(observed)}, ${formatNumber(expected)} expected`;
    const attributes = { class: deviating?.[column][row] ? "bin moved" : "bin", x, y, ...size, fill };
    return createSvg("rect", attributes, createSvg("title", {}, text));
  };
  const bins = recent ? reference.flatMap((values, column) => values.map((_, row) => createBin(column, row))) : [];
  return [
    createSvg("rect", { class: "frame", x: MAP.left, y: MAP.top, width: MAP.width, height: MAP.height }),
    // The outlines of deviating bins go on top.
    ...bins.toSorted((first, second) => first.classList.length - second.classList.length),
    ...drawHorizontalTicks(listTicks(edges[0], edges.at(-1), 5), scaleX, bottom, 200, 5),
    ...listTicks(yEdges[0], yEdges.at(-1), 5).map(([value, label]) =>
      createSvg("text", { x: MAP.left - 3, y: Math.max(scaleY(value) + 3, 8), "text-anchor": "end" }, label),
    ),
  ];
}

// Draw the one- or two-dimensional `histogram` of `name` against its reference.
export function drawHistogram(name, histogram, isDeviating) {
  const isMap = Boolean(histogram.y_edges);
  const attributes = { viewBox: `0 0 200 ${isMap ? 150 : 102}`, role: "img", "aria-label": name };
  const noDataLabel = createSvg("text", { class: "no-data", x: 100, y: 48, "text-anchor": "middle" }, "No data");
  return createHtml(
    "figure",
    { class: `${isMap ? "map" : "steps"} ${isDeviating ? "moved" : ""}` },
    createHtml("figcaption", {}, isDeviating ? `${name} ▲` : name),
    createSvg("svg", attributes, ...(isMap ? drawMap : drawSteps)(histogram), !histogram.recent && noDataLabel),
  );
}

// Draw the `observed` and `expected` counts of a rate test as two bars.
export function drawCounts(observed, expected) {
  const scaleX = createScale(0, Math.max(observed, expected) || 1, 0, 250);
  const drawBar = (label, count, className, y) => [
    createSvg("text", { x: 62, y: y + 14, "text-anchor": "end" }, label),
    createSvg("rect", { class: className, x: 68, y, width: Math.max(scaleX(count), 1), height: 20 }),
    createSvg("text", { x: 73 + scaleX(count), y: y + 14 }, count < 100 ? formatNumber(count) : formatCount(count)),
  ];
  return createSvg(
    "svg",
    { class: "counts", viewBox: "0 0 400 50", role: "img", "aria-label": "observed and expected counts" },
    ...drawBar("observed", observed, "observed", 2),
    ...drawBar("expected", expected, "expected", 27),
  );
}
