// The explanation of an alarm, and the list of past alarms.
import { drawCounts, drawHistogram } from "./charts.js";
import { createButton, createDefinitions, createHtml, getElement, renderIfChanged } from "./elements.js";
import {
  formatDataTime,
  formatList,
  formatLumisection,
  formatPValue,
  formatRanges,
  formatTimestamp,
} from "./format.js";
import { drawOccupancyMap } from "./occupancy.js";
import { fetchJson, formatSubject, store } from "./store.js";

const MAX_CHANGE_COUNT = 3;

// Describe `channels` by layer and wire, and by board and input.
function describeChannels(channels) {
  const describeGroups = (pairs, outerName, innerName) =>
    [...Map.groupBy(pairs, ([outer]) => outer)]
      .sort(([first], [second]) => first - second)
      .map(([outer, members]) => {
        const numbers = formatRanges(members.map(([, inner]) => inner));
        return `${outerName} ${outer}, ${innerName}${members.length > 1 ? "s" : ""} ${numbers}`;
      })
      .join("; ");
  const cells = channels.map((channel) => channel.slice(1));
  const addresses = channels.map((channel) => store.addresses[channel]).filter(Boolean);
  return [
    ["Cells", describeGroups(cells, "layer", "wire")],
    ["Readout", describeGroups(addresses, "board", "channel")],
  ];
}

// Explain `verdict`, which is in alarm: what is wrong, where, since when, and what to do.
export function createExplanation(verdict, raised) {
  const changes = verdict.changes ?? [];
  const kinds = [...new Set(changes.map((change) => change.kind))];
  // Known faults are alternatives, while built-in diagnoses all apply.
  const separator = verdict.explanation || kinds.includes(verdict.diagnosis[0]) ? ", " : " or ";
  const isUnknown = verdict.diagnosis[0] === "unknown" && kinds.length;
  const advice = verdict.instructions.length
    ? verdict.instructions
    : changes.slice(0, 1).map((change) => change.advice);
  const pValue = verdict.alarm_p_value ?? ("lumi" in verdict ? verdict : raised).p_value;
  const facts = [
    ["Data", formatLumisection(verdict)],
    ["Moved", formatList(verdict.features, 8)],
    ...describeChannels(verdict.channels),
    ["Since", verdict.since_s != null && `${formatDataTime(verdict.since_s)}, in the data's time`],
    ["Test", pValue != null && `${verdict.tests.join(", ")}: ${formatPValue(pValue)}`],
    ["Raised", `${formatTimestamp(raised.time)} UTC, batch ${raised.batch}`],
  ];
  // The facts already give the location of a single change, which precedes the colon of its text.
  const getText = ({ channels, text }) => (changes.length === 1 && channels.length ? text.split(": ").at(-1) : text);
  const texts = [verdict.explanation, ...changes.slice(0, MAX_CHANGE_COUNT).map(getText)];
  return [
    createHtml("p", { class: "diagnosis" }, isUnknown ? kinds.join(", ") : verdict.diagnosis.join(separator)),
    ...texts.filter(Boolean).map((text) => createHtml("p", { class: "change" }, text)),
    ...advice.filter(Boolean).map((text) => createHtml("p", { class: "instruction" }, text)),
    createHtml("dl", { class: "definitions" }, ...createDefinitions(facts.filter(([, value]) => value))),
  ];
}

export const isHistogramDeviating = (name, histogram, verdict) =>
  Boolean(verdict && (verdict.features.includes(name) || histogram.deviating?.flat().includes(true)));

// Draw the plot of the test that raised `verdict`, from `plots` of its group.
export function drawAlarmPlot(verdict, { histograms, occupancy }) {
  const [change] = verdict.changes ?? [];
  if (
    change?.expected != null &&
    verdict.tests.includes("rate") &&
    !change.channels.length &&
    !histograms[change.features[0]]
  ) {
    return drawCounts(change.observed, change.expected);
  }
  if (verdict.channels.length && occupancy) return drawOccupancyMap(verdict.chamber, occupancy);
  const names = [...(change?.features ?? []), ...verdict.features, ...Object.keys(histograms)];
  const name = names.find(
    (name) => Object.hasOwn(histograms, name) && isHistogramDeviating(name, histograms[name], verdict),
  );
  return name && drawHistogram(name, histograms[name], true);
}

// Only an alarm whose data look healthy again is called recovered.
const describeOutcome = ({ ended, state }) =>
  ended?.recovered
    ? "Recovered"
    : ended
      ? `Ended: ${ended.reason}`
      : state === "interrupted" || state === "closed"
        ? "Ended"
        : "Active";

function createPastAlarm(alarm) {
  const { histograms = {}, occupancy, verdict = alarm.verdict } = alarm.plots;
  const { acknowledged, ended } = alarm;
  const facts = [
    ["Run", alarm.run],
    ["Started", `${formatTimestamp(alarm.start_time)} UTC`],
    ["Outcome", describeOutcome(alarm) + (ended ? `, ${formatTimestamp(ended.time)} UTC` : "")],
    ["Acknowledged", acknowledged ? `${formatTimestamp(acknowledged.time)} UTC ${acknowledged.comment}` : "No"],
  ];
  const figures = Object.entries(histograms).map(([name, histogram]) =>
    drawHistogram(name, histogram, isHistogramDeviating(name, histogram, verdict)),
  );
  const caption = alarm.plots.verdict ? `The data at batch ${verdict.batch}` : "No plots are kept of this alarm.";
  return [
    createHtml("div", {}, ...createExplanation(verdict, alarm.raised)),
    createHtml("dl", { class: "definitions" }, ...createDefinitions(facts)),
    createHtml("h3", {}, caption),
    occupancy && drawOccupancyMap(verdict.chamber, occupancy),
    createHtml("div", { class: "histograms" }, ...figures),
  ];
}

async function showPastAlarm({ id, chamber }) {
  getElement("review-title").textContent = `Alarm ${id}, in ${formatSubject(chamber)}`;
  const content = getElement("review-content");
  content.replaceChildren();
  getElement("review").showModal();
  try {
    content.replaceChildren(...createPastAlarm(await fetchJson(`api/alarms/${id}`)).filter(Boolean));
  } catch (error) {
    content.replaceChildren(error.message);
  }
}

export function showAlarmList() {
  const { alarms } = store.view;
  getElement("no-alarms").hidden = alarms.length > 0;
  getElement("alarm-table").hidden = !alarms.length;
  renderIfChanged(getElement("alarm-rows"), alarms, () =>
    alarms.toReversed().map((alarm) => {
      const button = createButton(alarm.id, `Alarm ${alarm.id}`, () => showPastAlarm(alarm));
      const cells = [button, formatTimestamp(alarm.start_time), alarm.run, formatSubject(alarm.chamber), alarm.cause];
      return createHtml("tr", {}, ...[...cells, describeOutcome(alarm)].map((cell) => createHtml("td", {}, cell)));
    }),
  );
}

getElement("review-close").addEventListener("click", () => getElement("review").close());
