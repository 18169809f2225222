// Every string reaches the page as a text node. Nothing here parses markup.

const report = JSON.parse(document.getElementById("report").textContent);
const narrow = matchMedia("(max-width: 640px)");
const SIGNS = { good: "✓", warning: "⚠\ufe0e", error: "✕" };

// A direction override in a name could turn round the figures after it, so it is shown and not obeyed.
function legible(child) {
  const code = (control) => `[U+${control.charCodeAt(0).toString(16).toUpperCase()}]`;
  return typeof child === "string" ? child.replace(/[\u202a-\u202e\u2066-\u2069]/g, code) : child;
}

function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("--")) node.style.setProperty(name, value);
    else if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value) node.setAttribute(name, value);
  }
  node.append(...children.flat(2).filter(Boolean).map(legible));
  return node;
}

function html(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// Isolated, so that right-to-left text cannot reorder its neighbours. A long name may break after a separator.
function isolated(text = "") {
  const pieces = text.length > 12 ? text.split(/(?<=[/_@=])(?=[^\s/])/) : [text];
  return html("bdi", {}, pieces.map((piece, place) => [place && html("wbr"), piece]));
}

// Sentences mark commands with backticks.
function prose(text) {
  const pieces = text.split(/`(evl [^`]*)`/);
  return pieces.map((piece, place) => (place % 2 ? html("code", {}, piece) : piece));
}

function link(to) {
  return to.to ? html("a", { href: hrefTo(to.to) }, isolated(to.text)) : isolated(to.text);
}

// Draws again, and gives the focus back to the element with the same key.
function keepingFocus(redraw) {
  const { dataset, selectionStart, selectionEnd } = document.activeElement;
  redraw();
  const again = dataset.key && [...document.querySelectorAll("[data-key]")].find((node) => node.dataset.key === dataset.key);
  if (!again || again === document.activeElement) return;
  again.focus({ preventScroll: true });
  if (typeof selectionStart === "number") again.setSelectionRange(selectionStart, selectionEnd);
}

function badge({ text, standing = "plain" }) {
  const sign = SIGNS[standing] && html("span", { class: "sign", role: "img", "aria-label": standing }, SIGNS[standing]);
  return html("span", { class: `badge ${standing}` }, sign, isolated(text));
}
