// The banner, the run's details and the polling of the monitor.
import { showAlarmList } from "./alarms.js";
import {
  confirmAcceptance,
  confirmAcknowledgementOfAll,
  confirmCalibration,
  confirmChannelMask,
  confirmRunChange,
} from "./controls.js";
import { createButton, createDefinitions, createHtml, getElement, renderIfChanged } from "./elements.js";
import { formatChannel, formatClock, formatCount, formatDuration, formatList, formatTimestamp } from "./format.js";
import { listCardGroups, listGroupsWorstFirst, selectGroup, showGroups } from "./groups.js";
import { fetchJson, store } from "./store.js";

const STALL_TIMEOUT_SECONDS = 15;
const POLL_INTERVAL_MS = 1000;
const MAX_HEADLINE_NAME_COUNT = 4;
let lastResponseTime = Date.now();
let addressCalibration;
let latestRequestNumber = 0;

const getSecondsSinceResponse = () => (Date.now() - lastResponseTime) / 1000;

const formatGroupNoun = (count) => store.view.group_noun && `${store.view.group_noun}${count > 1 ? "s" : ""} `;

function getOverallStatus() {
  const { view } = store;
  const listSubjects = (...states) => {
    const names = listGroupsWorstFirst()
      .filter(({ state }) => states.includes(state))
      .map(({ name }) => name);
    return [
      states.includes(view.source.state) && `${view.source.alarm?.diagnosis[0]} source`,
      names.length && `${formatGroupNoun(names.length)}${formatList(names, MAX_HEADLINE_NAME_COUNT)}`,
    ]
      .filter(Boolean)
      .join("; ");
  };
  const endedSubjects = listSubjects("interrupted", "recovered");
  if (view.age_s > STALL_TIMEOUT_SECONDS) return ["lost", `The monitor has stalled for ${formatDuration(view.age_s)}`];
  if (view.trouble) return ["alarm", "ALARM: the monitor is suspended"];
  if (listSubjects("alarm")) return ["alarm", `ALARM: ${listSubjects("alarm")}`];
  if (listSubjects("acknowledged")) return ["acknowledged", `Acknowledged alarm: ${listSubjects("acknowledged")}`];
  if (endedSubjects) return ["warning", `Alarm to acknowledge: ${endedSubjects}`];
  if (!view.run.active) return ["waiting", "No run: nothing is judged"];
  if (view.source.behind) return ["warning", "Behind: verdicts are late"];
  if (view.chambers.every(({ state }) => state === "masked")) return ["warning", "All masked: nothing is judged"];
  return listSubjects("good") ? ["good", "No alarm"] : ["waiting", "Waiting for a batch"];
}

// The clock and the age of the data advance even if the monitor does not respond.
function showBanner(state, headline) {
  getElement("banner").dataset.state = state;
  renderIfChanged(getElement("headline"), headline, () => [headline]);
  document.title = `${headline} · Tymbal monitor`;
  if (!store.view) return;
  const { age_s: viewAge, batches, run, source, time } = store.view;
  const now = time + viewAge + getSecondsSinceResponse();
  const maskCount = store.view.masks.length + store.view.masked_chambers.length + store.view.masked_columns.length;
  const unknownAge = source.hits || source.rows ? "unknown" : "none yet";
  const facts = [
    ["Run", run.active ? run.name : "stopped"],
    ["Batches", formatCount(batches)],
    ["Last data", source.last_data_time ? `${formatDuration(now - source.last_data_time)} ago` : unknownAge],
    maskCount && ["Masks", formatCount(maskCount)],
    ["UTC", formatClock(now)],
  ].filter(Boolean);
  renderIfChanged(getElement("facts"), facts, () => createDefinitions(facts));
}

function showNotices() {
  const { source, trouble, webhook_pending: pendingAlertCount } = store.view;
  const backlog =
    source.backlog_bytes === null ? "the pipe is full" : `${formatCount(source.backlog_bytes)} bytes are unread`;
  const notices = [
    trouble,
    source.behind && `The monitor is behind: ${backlog}. Nothing is skipped.`,
    pendingAlertCount && `Alerts that the webhook has not received yet: ${formatCount(pendingAlertCount)}.`,
  ].filter(Boolean);
  renderIfChanged(getElement("notices"), notices, () => notices.map((text) => createHtml("li", {}, text)));
}

function showRunDetails() {
  const { bursts, calibration, chambers, last_burst: lastBurst, log, masks, run, runs, source } = store.view;
  const readCount = source.hits ? `${formatCount(source.hits)} hits` : `${formatCount(source.rows)} events`;
  const details = [
    ["Source", source.file || source.name],
    ["Read", `${readCount}, ${formatCount(source.corrupt)} corrupt`],
    ["Calibration", `${calibration.file} (${calibration.identity}): ${calibration.promise}`],
    ...calibration.warnings.map((warning) => ["Note", warning]),
    lastBurst && ["Bursts", `${formatCount(bursts)}, which is no alarm; the last in ${formatChannel(lastBurst)}`],
  ].filter(Boolean);
  renderIfChanged(getElement("details"), details, () => createDefinitions(details));
  renderIfChanged(getElement("entries"), log, () =>
    log
      .toReversed()
      .map(({ kind, time, text }) =>
        createHtml("li", { class: kind }, createHtml("time", {}, formatTimestamp(time)), text),
      ),
  );
  renderIfChanged(getElement("runs"), runs, () =>
    runs
      .toReversed()
      .map((name) => createHtml("a", { href: `ranges.csv?${new URLSearchParams({ run: name })}` }, name)),
  );
  renderIfChanged(getElement("masks"), masks, () => [
    masks.length &&
      createButton("channels", `Unmask all ${masks.length} channels`, () => confirmChannelMask(masks, true)),
  ]);
  getElement("run").textContent = run.active ? "Stop the run" : "Start a run";
  getElement("acknowledge-all").hidden = [...chambers, source].filter((status) => status.unacknowledged).length < 2;
}

// Fetch what only the monitor's loop can compute. While that is busy, the previous plots remain.
async function refreshPlots(requestNumber) {
  const { identity } = store.view.calibration;
  const query = new URLSearchParams(listCardGroups().map(({ name }) => ["chamber", name]));
  try {
    if (identity !== addressCalibration) store.addresses = await fetchJson("api/channels");
    addressCalibration = identity;
    const plots = await fetchJson(`api/plots?${query}`);
    if (requestNumber === latestRequestNumber) store.plots = plots;
  } catch {
    return;
  }
  showGroups();
}

async function refreshPage() {
  const requestNumber = ++latestRequestNumber;
  try {
    const view = await fetchJson("api/state");
    if (requestNumber !== latestRequestNumber) return;
    store.view = view;
  } catch {
    showBanner("lost", `No contact with the monitor for ${formatDuration(getSecondsSinceResponse())}`);
    return;
  }
  lastResponseTime = Date.now();
  showBanner(...getOverallStatus());
  showNotices();
  showGroups();
  showAlarmList();
  showRunDetails();
  await refreshPlots(requestNumber);
}

getElement("shown").addEventListener("change", (event) => selectGroup(event.target.value));
getElement("run").addEventListener("click", confirmRunChange);
getElement("recalibrate").addEventListener("click", confirmCalibration);
getElement("accept").addEventListener("click", confirmAcceptance);
getElement("acknowledge-all").addEventListener("click", confirmAcknowledgementOfAll);
document.addEventListener("refresh", refreshPage);

const pollState = () => refreshPage().finally(() => setTimeout(pollState, POLL_INTERVAL_MS));
pollState();
