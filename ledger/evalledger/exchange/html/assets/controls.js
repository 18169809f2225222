// What only `evl view` has: choices that compute the view again, picking runs, and the media and text of an item.

function control({ name, label, options = [], value = "", free, buttons, kept = [] }, place) {
  const change = (to) => {
    choose({ [name]: [...kept, to], rows: "" }, { push: true });
    show();
  };
  if (buttons) {
    const button = ([given, text]) =>
      html("button", { class: "plain", "aria-pressed": `${given === value}`, "data-key": `${name}=${given}`, onclick: () => change(given) }, text);
    return html("div", { class: "buttons" }, options.map(button));
  }
  const [onchange, key] = [(event) => change(event.target.value), kept.length ? `${name}${place}` : name];
  const entries = options.map(([given, text]) => html("option", { value: given, selected: !free && given === value }, text));
  for (const [at, entry] of entries.entries()) entry.value = options[at][0];
  const list = `${key}-options`;
  const field = free
    ? [html("input", { list, value, placeholder: free, onchange, "data-key": key }), html("datalist", { id: list }, entries)]
    : html("select", { onchange, "data-key": key, "aria-label": label || options[0][1] }, entries);
  return html("label", {}, label && html("span", {}, label), field);
}

function controls(block) {
  return html("div", { class: "controls" }, block.choices.map(control));
}

function score({ text, to, beneath, best, tied }) {
  const value = html("a", { href: to && hrefTo(to), class: best ? "best" : tied ? "tied" : "" }, text);
  return [value, beneath && html("small", {}, beneath)];
}

function picked() {
  return address().choices.getAll("pick.run");
}

// A run that shares its name with a number is typed with its kind.
const plainName = (run) => run.replace(/^run:/, "");

function pickBox({ run }) {
  const onchange = (event) => {
    choose({ "pick.run": [...picked().filter((name) => name !== run), event.target.checked && run] });
    drawPicks();
  };
  return html("input", { type: "checkbox", "aria-label": `Pick ${plainName(run)}`, "data-run": run, checked: picked().includes(run), onchange });
}

// The bar at the foot of the results, which leads from the picked runs to their comparison or ranking.
function drawPicks() {
  const [bar, runs] = [document.querySelector(".picks"), picked()];
  if (!bar) return;
  const boxes = [...document.querySelectorAll("input[data-run]")];
  for (const box of boxes) box.checked = runs.includes(box.dataset.run);
  const kept = ["metric", "unit", "missing", "better"].map((name) => [name, chosen(name)]);
  const query = new URLSearchParams([...runs.map((run) => ["run", run]), ...kept.filter(([, value]) => value)]);
  const action = (route, text) => html("a", { class: "action", href: hrefTo(`${route}?${query}`) }, text);
  const pick = (text, names) => {
    const onclick = () => {
      choose({ "pick.run": names });
      keepingFocus(drawPicks);
    };
    return html("button", { class: "plain", "data-key": "picks", onclick }, text);
  };
  const told = runs.length > 2 ? `${runs.length} runs` : runs.map(plainName).join(" → ") || "Tick two runs to compare them, or more to rank them.";
  const parts = [
    html("span", {}, isolated(told)),
    runs.length ? pick("Clear", []) : pick("Pick all", [...new Set(boxes.map((box) => box.dataset.run))]),
    runs.length === 1 && action("run", "Open"),
    runs.length > 1 && action("rank", "Rank"),
    runs.length === 2 && action("compare", "Compare"),
  ];
  bar.replaceChildren(...parts.filter(Boolean));
}

function media({ kind, query, caption }) {
  const source = { src: fromServer("media", query), onerror: () => note.append(" (this browser cannot show it)") };
  const note = html("figcaption", {}, isolated(caption));
  const player = { ...source, controls: true, loop: kind === "video", preload: "metadata", "aria-label": caption };
  return html("figure", { class: "media" }, kind === "image" ? html("img", { ...source, alt: caption }) : html(kind, player), note);
}

function playTogether() {
  for (const video of document.querySelectorAll("video")) {
    video.currentTime = 0;
    video.play().catch(() => {}); // One that cannot be played says so beneath it.
  }
}

function passage({ label, text }) {
  return html("div", { class: "passage" }, html("h3", {}, isolated(label)), html("pre", { tabindex: "0", dir: "auto" }, text));
}
