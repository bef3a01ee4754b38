// Data times from 2001 to 2106 are dates.
export const isDate = (seconds) => seconds >= 1e9 && seconds < 2 ** 32;
export const formatCount = (number) => Math.round(number).toLocaleString("en");
export const formatNumber = (number) =>
  number && Math.abs(number) < 1e-3 ? number.toExponential(0) : String(Number(number.toPrecision(3)));
// The judge clips p-values at 1e-300.
export const formatPValue = (pValue) => (pValue <= 1e-300 ? "p < 1e-300" : `p = ${formatNumber(pValue)}`);
export const formatTimestamp = (timestamp) => timestamp.slice(0, 19).replace("T", " ");
export const formatClock = (unixSeconds) => new Date(1000 * unixSeconds).toISOString().slice(11, 19);
export const formatChannel = ([chamber, layer, wire]) => `chamber ${chamber}, layer ${layer}, wire ${wire}`;
export const formatDataTime = (seconds) =>
  isDate(seconds) ? formatTimestamp(new Date(1000 * seconds).toISOString()) : `${seconds.toFixed(1)} s`;

// Format the run and the lumisection of a histogram's verdict, as far as it has them.
export const formatLumisection = ({ run_number: run, lumi }) =>
  [run != null && `run ${run}`, lumi != null && `lumisection ${lumi}`].filter(Boolean).join(", ");

export function formatDuration(seconds) {
  if (seconds < 120) return `${Math.round(Math.max(seconds, 0))} s`;
  const minutes = Math.floor(seconds / 60);
  return minutes < 120 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

// Join the first `maxCount` of `items`, and count the rest.
export const formatList = (items, maxCount) =>
  items.slice(0, maxCount).join(", ") + (items.length > maxCount ? ` and ${items.length - maxCount} more` : "");

// Format the integers `numbers` as ranges, such as "3, 20–23".
export function formatRanges(numbers) {
  const members = new Set(numbers);
  const sorted = [...members].sort((first, second) => first - second);
  const ends = sorted.filter((number) => !members.has(number + 1));
  const starts = sorted.filter((number) => !members.has(number - 1));
  return formatList(
    starts.map((start, index) => (start === ends[index] ? start : `${start}–${ends[index]}`)),
    8,
  );
}

const TIME_STEPS_SECONDS = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200, 86400];

// List at most about `maxCount` round values from `low` to `high`, as [value, label], with the digits that differ.
export function listTicks(low, high, maxCount, isClock = false) {
  const minStep = (high - low) / maxCount || 1;
  const power = 10 ** Math.floor(Math.log10(minStep));
  const clockStep =
    isClock && (TIME_STEPS_SECONDS.find((step) => step >= minStep) ?? 86400 * Math.ceil(minStep / 86400));
  const step = clockStep || power * [1, 2, 5, 10].find((factor) => factor * power >= minStep);
  const exponent = Math.floor(Math.log10(step) + 1e-9);
  const formatTick = (value) => {
    if (isClock && step >= 86400) return new Date(1000 * value).toISOString().slice(5, 10);
    if (isClock) return formatClock(value).slice(0, step < 60 ? 8 : 5);
    if (exponent > -5 && exponent < 5) return value.toFixed(Math.max(-exponent, 0));
    if (!value) return "0";
    return value.toExponential(Math.min(Math.max(Math.floor(Math.log10(Math.abs(value)) + 1e-9) - exponent, 0), 16));
  };
  const firstIndex = Math.ceil(low / step);
  const tickCount = Math.min(Math.floor(high / step) - firstIndex + 1, maxCount + 1);
  const values = Array.from({ length: tickCount }, (_, index) => (firstIndex + index) * step);
  return values.map((value) => [value, formatTick(value)]);
}
