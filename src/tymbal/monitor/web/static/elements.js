// Text is inserted only as text nodes, so names, comments and instructions are never parsed as markup.

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.filter((child) => child != null && child !== false));
  return element;
}

export const createHtml = (tag, attributes, ...children) =>
  populateElement(document.createElement(tag), attributes, children);
export const createSvg = (tag, attributes, ...children) =>
  populateElement(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
export const getElement = (id) => document.getElementById(id);
export const createDefinitions = (pairs) =>
  pairs.map(([term, value]) => createHtml("div", {}, createHtml("dt", {}, term), createHtml("dd", {}, value)));

// `key` identifies the button among its siblings, so that it keeps the focus when they are rendered again.
export function createButton(key, label, onClick, attributes = {}) {
  const button = createHtml("button", { type: "button", "data-key": key, ...attributes }, label);
  button.addEventListener("click", onClick);
  return button;
}

const renderedKeys = new WeakMap();

// Replace the children of `element` only if `data` has changed, which preserves selection and scrolling.
export function renderIfChanged(element, data, createChildren) {
  const key = JSON.stringify(data);
  if (renderedKeys.get(element) === key) return;
  renderedKeys.set(element, key);
  const focusedKey = element.contains(document.activeElement) && document.activeElement.dataset.key;
  element.replaceChildren(...createChildren().filter(Boolean));
  if (focusedKey) element.querySelector(`[data-key="${CSS.escape(focusedKey)}"]`)?.focus({ preventScroll: true });
}
