// Shows the view that the address names, so that links, bookmarks and the back button all work.

const FEW_LINKS = 6;
const POLL_MS = 2000;
const TYPING_MS = 250;
const main = document.querySelector("main");

function notice({ badge: kind, text, links = [] }) {
  const [first, rest] = [links.slice(0, FEW_LINKS), links.slice(FEW_LINKS)];
  const more = rest.length && html("details", {}, html("summary", {}, `${rest.length} more`), html("div", { class: "links" }, rest.map(link)));
  return html("div", { class: "notice" }, badge(kind), html("div", {}, html("p", {}, prose(text)), html("div", { class: "links" }, first.map(link)), more));
}

const BLOCKS = {
  Table: table,
  Listing: listing,
  Chart: chart,
  Graph: graph,
  Notice: notice,
  Controls: controls,
  Media: media,
  Passage: passage,
  Links: ({ links }) => html("div", { class: "steps" }, links.map(link)),
  Text: ({ text, command }) => html("div", { class: "text" }, prose(text), command && commandLine(command)),
  Facts: ({ facts }) => html("dl", {}, facts.map(([name, text]) => [html("dt", {}, name), html("dd", {}, isolated(text))])),
};

function commandLine(command) {
  const onclick = async ({ target }) => {
    await navigator.clipboard.writeText(command);
    target.textContent = "Copied";
  };
  const copy = navigator.clipboard && html("button", { class: "plain", "aria-label": "Copy the command", onclick }, "Copy");
  return html("div", { class: "command" }, html("code", {}, command), copy);
}

function tile({ label, value, beneath }) {
  return html("div", { class: "tile" }, html("span", {}, isolated(label)), html("strong", {}, isolated(value)), html("small", {}, isolated(beneath)));
}

// A half that has no other half beside it takes the whole width.
// A table's choices go into the address under a key from its card's title, which outlasts a new export.
function cards(all) {
  let open = false;
  const times = new Map();
  const keyOf = (title) => {
    const word = title.toLowerCase().match(/\p{L}+/u)?.[0] ?? "table";
    times.set(word, (times.get(word) ?? 0) + 1);
    return times.get(word) > 1 ? `${word}${times.get(word)}` : word;
  };
  return all.map(({ title, blocks, half }, place) => {
    const paired = half && (open || all[place + 1]?.half);
    open = paired && !open;
    const drawn = blocks.map((block) => BLOCKS[block.is](block, ["Table", "Listing"].includes(block.is) && keyOf(title)));
    const look = !title ? "card bare" : paired ? "card half" : "card";
    return html("section", { class: look }, title && html("h2", {}, isolated(title)), drawn);
  });
}

function problem(title, lead) {
  return { title, lead, cards: [{ title: "", blocks: [{ is: "Links", links: [{ text: "Go to the start", to: report.tabs[0].to }] }] }] };
}

let fetched = {}; // The server's last answer, and the question that it was to.

async function viewAt(route) {
  const unknown = problem("Nothing at this address", `This ${served ? "ledger" : "report"} has no view at #${route}. It may be of another one, or of a record that was replaced.`);
  if (!served) return Object.hasOwn(report.views, route) ? report.views[route] : unknown;
  const asked = question();
  if (fetched.asked === asked) return fetched.view ?? unknown;
  try {
    const response = await fetch(fromServer("view", asked));
    if (!response.ok) return problem("The viewer refused", await response.text());
    const answer = await response.json();
    if (asked === question()) {
      fetched = { ...answer, asked };
      report.nodes = answer.nodes;
    }
    return answer.view ?? unknown;
  } catch {
    return problem("The viewer has stopped", "Start it again with `evl view`, and open the address that it prints.");
  }
}

function draw(view) {
  const { kind, title, lead, command, tiles = [], badges = [] } = view;
  document.title = title === report.title ? title : `${title} · ${report.title}`;
  const tab = ({ text, to }) => html("a", { href: hrefTo(to), "aria-current": to === view.tab && "page" }, text);
  document.querySelector("nav").replaceChildren(...report.tabs.map(tab));
  document.querySelector(".brand").href = hrefTo("");
  const opening = html(
    "div",
    { class: "opening" },
    kind && html("div", { class: "kind" }, isolated(kind)),
    html("div", { class: "title" }, html("h1", { tabindex: "-1" }, isolated(title)), badges.map(badge)),
    lead && html("p", { class: "lead" }, prose(lead)),
    command && commandLine(command),
  );
  const drawn = cards(view.cards);
  const bar = drawn[0]?.matches(".bare") ? drawn.shift() : "";
  main.replaceChildren(opening, bar, html("div", { class: "tiles" }, tiles.map(tile)), html("div", { class: "cards" }, drawn));
  if (main.querySelectorAll("video").length > 1) {
    (main.querySelector(".steps") ?? opening).append(html("button", { class: "plain", onclick: playTogether }, "Play together"));
  }
  if (main.querySelector("input[data-run]")) main.append(html("div", { class: "picks" }));
  drawPicks();
}

let latest = 0;

// On `arriving`, it goes to the place that was kept for this history entry, or to the top.
async function show({ arriving = false } = {}) {
  const [turn, place] = [++latest, history.state];
  applyTheme();
  main.setAttribute("aria-busy", "true");
  const view = await viewAt(address().route);
  if (turn !== latest) return;
  keepingFocus(() => draw(view));
  main.removeAttribute("aria-busy");
  if (!arriving) return;
  const followed = [...main.querySelectorAll("a")].find((to) => to.getAttribute("href") === place?.link);
  (followed ?? main.querySelector("h1")).focus({ preventScroll: true });
  scrollTo(0, place?.scroll ?? 0);
}

function after(wait, act) {
  let timer;
  return () => {
    clearTimeout(timer);
    timer = setTimeout(act, wait);
  };
}

const showSoon = after(TYPING_MS, show);

function applyTheme() {
  document.documentElement.dataset.theme = chosen("theme");
}

function switchTheme() {
  const dark = chosen("theme") ? chosen("theme") === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  choose({ theme: dark ? "light" : "dark" });
  show();
}

// A new commit draws the view again, unless that would stop a clip or take away what is being typed.
async function watch() {
  const typing = () => [...main.querySelectorAll(".controls input")].some((field) => field.value !== field.defaultValue);
  const busy = () => main.ariaBusy || typing() || [...main.querySelectorAll("video, audio")].some((clip) => !clip.paused);
  if (!document.hidden && !busy()) {
    const head = await fetch(fromServer("head")).then((response) => response.ok && response.text(), () => false);
    if (head && fetched.head && head !== fetched.head && !busy()) {
      fetched = {};
      await show();
    }
  }
  setTimeout(watch, POLL_MS);
}

history.scrollRestoration = "manual";
addEventListener("hashchange", () => {
  // Going back does not undo a change of theme.
  if (history.state) choose({ theme: document.documentElement.dataset.theme });
  show({ arriving: true });
});
addEventListener("scroll", after(TYPING_MS, () => main.ariaBusy || keepPlace()));
addEventListener("click", ({ target }) => target.closest("a") && keepPlace(target.closest("a").getAttribute("href")));
addEventListener("keydown", (event) => {
  if (event.target.matches("input, select, video, audio") || event.altKey || event.ctrlKey || event.metaKey) return;
  const step = { j: "Next", k: "Previous" }[event.key];
  if (step) [...main.querySelectorAll(".steps a")].find((to) => to.textContent.startsWith(step))?.click();
  const box = document.querySelector("input[type=search]");
  if (event.key !== "/" || !box) return;
  event.preventDefault();
  box.focus();
});
narrow.addEventListener("change", () => show());
document.querySelector("header div").append(html("button", { class: "plain", onclick: switchTheme }, "Light / dark"));
show({ arriving: Boolean(history.state) });
if (served) setTimeout(watch, POLL_MS);
