import { computeRatioColour } from "./charts.js";
import { createHtml, createSvg } from "./elements.js";
import { formatChannel, formatNumber } from "./format.js";

const CELL = { width: 24, height: 17, left: 14 };
const ARROW_STEPS = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };

// Make `cell` a button. Each map is one tab stop, and the arrow keys move within it.
function makeCellOperable(cell, [chamber, layer, wire], onActivate) {
  const activate = () => onActivate([chamber, layer, wire], cell.classList.contains("masked"));
  cell.setAttribute("role", "button");
  cell.setAttribute("tabindex", layer === 1 && wire === 0 ? 0 : -1);
  cell.dataset.cell = [chamber, layer, wire];
  cell.addEventListener("click", activate);
  cell.addEventListener("keydown", (event) => {
    const step = ARROW_STEPS[event.key];
    if (step) cell.parentNode.querySelector(`[data-cell="${[chamber, layer + step[0], wire + step[1]]}"]`)?.focus();
    else if (event.key === "Enter" || event.key === " ") activate();
    else return;
    event.preventDefault();
  });
}

// Draw the cells of `chamber` in their physical layout, with layer 1 at the top. `onActivate` is optional.
export function drawOccupancyMap(chamber, occupancy, onActivate) {
  const elements = occupancy.masked.flatMap((wires, layerIndex) => {
    const layer = layerIndex + 1;
    const y = layerIndex * CELL.height + 1;
    const cells = wires.flatMap((_, wire) => {
      const x = CELL.left + (wire + (layer % 2 ? 0 : 0.5)) * CELL.width;
      const cell = createSvg(
        "g",
        { class: "cell" },
        createSvg("rect", { x: x + 0.5, y: y + 0.5, width: CELL.width - 1, height: CELL.height - 1, rx: 2 }),
        createSvg("text", { x: x + CELL.width / 2, y: y + 14, "text-anchor": "middle" }),
        createSvg("title", {}),
      );
      if (onActivate) makeCellOperable(cell, [chamber, layer, wire], onActivate);
      const hasLabel = layer === occupancy.masked.length && wire % 2 === 0;
      return [cell, hasLabel && createSvg("text", { x: x + CELL.width / 2, y: y + 30, "text-anchor": "middle" }, wire)];
    });
    return [createSvg("text", { x: 0, y: y + 13 }, layer), ...cells];
  });
  const width = CELL.left + (occupancy.masked[0].length + 0.5) * CELL.width + 2;
  const figure = createHtml(
    "figure",
    { class: "occupancy" },
    createHtml("figcaption", {}, `Chamber ${chamber}`),
    createSvg("svg", { viewBox: `0 0 ${width} ${occupancy.masked.length * CELL.height + 16}` }, ...elements),
  );
  updateOccupancyMap(figure, chamber, occupancy, true);
  return figure;
}

// Colour the cells of `figure` by their rate in `occupancy` over the reference's, if the source `hasData`.
export function updateOccupancyMap(figure, chamber, occupancy, hasData) {
  const wireCount = occupancy.masked[0].length;
  figure.querySelectorAll(".cell").forEach((cell, index) => {
    const [layerIndex, wire] = [Math.floor(index / wireCount), index % wireCount];
    const getValue = (name) => occupancy[name][layerIndex][wire];
    const [recentHz, referenceHz, isMasked] = ["recent_hz", "reference_hz", "masked"].map(getValue);
    cell.classList.toggle("moved", getValue("alarm"));
    cell.classList.toggle("masked", isMasked);
    const [box, mark, title] = cell.children;
    box.setAttribute("fill", isMasked ? "#000" : computeRatioColour(hasData ? recentHz : referenceHz, referenceHz));
    mark.textContent = isMasked ? "×" : "";
    const rates = `${hasData ? `${formatNumber(recentHz)} Hz` : "no data"}; reference ${formatNumber(referenceHz)} Hz`;
    title.textContent = `${formatChannel([chamber, layerIndex + 1, wire])}: ${rates}`;
  });
}
