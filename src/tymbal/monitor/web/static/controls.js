// The question and the request body of each control.
import { showConfirmation } from "./dialog.js";
import { formatChannel, formatDataTime, isDate } from "./format.js";
import { formatSubject, store } from "./store.js";

const COMMENT_FIELDS = [["Comment for the log"]];

export const confirmAcknowledgement = (chamber, batch) =>
  showConfirmation({
    control: "acknowledge",
    question: `Acknowledge the alarm of ${formatSubject(chamber)}?`,
    verb: "Acknowledge",
    fields: COMMENT_FIELDS,
    buildBody: (comment) => ({ chamber, batch, comment }),
  });

export function confirmAcknowledgementOfAll() {
  const { batches, chambers, source } = store.view;
  showConfirmation({
    control: "acknowledge-all",
    question: `Acknowledge all ${[...chambers, source].filter((status) => status.unacknowledged).length} alarms?`,
    verb: "Acknowledge",
    fields: COMMENT_FIELDS,
    buildBody: (comment) => ({ before_batch: batches, comment }),
  });
}

// Mask `targets`, which has `channels`, `chambers` or `columns`, or unmask them if `isMasked`.
function confirmMask(description, targets, isMasked, consequence) {
  const verb = isMasked ? "Unmask" : "Mask";
  const question = `${verb} ${description}?${isMasked ? "" : ` ${consequence}`}`;
  showConfirmation({ control: "mask", question, verb, buildBody: () => ({ ...targets, masked: !isMasked }) });
}

export function confirmChannelMask(channels, isMasked) {
  const description = channels.length > 1 ? `${channels.length} channels` : formatChannel(channels[0]);
  confirmMask(description, { channels }, isMasked, "Muons that pass near a masked channel are not tested.");
}

export const confirmGroupMask = (name, isMasked) =>
  confirmMask(formatSubject(name), { chambers: [name] }, isMasked, "It is then not tested, and has no good range.");

export const confirmColumnMask = (name, isMasked) =>
  confirmMask(`the column ${name}`, { columns: [name] }, isMasked, "It is then tested in no group.");

// Convert `text`, a number or a date in UTC, to a number. Other text is passed on, for the monitor to refuse.
function parseBound(text) {
  if (!text) return null;
  const value = /^\d{4}-/.test(text) ? Date.parse(`${text.replace(" ", "T")}Z`) / 1000 : Number(text);
  return Number.isFinite(value) ? value : text;
}

// The proposed range starts with the latest onset among the active alarms.
export function confirmAcceptance() {
  const { calibration, chambers, data_time_s: dataTime } = store.view;
  const alarmingGroups = chambers.filter((group) => group.active);
  const keys = calibration.has_times ? ["start_s", "end_s"] : ["first_batch", "last_batch"];
  const unit = calibration.has_times ? (isDate(dataTime) ? "UTC" : "the data's time in seconds") : "batch number";
  const start = Math.max(...alarmingGroups.map(({ alarm, raised }) => alarm.since_s ?? raised.batch));
  const proposal = isDate(start) ? formatDataTime(start) : Number(start.toFixed(1));
  showConfirmation({
    control: "accept",
    question: "Accept recent data as a new running condition? Any fault in them, in any group, then counts as healthy.",
    verb: "Accept",
    fields: [[`From (${unit})`, alarmingGroups.length ? proposal : ""], ["Until (empty for now)"]],
    buildBody: (...bounds) => Object.fromEntries(keys.map((key, index) => [key, parseBound(bounds[index])])),
  });
}

export function confirmRunChange() {
  const { active, name } = store.view.run;
  const question = `Stop run ${name}? Nothing is judged between runs.`;
  const stopRequest = { control: "stop", question, verb: "Stop", buildBody: () => ({}) };
  const startRequest = { control: "start", question: "Start a run?", verb: "Start", fields: [["Its name"]] };
  showConfirmation(active ? stopRequest : { ...startRequest, buildBody: (name) => ({ name }) });
}

export const confirmCalibration = () =>
  showConfirmation({
    control: "calibration",
    question: "Load a calibration? The evidence starts afresh.",
    verb: "Load",
    fields: [["Its file, on the monitor's machine", store.view.calibration.file]],
    buildBody: (path) => ({ path }),
  });
