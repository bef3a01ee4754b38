// What the page has fetched from the monitor, and what the user has selected.
export const store = {
  view: null,
  // The history and the current plots of the displayed groups, by name.
  plots: {},
  // The board and input number of each channel, by "chamber,layer,wire".
  addresses: {},
  // The name of the group whose details are shown, or null to follow the worst one.
  selectedGroup: null,
};

// Name `group` after the column that holds the groups, such as "module 3". A histogram has only its name.
// The group null is the source.
export const formatSubject = (group) => (group === null ? "the source" : `${store.view.group_noun} ${group}`.trim());

export async function fetchJson(url, options = { signal: AbortSignal.timeout(5000) }) {
  const response = await fetch(url, options);
  const body = await response.json();
  if (!response.ok) throw new Error(body.error);
  return body;
}

// Ask the page to fetch the monitor's state now.
export const requestRefresh = () => document.dispatchEvent(new Event("refresh"));
