import { createHtml, getElement } from "./elements.js";
import { fetchJson, requestRefresh, store } from "./store.js";

const dialog = getElement("dialog");
let pendingRequest;
let abortController;

// Ask for confirmation of `request`. Its `buildBody` converts the text of each of its `fields` to the JSON body.
export function showConfirmation(request) {
  pendingRequest = request;
  getElement("question").textContent = request.question;
  getElement("confirm").textContent = request.verb;
  getElement("fields").replaceChildren(
    ...(request.fields ?? []).map(([label, value = ""], index) =>
      createHtml("label", {}, label, createHtml("input", { id: `answer${index || ""}`, autocomplete: "off", value })),
    ),
  );
  getElement("token-row").hidden = !store.view.needs_token;
  getElement("refusal").textContent = "";
  dialog.showModal();
}

async function sendRequest(signal) {
  const token = getElement("token").value.trim();
  const answers = [...getElement("fields").querySelectorAll("input")].map((input) => input.value.trim());
  const body = JSON.stringify(pendingRequest.buildBody(...answers));
  // A frozen monitor would find the request in its socket later, so it is sent only once the monitor responds.
  await fetchJson("api/ready", { signal });
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  await fetchJson(`api/${pendingRequest.control}`, { method: "POST", headers, body, signal });
}

dialog.querySelector("form").addEventListener("submit", async (event) => {
  event.preventDefault();
  if (abortController) return;
  abortController = new AbortController();
  const { signal } = abortController;
  getElement("refusal").textContent = "";
  getElement("progress").hidden = false;
  try {
    await sendRequest(signal);
    dialog.close();
  } catch (error) {
    if (!signal.aborted) getElement("refusal").textContent = error.message;
  }
  abortController = undefined;
  getElement("progress").hidden = true;
  requestRefresh();
});
getElement("cancel").addEventListener("click", () => dialog.close());
// Aborting closes the connection, and the monitor then drops the command. Escape closes the dialog too.
dialog.addEventListener("close", () => abortController?.abort());
