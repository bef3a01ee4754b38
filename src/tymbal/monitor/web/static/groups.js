// The cards of the groups, worst first, and the plots of the selected group.
import { createExplanation, drawAlarmPlot, isHistogramDeviating } from "./alarms.js";
import { drawHistogram, drawHistory } from "./charts.js";
import { confirmAcknowledgement, confirmChannelMask, confirmColumnMask, confirmGroupMask } from "./controls.js";
import { createButton, createHtml, getElement, renderIfChanged } from "./elements.js";
import { formatCount, formatLumisection, formatNumber, formatPValue } from "./format.js";
import { drawOccupancyMap, updateOccupancyMap } from "./occupancy.js";
import { formatSubject, requestRefresh, store } from "./store.js";

// Worst first.
const STATE_LABELS = {
  alarm: "ALARM",
  acknowledged: "Acknowledged",
  interrupted: "Ended",
  recovered: "Recovered",
  waiting: "Waiting",
  good: "Good",
  masked: "Masked",
};
const STATE_ORDER = Object.keys(STATE_LABELS);
// With more groups than this, only the worst few have cards, and all have tiles.
const MAX_GROUP_COUNT_WITHOUT_TILES = 8;
const CARD_COUNT_WITH_TILES = 4;

// Evidence counts in powers of 2, so that similar alarms do not swap places at each batch.
const getSeverity = ({ active, alarm }) => (active ? Math.floor(Math.log2(alarm.evidence || 1)) : 0);

export const listGroupsWorstFirst = () =>
  store.view.chambers.toSorted(
    (first, second) =>
      STATE_ORDER.indexOf(first.state) - STATE_ORDER.indexOf(second.state) || getSeverity(second) - getSeverity(first),
  );

const getSelectedGroup = () =>
  store.view.chambers.find(({ name }) => String(name) === store.selectedGroup) ?? listGroupsWorstFirst()[0];

// List the groups that have a card, which include the selected one.
export function listCardGroups() {
  const groups = listGroupsWorstFirst();
  if (groups.length <= MAX_GROUP_COUNT_WITHOUT_TILES) return groups;
  const otherGroups = groups.filter((group) => group !== getSelectedGroup()).slice(0, CARD_COUNT_WITH_TILES - 1);
  return groups.filter((group) => group === getSelectedGroup() || otherGroups.includes(group));
}

export function selectGroup(name) {
  store.selectedGroup = String(name);
  requestRefresh();
}

// Return the tone and the label of `status`. A group without current data is not shown as good.
function describeState({ alarm, state }) {
  const { run, source, trouble } = store.view;
  const idleLabel = run.active ? (source.active || trouble) && "No data" : "No run";
  return idleLabel && !alarm && state !== "masked" ? ["waiting", idleLabel] : [state, STATE_LABELS[state]];
}

function describeLatestBatch({ last, active, state, tested_share: testedFraction }) {
  if (state === "masked") return "It is not tested";
  if (!testedFraction) return "Its events are not tested";
  const maskNote = testedFraction < 1 ? `; masks leave ${Math.round(100 * testedFraction)} % of its events` : "";
  if (!last) return (active || store.view.source.active ? "No data" : "No batch yet") + maskNote;
  // The batch's own p-value is not that of the test that fired.
  const statistics =
    !active && last.p_value != null && `${formatPValue(last.p_value)}, t = ${formatNumber(last.t ?? NaN)}`;
  const count = `${formatCount(last.events)} ${"lumi" in last ? "entries" : "events"}`;
  return [formatLumisection(last), statistics, count].filter(Boolean).join(", ") + maskNote;
}

function showAlarm(card, status, chamber) {
  const { alarm, raised, ended, unacknowledged } = status;
  const [tone, label] = describeState(status);
  card.dataset.state = tone;
  card.querySelector(".state").textContent = label;
  const maskedKeys = new Set(store.view.masks.map(String));
  const channels = status.active ? alarm.channels.filter((channel) => !maskedKeys.has(String(channel))) : [];
  const endNote = ended && !ended.recovered && `The fault may persist. The alarm ended because ${ended.reason}.`;
  renderIfChanged(card.querySelector(".alarm"), [alarm, raised, endNote, store.addresses], () =>
    alarm ? [endNote && createHtml("p", { class: "ending" }, endNote), ...createExplanation(alarm, raised)] : [],
  );
  const { columns: allColumns, masked_columns: maskedColumns } = store.view;
  const canMaskGroup = status.active && chamber !== null;
  const isMaskable = (name) => allColumns.includes(name) && !maskedColumns.includes(name);
  const columns = canMaskGroup && !store.view.occupancy ? alarm.features.filter(isMaskable).slice(0, 2) : [];
  const maskLabel = channels.length > 1 ? `Mask these ${channels.length} channels` : "Mask this channel";
  renderIfChanged(card.querySelector(".buttons"), [unacknowledged, raised, channels, columns, canMaskGroup], () => [
    unacknowledged && createButton("acknowledge", "Acknowledge", () => confirmAcknowledgement(chamber, raised.batch)),
    channels.length && createButton("mask", maskLabel, () => confirmChannelMask(channels, false)),
    ...columns.map((name) =>
      createButton(`column ${name}`, `Mask column ${name}`, () => confirmColumnMask(name, false)),
    ),
    canMaskGroup && createButton("group", `Mask ${formatSubject(chamber)}`, () => confirmGroupMask(chamber, false)),
  ]);
}

function showCard(card, group) {
  const plots = store.plots[group.name];
  const verdict = group.active && group.alarm;
  card.querySelector(".name").textContent = formatSubject(group.name).replace(/^chamber/, "Chamber");
  card.querySelector(".latest").textContent = describeLatestBatch(group);
  card.querySelector(".latest").classList.toggle("missing", group.active && !group.last);
  card.querySelector("meter").value = group.active ? 1 : (group.last?.evidence ?? 0);
  renderIfChanged(card.querySelector(".plot"), [plots, verdict, store.view.run_starts], () => [
    plots && ((verdict && drawAlarmPlot(verdict, plots)) || drawHistory(plots.history, store.view.run_starts)),
  ]);
  showAlarm(card, group, group.name);
}

function showCards() {
  const container = getElement("chambers");
  const groups = listCardGroups();
  const cards = new Map([...container.children].map((card) => [card.dataset.name, card]));
  const focusedElement = document.activeElement;
  renderIfChanged(
    container,
    groups.map(({ name }) => name),
    () =>
      groups.map(({ name }) => cards.get(String(name)) ?? getElement("card").content.firstElementChild.cloneNode(true)),
  );
  if (container.contains(focusedElement)) focusedElement.focus({ preventScroll: true });
  groups.forEach((group, index) => {
    container.children[index].dataset.name = group.name;
    showCard(container.children[index], group);
  });
  getElement("silence").hidden = !store.view.source.alarm;
  showAlarm(getElement("silence"), store.view.source, null);
}

function showTiles() {
  const tiles = listGroupsWorstFirst().map((group) => [group.name, ...describeState(group)]);
  const selectedName = getSelectedGroup().name;
  getElement("tiles").hidden = tiles.length <= MAX_GROUP_COUNT_WITHOUT_TILES;
  renderIfChanged(getElement("tiles"), [tiles, selectedName], () =>
    tiles.map(([name, tone, label]) => {
      const attributes = { "data-state": tone, "aria-pressed": name === selectedName };
      const button = createButton(name, createHtml("b", {}, name), () => selectGroup(name), attributes);
      button.append(" ", createHtml("span", {}, label));
      return button;
    }),
  );
}

function showSelectedGroup() {
  const names = store.view.chambers.map(({ name }) => name);
  const group = getSelectedGroup();
  const selector = getElement("shown");
  renderIfChanged(selector, names, () =>
    names.map((name) => createHtml("option", { value: name }, formatSubject(name))),
  );
  if (selector.value !== String(group.name)) selector.value = group.name;
  const isMasked = store.view.masked_chambers.includes(group.name);
  renderIfChanged(getElement("group-mask"), [group.name, isMasked], () => [
    createButton("mask", isMasked ? "Unmask it" : "Mask it", () => confirmGroupMask(group.name, isMasked)),
  ]);
  const { histograms = {}, history = [] } = store.plots[group.name] ?? {};
  const [first] = Object.values(histograms);
  const verdict = group.active && group.alarm;
  getElement("map-key").hidden = !first?.y_edges;
  getElement("step-key").hidden = Boolean(first?.y_edges);
  getElement("recent").textContent = first?.recent ? `${formatCount(first.events)} recent events` : "no data";
  const { columns, masked_columns: maskedColumns } = store.view;
  renderIfChanged(getElement("histograms"), [histograms, verdict?.features, maskedColumns], () =>
    Object.entries(histograms).map(([name, bins]) => {
      const figure = drawHistogram(name, bins, isHistogramDeviating(name, bins, verdict));
      const isColumnMasked = maskedColumns.includes(name);
      const verb = isColumnMasked ? "Unmask" : "Mask";
      const button = createButton(name, verb, () => confirmColumnMask(name, isColumnMasked), {
        "aria-label": `${verb} ${name}`,
      });
      if (columns.includes(name)) figure.append(button);
      figure.classList.toggle("masked", isColumnMasked);
      return figure;
    }),
  );
  renderIfChanged(getElement("history"), [history, store.view.run_starts], () => [
    drawHistory(history, store.view.run_starts),
  ]);
}

function showOccupancy() {
  const { occupancy, run, source } = store.view;
  getElement("occupancy").hidden = !occupancy;
  if (!occupancy) return;
  const chambers = occupancy.masked.map((_, chamber) =>
    Object.fromEntries(Object.entries(occupancy).map(([name, values]) => [name, values[chamber]])),
  );
  const onActivate = (channel, isMasked) => confirmChannelMask([channel], isMasked);
  renderIfChanged(getElement("maps"), chambers.length, () =>
    chambers.map((values, chamber) => drawOccupancyMap(chamber, values, onActivate)),
  );
  const hasData = run.active && !source.active && occupancy.recent_hz.flat(2).some(Boolean);
  chambers.forEach((values, chamber) =>
    updateOccupancyMap(getElement("maps").children[chamber], chamber, values, hasData),
  );
}

export function showGroups() {
  showCards();
  showTiles();
  showSelectedGroup();
  showOccupancy();
}
