"use strict";
// The page also works without JavaScript: downloads are then gzipped, and long tables show only their first rows.
const ROWS_PER_CLICK = 1000;

function decompressLink(link) {
  const bytes = Uint8Array.from(atob(link.href.split(",")[1]), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).blob();
}

function parseCsv(csv) {
  const rows = [[]];
  for (const [, quoted, unquoted, delimiter] of csv.matchAll(/(?:"([^"]*(?:""[^"]*)*)"|([^,\n]*))(,|\n)/g)) {
    rows.at(-1).push(unquoted ?? quoted.replaceAll('""', '"'));
    if (delimiter === "\n") rows.push([]);
  }
  return rows.slice(1, -1);
}

function roundNumber(text) {
  if (!/^-?\d+\.\d+(e[-+]?\d+)?$/.test(text)) return text;
  return String(Number.isInteger(+text) ? +text : +(+text).toPrecision(6));
}

function addShowMoreButton(container, file) {
  const body = container.querySelector("tbody");
  const button = document.createElement("button");
  const updateButton = () => {
    button.hidden = body.rows.length >= container.dataset.rows;
    button.textContent = `Show more: ${body.rows.length.toLocaleString("en")} rows are shown`;
  };
  button.onclick = async () => {
    for (const row of parseCsv(await file.text()).slice(body.rows.length, body.rows.length + ROWS_PER_CLICK)) {
      const tableRow = body.insertRow();
      for (const text of row) tableRow.insertCell().textContent = roundNumber(text);
    }
    updateButton();
  };
  updateButton();
  container.querySelector("details").append(button);
}

document.querySelectorAll(".numbers").forEach(async (container) => {
  const link = container.querySelector("a");
  const file = new Blob([await decompressLink(link)], { type: "text/csv" });
  link.href = URL.createObjectURL(file);
  link.download = link.download.replace(/\.gz$/, "");
  addShowMoreButton(container, file);
});

for (const image of document.images) image.onclick = () => image.classList.toggle("whole");

addEventListener("beforeprint", () => {
  for (const details of document.querySelectorAll(".variant, .record")) details.open = true;
});
