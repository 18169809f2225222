// The address holds all that a reader has chosen, as in #route?name=value, so that it can be reloaded or sent.
// The names with a dot in them, and `theme`, are the page's own. The others say what the server is to compute.

const served = !report.views;
const token = new URLSearchParams(location.search).get("token") ?? "";

function address(hash = location.hash.slice(1)) {
  const [route, ...query] = hash.split("?");
  return { route: route || report.tabs[0].to, choices: new URLSearchParams(query.join("?")) };
}

function spelt({ route, choices }) {
  return choices.size ? `#${route}?${choices}` : `#${route}`;
}

function chosen(name) {
  return address().choices.get(name) ?? "";
}

// An empty value takes the name out of the address.
function choose(changes, { push = false } = {}) {
  const { route, choices } = address();
  for (const [name, value] of Object.entries(changes)) {
    choices.delete(name);
    for (const member of [value].flat()) if (member) choices.append(name, member);
  }
  if (push) keepPlace();
  history[push ? "pushState" : "replaceState"](history.state, "", spelt({ route, choices }));
}

// A link keeps the theme, even into another tab.
function hrefTo(to) {
  const target = address(to);
  if (chosen("theme")) target.choices.set("theme", chosen("theme"));
  return spelt(target);
}

// What the server is asked for the view at this address.
function question() {
  const { route, choices } = address();
  const asked = [...choices].filter(([name]) => name !== "theme" && !name.includes("."));
  return `${new URLSearchParams([["route", route], ...asked])}`;
}

function fromServer(path, query = "") {
  return `${path}?${new URLSearchParams({ token })}&${query}`;
}

// The place is kept with the history entry, so that Back and a reload return to it.
function keepPlace(link = history.state?.link) {
  history.replaceState({ scroll: scrollY, link }, "");
}
