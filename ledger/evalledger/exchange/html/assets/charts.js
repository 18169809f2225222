// Draws a figure's marks. Positions are percentages, so that a figure fits any width with its text at one size.

const BAR = 24; // pixels
const percent = (share) => `${(share * 100).toFixed(3)}%`;

function shareAlong(axis) {
  return axis.is === "Bands" ? (at) => at / axis.labels.length : (at) => (at - axis.low) / (axis.high - axis.low);
}

// On a phone, a row's label takes its upper part, which is the share `labelled` of it.
function shareDown(axis, labelled) {
  const along = shareAlong(axis);
  if (axis.is === "Scale") return (at) => 1 - along(at);
  return (at) => along(at % 1 ? Math.floor(at) + labelled + (1 - labelled) * (at % 1) : at);
}

function segment(tone, x1, y1, x2, y2) {
  return svg("line", { class: tone, x1: percent(x1), y1: percent(y1), x2: percent(x2), y2: percent(y2) });
}

function curve(mark, x, y) {
  const [xs, ys] = [mark.xs.map(x), mark.ys.map(y)];
  const edge = (ends) => xs.map((at, place) => `${at},${y(ends[place])}`);
  const points = [...edge(mark.lows), ...edge(mark.highs).reverse()].join(" ");
  return svg(
    "g",
    { class: `series s${(mark.series ?? 0) % 8}` },
    svg("svg", { viewBox: "0 0 1 1", preserveAspectRatio: "none" }, svg("polygon", { points })),
    xs.map((at, place) => [
      segment("band", at, y(mark.lows[place]), at, y(mark.highs[place])),
      place && segment("", xs[place - 1], ys[place - 1], at, ys[place]),
      svg("circle", { cx: percent(at), cy: percent(ys[place]), r: 3.5 }),
    ]),
  );
}

function shapes(mark, x, y) {
  if (mark.is === "Curve") return curve(mark, x, y);
  const tone = mark.tone ?? "main";
  if (mark.is === "Label") {
    const place = { x: percent(x(mark.x)), y: percent(y(mark.y)), dy: mark.above ? "-0.4em" : "0.35em" };
    return svg("text", { class: mark.above ? "label end" : "label", ...place }, mark.text);
  }
  const xs = mark.xs.map(x);
  const ys = mark.ys.map(y);
  if (mark.is === "Line") return xs.slice(1).map((_, at) => segment(tone, xs[at], ys[at], xs[at + 1], ys[at + 1]));
  if (mark.is === "Dots") {
    const look = { class: mark.small ? `${tone} small` : tone, r: mark.small ? 2.5 : 5 };
    return svg("g", {}, xs.map((_, at) => svg("circle", { ...look, cx: percent(xs[at]), cy: percent(ys[at]) })));
  }
  const size = { width: percent(xs[1] - xs[0]), height: percent(Math.abs(ys[1] - ys[0])) };
  return svg("rect", { class: tone, x: percent(xs[0]), y: percent(Math.min(...ys)), rx: 2, ...size });
}

function grid(chart, x, y) {
  const across = (chart.x.ticks ?? []).map(([at, text]) => [
    segment("grid", x(at), 0, x(at), 1),
    svg("text", { class: "tick", x: percent(x(at)), y: "100%", dy: "1.4em" }, text),
  ]);
  const down = (chart.y.ticks ?? []).map(([at, text]) => [
    segment("grid", 0, y(at), 1, y(at)),
    svg("text", { class: "tick end", dx: -6, y: percent(y(at)), dy: "0.35em" }, text),
  ]);
  return [...across, ...down];
}

function bands(name, texts) {
  return html("div", { class: name }, texts.map((text) => html("div", {}, isolated(text))));
}

function chart(block) {
  const [rows, columns] = [block.y.labels, block.x.labels];
  const stacked = narrow.matches && rows && !columns;
  const drawing = svg("svg", { role: "img", "aria-label": block.title });
  const paint = (labelled) => {
    const [x, y] = [shareAlong(block.x), shareDown(block.y, labelled)];
    drawing.replaceChildren();
    filled(drawing, {}, [grid(block, x, y), block.marks.map((mark) => shapes(mark, x, y))]);
  };
  paint(0);
  // Labels wrap, so only the layout knows how much of a row they take.
  if (stacked) new ResizeObserver(() => paint(1 - (BAR * rows.length) / (drawing.clientHeight || Infinity))).observe(drawing);
  const layout = html(
    "div",
    {
      class: `chart ${columns ? "cells" : stacked ? "rows stacked" : rows ? "rows" : "plane"}`,
      "--rows": rows?.length ?? 0,
      "--columns": columns?.length ?? 0,
      "--tick": Math.max(0, ...(block.y.ticks ?? []).map(([, text]) => text.length)),
    },
    columns && bands("heads", columns),
    rows ? bands("labels", rows) : html("div", { class: "y-title" }, isolated(block.y.title)),
    drawing,
    block.y.notes && bands("notes", block.y.notes),
    !columns && html("div", { class: "x-title" }, isolated(block.x.title)),
  );
  const framed = columns ? html("div", { class: "scroll", tabindex: "0" }, layout) : layout;
  const legend = block.legend?.map((name, series) => html("span", { class: `series s${series % 8}` }, isolated(name)));
  return html("figure", { "data-figure": block.name }, legend && html("div", { class: "legend" }, legend), framed, html("figcaption", {}, prose(block.caption)));
}
